"""Takes the sender's changing speed out of software timestamps.

The kernel's work between a stamp and the wire takes longer when the core is slow: cold, clocked down
or shared. The same slowness stretches the gap between a pair's two sends, which one clock measures
exactly. So delay is regressed on that gap, and restated as if the sender had kept its usual speed.
Stamps that do not depend on the gap, such as a NIC's, show no such slope and are left as they are.
"""

import math

import numpy as np

from huygens.core.arrays import Floats, Ints, fast_max, fast_min
from huygens.core.estimator.tuning import ESTIMATOR


def _significant(value: float, variance: float) -> float:
    """Zero unless the value stands out from its noise, and nearly all of it once it does (a garrote)."""
    noise = ESTIMATOR.latency_sigmas**2 * variance
    return value - noise / value if value**2 > noise else 0.0


def _total(values: Floats) -> float:
    return float(np.add.reduce(values))


class _Regression:
    """Delay against gap, within windows only, so that the clocks play no part."""

    def __init__(self) -> None:
        self.slope = 0.0
        self._sums = [0.0] * 4

    def add(self, gap_ns: Floats, delay_ns: Floats, band_ns: float) -> None:
        left_ns = delay_ns - self.slope * gap_ns
        latest_ns, longest_ns = fast_min(left_ns) + band_ns, ESTIMATOR.max_gap_ratio * fast_min(gap_ns)
        if fast_max(left_ns) >= latest_ns or fast_max(gap_ns) >= longest_ns:
            near = (left_ns < latest_ns) & (gap_ns < longest_ns)
            gap_ns, delay_ns = gap_ns[near], delay_ns[near]
        count = len(gap_ns)
        if count < ESTIMATOR.min_latency_pairs:
            return
        gap_ns, delay_ns = gap_ns - _total(gap_ns) / count, delay_ns - _total(delay_ns) / count
        sums = count - 1, gap_ns.dot(gap_ns), gap_ns.dot(delay_ns), delay_ns.dot(delay_ns)
        self._sums = [
            old * (1 - 1 / ESTIMATOR.latency_windows) + float(new)
            for old, new in zip(self._sums, sums, strict=True)
        ]
        freedom, gaps, both, delays = self._sums
        if gaps and freedom > 2 * ESTIMATOR.min_latency_pairs:
            variance = max(delays - both**2 / gaps, 0) / freedom / gaps
            self.slope = min(max(_significant(both / gaps, variance), 0.0), 1.0)


class TxLatency:
    """Side 0 is our sending, side 1 the peer's."""

    def __init__(self) -> None:
        self._regressions = _Regression(), _Regression()
        self._usual_ns = [0.0, 0.0]
        self._windows, self._scatter_ns2 = 0, 0.0

    def quickest(self, gaps_ns: tuple[Floats, Floats]) -> list[Ints]:
        """The pairs of each side to use. Also learns the usual gaps from them."""
        kept, middles = [], []
        for gap_ns, usual_ns in zip(gaps_ns, self._usual_ns, strict=True):
            order = gap_ns.argsort()[
                : max(math.ceil(ESTIMATOR.quick_share * len(gap_ns)), ESTIMATOR.min_latency_pairs)
            ]
            middle_ns = max(gap_ns.item(order.item(len(order) // 2)), 1.0)
            middles.append(min(middle_ns, ESTIMATOR.max_gap_ratio * usual_ns) if usual_ns else middle_ns)
            order.sort()
            kept.append(order)
        self._windows = min(self._windows + 1, ESTIMATOR.latency_windows)
        residuals = [new - old for new, old in zip(middles, self._usual_ns, strict=True)]
        self._usual_ns = [
            old + each / self._windows for old, each in zip(self._usual_ns, residuals, strict=True)
        ]
        self._scatter_ns2 += ((residuals[0] - residuals[1]) ** 2 - self._scatter_ns2) / self._windows
        return kept

    def learn(self, side: int, gap_ns: Floats, delay_ns: Floats, band_ns: float) -> None:
        """A pair more than `band_ns` slower than the quickest met a queue, and is left out."""
        self._regressions[side].add(gap_ns, delay_ns, band_ns)

    def excess_ns(self, side: int, gap_ns: Floats) -> Floats:
        """How much each pair's delay is due to the sender's speed.

        Two hosts whose usual gaps cannot be told apart are held to one. A lasting difference is left
        alone: it may come from work before the stamp, such as a firewall's, which delays nothing.
        """
        ours_ns, theirs_ns = self._usual_ns
        apart_ns = _significant(
            ours_ns - theirs_ns, ESTIMATOR.correlated_windows * self._scatter_ns2 / max(self._windows, 1)
        )
        usual_ns = (ours_ns + theirs_ns + (-apart_ns if side else apart_ns)) / 2
        # Where the sender was interrupted, the gap says nothing: correct too little rather than too much.
        longer_ns = gap_ns - usual_ns
        if fast_max(gap_ns) >= ESTIMATOR.max_gap_ratio * usual_ns:
            longer_ns[gap_ns >= ESTIMATOR.max_gap_ratio * usual_ns] = 0.0
        return self._regressions[side].slope * longer_ns
