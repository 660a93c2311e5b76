import numpy as np

from huygens._incidents import Event
from huygens.core.probing.sender import Sender
from huygens.core.probing.timestamp_mode import TimestampMode


def send(outbound, first, end):
    sequences = np.arange(first, end)
    outbound.note({Event.STAMPED: (sequences, 1000 + sequences)})


def acknowledge(outbound, first, end):
    outbound.acknowledge(np.arange(first, end), 2000 + np.arange(first, end))


def completed(outbound):
    sent_ns, arrived_ns = outbound.buffer.take_probes()
    assert (arrived_ns - sent_ns == 1000).all()
    return (sent_ns - 1000).tolist()


def test_a_peer_may_tell_of_an_arrival_before_the_departure_is_collected():
    outbound = Sender(0, TimestampMode())
    send(outbound, 0, 6)
    acknowledge(outbound, 3, 12)
    send(outbound, 6, 15)
    assert completed(outbound) == list(range(3, 12))


def test_arrivals_from_an_earlier_daemon_or_from_before_a_jump_are_not_kept():
    outbound = Sender(0, TimestampMode())
    acknowledge(outbound, 0, 6)
    send(outbound, 0, 6)
    assert completed(outbound) == []
    acknowledge(outbound, 6, 12)
    outbound.discard()
    send(outbound, 6, 12)
    assert completed(outbound) == []
