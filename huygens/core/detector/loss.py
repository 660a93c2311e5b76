"""Whether one inbound path is lossy, and whether a full queue explains that.

A queue drops packets only while it is full, so the probes next to a lost one then have about the longest
delay of all. A bad cable loses them at any delay.
"""

from typing import NamedTuple

import numpy as np

from huygens.core.detector.tuning import DETECTOR
from huygens.core.probing.timestamp_buffer import Probes


class Gaps(NamedTuple):
    """Runs of missing probes."""

    total: int = 0
    at_full_queue: int = 0


def count_gaps(probes: Probes, skew: float, median_queue_ns: float, min_full_ns: float) -> Gaps:
    """`skew`: how much faster the sender's oscillator runs than ours."""
    places = probes.places
    if places.item(-1) - places.item(0) < len(places):
        return Gaps()
    before = (places[1:] - places[:-1] > 1).nonzero()[0]
    sent_ns, arrived_ns = probes.sent_ns - probes.sent_ns[0], probes.arrived_ns - probes.arrived_ns[0]
    delays_ns = arrived_ns - sent_ns * (1 - skew)
    ordered = np.sort(delays_ns)
    empty_ns = ordered.item(len(ordered) // 2) - median_queue_ns
    peak_ns = ordered.item(int(len(ordered) * DETECTOR.peak_quantile)) - empty_ns
    beside_ns = np.maximum(delays_ns[before], delays_ns[before + 1]) - empty_ns
    is_full = beside_ns >= max(min_full_ns, DETECTOR.near_peak_share * peak_ns)
    return Gaps(len(before), int(np.count_nonzero(is_full)))


class LossMonitor:
    def __init__(self) -> None:
        self.share, self.is_high = 0.0, False
        self.recent_share = 0.0  # high or not, but without one outage
        self.stride = 1  # of the sender; the fewer its probes, the more intervals count
        self._intervals: list[tuple[int, int]] = []
        self._gaps: list[Gaps] = []

    def add(self, arrivals: int, lost: int, gaps: Gaps) -> None:
        """The worst intervals are left out: one outage is not loss, nor are two in a longer window."""
        kept = DETECTOR.loss_intervals * self.stride
        self._intervals = [*self._intervals[1 - kept :], (lost, arrivals)]
        # A loss is counted an interval or two after its gap is seen.
        self._gaps = [*self._gaps[-kept - 1 :], gaps]
        usual = sorted(self._intervals)[: -DETECTOR.ignored_intervals * min(self.stride, 2)]
        if not usual or not usual[-1][0]:
            self.recent_share, self.is_high = 0.0, False
            return
        lost, sent = sum(each[0] for each in usual), sum(map(sum, usual))
        self.recent_share = lost / sent
        if self.is_high:
            self.is_high = lost >= max(DETECTOR.still_lossy_share * sent, DETECTOR.min_lost_probes)
        else:
            self.is_high = lost >= max(DETECTOR.lossy_share * sent, 2 * DETECTOR.min_lost_probes)
        if self.is_high:
            self.share = sum(each[0] for each in self._intervals) / sum(map(sum, self._intervals))

    def is_explained_by_queue(self, *, is_slow: bool) -> bool:
        """`is_slow` decides if no gap was seen, as when the queue drops the timestamps too."""
        total, at_full_queue = map(sum, zip(*self._gaps, strict=True))
        is_full = at_full_queue >= DETECTOR.full_gaps_share * total if total else is_slow
        return is_full and self.recent_share <= DETECTOR.max_queue_loss
