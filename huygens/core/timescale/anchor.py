"""Chooses the hosts that carry mesh time from one solution to the next, and the one where bounds start."""

import numpy as np

from huygens.core.arrays import Flags, Ints
from huygens.core.cluster.tuning import CLUSTER
from huygens.core.protocol.messages import Report
from huygens.core.solver.solve import Solution
from huygens.core.timescale.tuning import TIMESCALE


def steady_hosts(reports: list[Report], keepers: Flags, clusters: Ints, anchor: int) -> Flags:
    """What these hosts are wrong by together stays in mesh time, so they are settled and near the anchor."""
    bounds_ns = np.array([report.bound_ns for report in reports])
    near = keepers & (clusters == clusters[anchor]) & (bounds_ns < bounds_ns[anchor] + CLUSTER.site_ns)
    synced = near & np.array([report.synced for report in reports])
    settled: Flags = synced & np.array([report.rate_error < TIMESCALE.settled_rate for report in reports])
    if settled.sum() > 2:
        return settled
    # So few have no median, and would keep the mistakes that a newcomer has yet to fix.
    # A moment in holdover does not make the anchor the worse choice, but its growing bound soon does.
    tightest = min(np.flatnonzero(synced), key=lambda index: reports[index].bound_ns, default=anchor)
    is_usable = synced[anchor] or reports[anchor].bound_ns <= reports[tightest].bound_ns
    alone: Flags = np.arange(len(reports)) == (anchor if is_usable else tightest)
    return alone


def anchor_shift_ns(
    reports: list[Report], solution: Solution, steady: Flags, anchor: int, *, is_new: bool
) -> float:
    """How far the anchor's new line can be from the point that the old bounds were measured from."""
    moved_ns = np.abs(solution.moved_ns)
    shift_ns = float(moved_ns[anchor]) + is_new * reports[anchor].bound_ns
    if shift_ns <= reports[anchor].bound_ns:
        return shift_ns
    # If its own oscillator has jumped, its line moves and that point does not, as the others can show.
    by_others_ns = moved_ns + solution.anchor_bound_ns + np.array([report.bound_ns for report in reports])
    return min(shift_ns, float(np.median(by_others_ns[steady])))


class Anchor:
    """The same host for as long as possible, since every move widens the bounds for a while."""

    def __init__(self, founder: Report | None) -> None:
        self._identity = (founder.instance, founder.epoch) if founder else None
        self._misplaced = 0

    def choose(
        self, reports: list[Report], keepers: Flags, clusters: Ints, reference: str | None
    ) -> tuple[int, bool]:
        """Its index, and whether it is a new one."""
        candidates = np.flatnonzero(keepers).tolist()
        same = (
            each for each in candidates if (reports[each].instance, reports[each].epoch) == self._identity
        )
        index: int | None = next(same, None)
        if index is not None:
            better = self._better_placed(reports, keepers, clusters, index, reference)
            self._misplaced = self._misplaced + 1 if better else 0
            if self._misplaced < TIMESCALE.move_after_solutions:
                return index, False
            candidates = better
        index = min(candidates, key=lambda each: reports[each].bound_ns)
        self._identity, self._misplaced = (reports[index].instance, reports[index].epoch), 0
        return index, True

    @staticmethod
    def _better_placed(
        reports: list[Report], keepers: Flags, clusters: Ints, anchor: int, reference: str | None
    ) -> list[int]:
        """Bounds are tight in the anchor's cluster: the reference's, unless another is twice as large."""
        if not clusters.any():
            return []
        scores = np.bincount(clusters, keepers)
        scores[[clusters[place] for place, each in enumerate(reports) if each.member.name == reference]] *= 2
        if scores.max() <= scores[clusters[anchor]]:
            return []
        better: list[int] = np.flatnonzero(keepers & (clusters == scores.argmax())).tolist()
        return better
