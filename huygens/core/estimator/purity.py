"""Tells which coded pairs crossed the network without meeting a queue."""

from collections import deque
from statistics import median

import numpy as np

from huygens.core.arrays import Flags, Floats
from huygens.core.estimator.tuning import ESTIMATOR


class PurityFilter:
    """One direction's guard band, which follows the timestamp noise."""

    def __init__(self) -> None:
        self._noise_ns: deque[float] = deque(maxlen=ESTIMATOR.noise_windows)
        self.noise_ns = 0.0
        self.band_ns = 0.0  # how far above the quickest a delay may lie without having queued

    def select(self, stretch_ns: Floats, delay_ns: Floats) -> Flags:
        """`stretch_ns` is each pair's gap on arrival less its measured gap on sending.

        `delay_ns` may hold any constant offset. A queue changes the gap, and so does noise; the
        quickest pairs met no queue, so they measure the noise.
        """
        size = np.abs(stretch_ns)
        quickest = delay_ns.argsort()[: ESTIMATOR.noise_pairs]
        noise_ns = median(size[quickest].tolist())
        delays_ns = delay_ns[quickest[: ESTIMATOR.cluster_points]].tolist()
        if len(delays_ns) == ESTIMATOR.cluster_points:
            # Under heavy load even those met a queue with one packet. Then the closest delays tell.
            noise_ns = min(noise_ns, ESTIMATOR.noise_per_spread * (delays_ns[-1] - delays_ns[0]))
        self._noise_ns.append(noise_ns)
        self.noise_ns = median(self._noise_ns)
        guard_ns = max(ESTIMATOR.min_guard_ns, ESTIMATOR.guard_per_noise * self.noise_ns)
        self.band_ns = ESTIMATOR.band_per_guard * guard_ns
        return size <= guard_ns
