"""Two transports joined by a wire that a test can tap."""

import numpy as np

from huygens._keys import Key
from huygens._units import SECOND
from huygens.core._native import ARRIVAL_SIZE
from huygens.core.protocol.address import Route
from huygens.core.protocol.transport import Transport
from huygens.core.protocol.wire import RecordKind
from support.records import arrivals, records

KEY = Key(bytes(range(32)))
NOW_NS = 100 * SECOND


class End:
    def __init__(self, number, keys=(KEY,), seed=0):
        self.route, self._out = Route(f"10.0.0.{number}", f"10.0.0.{3 - number}", 4890), []
        self.transport = Transport(keys, np.random.default_rng([number, seed]).bytes, self._out.append)
        self.heard = []

    def send(self, message, now_ns=NOW_NS):
        self.transport.send(now_ns, self.route, message)

    def take(self):
        datagrams = [action.datagram for action in self._out]
        self._out.clear()
        return datagrams

    def receive(self, datagrams, now_ns=NOW_NS):
        for datagram in datagrams:
            if received := self.transport.receive(now_ns, self.route, datagram):
                self.heard.append(received[1])

    @property
    def rejected(self):
        return {reason.value: count for reason, count in self.transport.rejections.counts.items() if count}


def converse(one, other, now_ns=NOW_NS):
    """Carries datagrams until there are none, and returns those that each end sent."""
    forth, back = [], []
    while any(turn := (one.take(), other.take())):
        other.receive(turn[0], now_ns)
        one.receive(turn[1], now_ns)
        forth, back = forth + turn[0], back + turn[1]
    return forth, back


def forged(session, probes):
    """The places of the probes that are refused."""
    rows = records(RecordKind.ARRIVED, probes["sequence"], range(len(probes)))
    rows["tag"] = probes["tag"]
    kept, count = session.keep_authentic(arrivals(rows))
    places = np.frombuffer(kept, np.int64).reshape(-1, ARRIVAL_SIZE // 8)[:, 3]  # as their times
    assert len(places) + count == len(probes)
    return sorted(set(range(len(probes))) - set(places.tolist()))
