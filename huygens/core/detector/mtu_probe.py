"""Now and then sends a datagram that fills the MTU, to find a path that drops only those.

Once they are missed, two in five take another flow, since the fault may be on only some routes.
"""

from huygens.core.detector.tuning import DETECTOR
from huygens.core.protocol.wire import FLOWS


class MtuProbes:
    def __init__(self, phase: int) -> None:
        self.received = 0  # the number of the peer's last
        self._sent = self._acknowledged = self._misses = 0
        self.pass_elsewhere = False
        self._wait = phase % DETECTOR.mtu_every_intervals

    @property
    def are_lost(self) -> bool:
        return self._misses >= DETECTOR.mtu_misses

    def acknowledge(self, number: int) -> None:
        """From each of the peer's messages, which shows too that small datagrams come through."""
        if self._acknowledged < number <= self._sent and self.flow_of(number):
            self.pass_elsewhere, self._misses = True, self._misses + 1
        elif self._acknowledged < number <= self._sent:
            self.pass_elsewhere = False
            self._acknowledged, self._misses, self._wait = self._sent, 0, DETECTOR.mtu_every_intervals
        elif self._sent > self._acknowledged:
            self._misses += 1

    def flow_of(self, number: int) -> int | None:
        """None for the link's usual one. The period is odd: a peer may acknowledge every other probe."""
        is_elsewhere = number - self._acknowledged > DETECTOR.mtu_misses // 2 and number % 5 in (1, 3)
        return 1 + number // 2 % FLOWS if is_elsewhere else None

    def ignore_misses(self) -> None:
        """The path loses small datagrams too, or has a queue, which drops large ones first."""
        if not self.are_lost:
            self._misses = 0

    def take_due(self) -> int | None:
        """Call in each exchange. Returns the number of the probe to send, if one is due."""
        self._wait -= 1
        if self._wait > 0:
            return None
        self._sent += 1
        return self._sent
