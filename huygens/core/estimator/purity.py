"""Tells which coded pairs crossed the network without meeting a queue."""

from collections import deque
from statistics import median

import numpy as np

from huygens.core.arrays import Flags, Floats

_MIN_GUARD_NS = 100.0
_GUARD_PER_NOISE = 4.0
_BAND_PER_GUARD = 2.0
_QUICKEST = 8  # pairs of a window that show what stamp noise alone does to a gap
_NOISE_PER_CLUSTER = 2.0
_CLUSTER = 3
_MEMORY = 15  # windows


class PurityFilter:
    """One direction's guard band, which follows the timestamp noise."""

    def __init__(self) -> None:
        self._noise_ns: deque[float] = deque(maxlen=_MEMORY)
        self.noise_ns = 0.0
        self.band_ns = 0.0  # how far above the quickest a delay may lie without having queued

    def select(self, stretch_ns: Floats, delay_ns: Floats) -> Flags:
        """`stretch_ns` is each pair's gap on arrival less its measured gap on sending.

        `delay_ns` may hold any constant offset. A queue changes the gap, and so does noise; the
        quickest pairs met no queue, so they measure the noise.
        """
        size = np.abs(stretch_ns)
        quickest = delay_ns.argsort()[:_QUICKEST]
        noise_ns, delays_ns = median(size[quickest].tolist()), delay_ns[quickest[:_CLUSTER]].tolist()
        if len(delays_ns) == _CLUSTER:
            # Under heavy load even those met a queue with one packet. Then the closest delays tell.
            noise_ns = min(noise_ns, _NOISE_PER_CLUSTER * (delays_ns[-1] - delays_ns[0]))
        self._noise_ns.append(noise_ns)
        self.noise_ns = median(self._noise_ns)
        guard_ns = max(_MIN_GUARD_NS, _GUARD_PER_NOISE * self.noise_ns)
        self.band_ns = _BAND_PER_GUARD * guard_ns
        return size <= guard_ns
