import numpy as np

from huygens.core.probing.sender import Sender
from huygens.core.probing.timestamp_mode import TimestampMode
from huygens.core.protocol.wire import RecordKind


def send(sender, first, end):
    sequences = np.arange(first, end)
    sender.note_departures({RecordKind.STAMPED: (sequences, 1000 + sequences)})


def acknowledge(sender, first, end):
    sender.acknowledge(np.arange(first, end), 2000 + np.arange(first, end))


def completed(sender):
    sent_ns, arrived_ns, _ = sender.buffer.take_probes()
    assert (arrived_ns - sent_ns == 1000).all()
    return (sent_ns - 1000).tolist()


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
