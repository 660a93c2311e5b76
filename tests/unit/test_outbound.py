import numpy as np

from huygens.core.outbound import Outbound
from huygens.core.stamping import Stamping
from huygens.core.wire import Event


def send(outbound, first, end):
    sequences = np.arange(first, end)
    outbound.note({Event.STAMPED: (sequences, 1000 + sequences)})


def acknowledge(outbound, first, end):
    outbound.acknowledge(np.arange(first, end), 2000 + np.arange(first, end))


def completed(outbound):
    sent_ns, arrived_ns = outbound.ledger.take_probes()
    assert (arrived_ns - sent_ns == 1000).all()
    return (sent_ns - 1000).tolist()


def test_a_peer_may_tell_of_an_arrival_before_the_departure_is_collected():
    outbound = Outbound(0, Stamping())
    send(outbound, 0, 6)
    acknowledge(outbound, 3, 12)
    send(outbound, 6, 15)
    assert completed(outbound) == list(range(3, 12))


def test_arrivals_from_an_earlier_daemon_or_from_before_a_jump_are_not_kept():
    outbound = Outbound(0, Stamping())
    acknowledge(outbound, 0, 6)
    send(outbound, 0, 6)
    assert completed(outbound) == []
    acknowledge(outbound, 6, 12)
    outbound.discard()
    send(outbound, 6, 12)
    assert completed(outbound) == []
