"""Tells which coded pairs crossed the network without meeting a queue."""

from collections import deque
from statistics import median

import numpy as np

from huygens.core.wire import Flags, Floats

_LEAST_GUARD_NS = 250.0
_GUARD_PER_NOISE = 4.0
_QUICKEST = 8  # pairs of a window that show what stamp noise alone does to a gap
_MEMORY = 15  # windows


class PurityFilter:
    """One direction's guard band, which follows the timestamp noise."""

    def __init__(self) -> None:
        self._noise_ns: deque[float] = deque(maxlen=_MEMORY)

    def select(self, stretch_ns: Floats, delay_ns: Floats) -> Flags:
        """`stretch_ns` is each pair's gap on arrival less its measured gap on sending.

        `delay_ns` may hold any constant offset. A queue changes the gap, and so does noise; the
        quickest pairs met no queue, so they measure the noise.
        """
        size = np.abs(stretch_ns)
        self._noise_ns.append(median(size[delay_ns.argsort()[:_QUICKEST]].tolist()))
        return size <= max(_LEAST_GUARD_NS, _GUARD_PER_NOISE * median(self._noise_ns))
