"""Tells which coded pairs crossed the network without meeting a queue."""

from collections import deque
from statistics import median

import numpy as np

from huygens.core.wire import Flags, Floats

_LEAST_GUARD_NS = 100.0
_GUARD_PER_NOISE = 4.0
_BAND_PER_GUARD = 2.0
_QUICKEST = 8  # pairs of a window that show what stamp noise alone does to a gap
_MEMORY = 15  # windows


class PurityFilter:
    """One direction's guard band, which follows the timestamp noise."""

    def __init__(self) -> None:
        self._noise_ns: deque[float] = deque(maxlen=_MEMORY)
        self.noise_ns, self._guard_ns = 0.0, _LEAST_GUARD_NS

    def select(self, stretch_ns: Floats, delay_ns: Floats) -> Flags:
        """`stretch_ns` is each pair's gap on arrival less its measured gap on sending.

        `delay_ns` may hold any constant offset. A queue changes the gap, and so does noise; the
        quickest pairs met no queue, so they measure the noise.
        """
        size = np.abs(stretch_ns)
        self._noise_ns.append(median(size[delay_ns.argsort()[:_QUICKEST]].tolist()))
        self.noise_ns = median(self._noise_ns)
        self._guard_ns = max(_LEAST_GUARD_NS, _GUARD_PER_NOISE * self.noise_ns)
        return size <= self._guard_ns

    def unqueued(self, delay_ns: Floats) -> Flags:
        """Both packets of a pair can wait equally long, by chance. That shows once the slope is known."""
        wall_ns: float = np.sort(delay_ns)[len(delay_ns) // 8]
        return delay_ns <= wall_ns + _BAND_PER_GUARD * self._guard_ns
