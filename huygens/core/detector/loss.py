"""Whether one inbound path is lossy, and whether a full queue explains that.

A queue drops packets only while it is full, so the probes next to a lost one then have about the longest
delay of all. A bad cable loses them at any delay. A slow port that is full, or a policer, also drops the end
of a train far more often than its start, and so loses more of the probes than of the traffic that fills it.
"""

import math
from itertools import pairwise
from typing import NamedTuple

from huygens.core import _native
from huygens.core.detector.tuning import DETECTOR
from huygens.core.probing.receiver import ProbeCount
from huygens.core.protocol.wire import TRAIN_LENGTH


class Gaps(NamedTuple):
    """Runs of missing probes."""

    total: int = 0
    at_full_queue: int = 0
    probes: int = 0  # in all of them
    probes_at_full_queue: int = 0


def count_gaps(probes: _native.Probes, skew: float, median_queue_ns: float, min_full_ns: float) -> Gaps:
    """`skew`: how much faster the sender's oscillator runs than ours."""
    words = memoryview(probes).cast("q")
    if (missing := words[-1] - words[2] + 1 - len(words) // 3) <= 0:
        return Gaps()
    sent_ns, arrived_ns, numbers = (words[column::3].tolist() for column in range(3))
    delays_ns = [
        arrival_ns - arrived_ns[0] - (left_ns - sent_ns[0]) * (1 - skew)
        for left_ns, arrival_ns in zip(sent_ns, arrived_ns, strict=True)
    ]
    ordered = sorted(delays_ns)
    empty_ns = ordered[len(ordered) // 2] - median_queue_ns
    peak_ns = ordered[int(len(ordered) * DETECTOR.peak_quantile)] - empty_ns
    full_ns = empty_ns + max(min_full_ns, DETECTOR.near_peak_share * peak_ns)
    gaps = [
        (after - before - 1, max(beside_ns) >= full_ns)
        for (before, after), beside_ns in zip(pairwise(numbers), pairwise(delays_ns), strict=True)
        if after > before + 1
    ]
    at_full = [length for length, is_full in gaps if is_full]
    return Gaps(len(gaps), len(at_full), missing, sum(at_full))


class LossMonitor:
    def __init__(self) -> None:
        self.share, self.is_high = 0.0, False
        self.recent_share = 0.0  # high or not, but without one outage
        self.stride = 1  # of the sender; the fewer its probes, the more intervals count
        self._counts: list[ProbeCount] = []
        self._gaps: list[Gaps] = []
        self._explained_for = 0  # intervals, until the last that a queue explained no longer counts
        self._trial = 0  # intervals left, in which a new route may show that it is not lossy

    @property
    def is_explained_by_queue(self) -> bool:
        return self._explained_for > 0

    def note_move(self) -> None:
        """The probes are about to take another route."""
        self._trial = DETECTOR.trial_intervals

    def add(self, count: ProbeCount, gaps: Gaps) -> None:
        """The worst intervals are left out: one outage is not loss, nor are two in a longer window."""
        kept = DETECTOR.loss_intervals * self.stride
        self._counts, self._gaps = [*self._counts[1 - kept :], count], [*self._gaps[1 - kept :], gaps]
        self._explained_for, self._trial = self._explained_for - 1, self._trial - 1
        if self._trial >= 0 and self.stride == 1 and sum(each.lost for each in self._counts[-2:]) <= 1:
            self._counts, self._gaps = self._counts[-2:], self._gaps[-2:]
        usual = sorted(self._counts)[: -DETECTOR.ignored_intervals * min(self.stride, 2)]
        if not usual or not usual[-1].lost:
            self.recent_share, self.is_high = 0.0, False
            return
        lost, arrived, cut_short = map(sum, zip(*usual, strict=True))
        self.recent_share = lost / (lost + arrived)
        if self.is_high:
            self.is_high = (
                lost >= DETECTOR.min_lost_probes and self.recent_share >= DETECTOR.still_lossy_share
            )
        else:
            self.is_high = lost >= 2 * DETECTOR.min_lost_probes and self.recent_share >= DETECTOR.lossy_share
        if self.is_high:
            total = ProbeCount(*map(sum, zip(*self._counts, strict=True)))
            self.share = total.lost / (total.lost + total.arrived)
        if count.lost and (self._are_gaps_at_full_queue() or self._are_train_ends_lost(arrived, cut_short)):
            self._explained_for = kept

    def _are_gaps_at_full_queue(self) -> bool:
        gaps = Gaps(*map(sum, zip(*self._gaps, strict=True)))
        if gaps.probes_at_full_queue >= DETECTOR.min_lost_probes:
            # A path that always loses a little must not be tipped over by a queue's few drops.
            rest = self.recent_share * (1 - gaps.probes_at_full_queue / gaps.probes)
            if rest < DETECTOR.lossy_share and self.is_high and self.recent_share <= DETECTOR.max_queue_loss:
                return True
        are_at_full = gaps.at_full_queue > max(DETECTOR.full_gaps_share * gaps.total, DETECTOR.min_gaps)
        # Random loss makes gaps of 1 / (1 - share) probes. A slow port drops whole bursts.
        are_bursts = gaps.probes * (1 - self.recent_share) > DETECTOR.burst_gap_ratio * gaps.total
        return are_at_full and (self.recent_share <= DETECTOR.max_queue_loss or are_bursts)

    def _are_train_ends_lost(self, arrived: int, cut_short: int) -> bool:
        """This needs no timestamps, which such a port drops too."""
        by_chance = math.sqrt(2 * arrived / TRAIN_LENGTH * self.recent_share)
        return self.is_high and cut_short > DETECTOR.train_end_sigmas * by_chance
