from huygens.core.probing.sender import Sender
from huygens.core.probing.timestamp_mode import TimestampMode
from support.records import column, departures, probes_in


def send(sender, first, end):
    sender.note_departures(departures(range(first, end), range(1000 + first, 1000 + end)))


def acknowledge(sender, first, end):
    sender.acknowledge(column(range(first, end), range(2000 + first, 2000 + end)))


def completed(sender):
    probes = probes_in(sender.buffer)
    assert all(
        (sent_ns, arrived_ns) == (1000 + number, 2000 + number) for sent_ns, arrived_ns, number in probes
    )
    return [number for *_, number in probes]


def test_a_peer_may_tell_of_an_arrival_before_the_departure_is_collected():
    sender = Sender(0, TimestampMode())
    send(sender, 0, 6)
    acknowledge(sender, 3, 12)
    send(sender, 6, 15)
    assert completed(sender) == list(range(3, 12))


def test_arrivals_from_an_earlier_daemon_or_from_before_a_jump_are_not_kept():
    sender = Sender(0, TimestampMode())
    acknowledge(sender, 0, 6)
    send(sender, 0, 6)
    assert completed(sender) == []
    acknowledge(sender, 6, 12)
    sender.discard()
    send(sender, 6, 12)
    assert completed(sender) == []
