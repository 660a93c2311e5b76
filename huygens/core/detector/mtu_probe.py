"""Now and then sends a datagram that fills the MTU, to find a path that drops only those."""

_EVERY = 10  # exchanges; one that is not acknowledged is repeated in each
_MISSES = 8


class MtuProbes:
    def __init__(self, phase: int) -> None:
        self.received = 0  # the number of the peer's last
        self._sent = self._acknowledged = self._misses = 0
        self._wait = phase % _EVERY

    @property
    def are_lost(self) -> bool:
        return self._misses >= _MISSES

    def acknowledge(self, number: int) -> None:
        """From each of the peer's messages, which shows too that small datagrams come through."""
        if number > self._acknowledged and number <= self._sent:
            self._acknowledged, self._misses, self._wait = self._sent, 0, _EVERY
        elif self._sent > self._acknowledged:
            self._misses += 1

    def excuse(self) -> None:
        """The path loses small datagrams too."""
        if not self.are_lost:
            self._misses = 0

    def take_due(self) -> int | None:
        """Call in each exchange. Returns the number of the probe to send, if one is due."""
        self._wait -= 1
        if self._wait > 0:
            return None
        self._sent += 1
        return self._sent
