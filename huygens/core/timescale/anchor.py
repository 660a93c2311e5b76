"""Chooses the hosts that carry mesh time from one solution to the next, and the one where bounds start."""

import numpy as np

from huygens.core.arrays import Flags
from huygens.core.cluster.tuning import CLUSTER
from huygens.core.protocol.messages import Report, host_id
from huygens.core.solver.solve import Solution
from huygens.core.timescale.reporters import Reporters
from huygens.core.timescale.tuning import TIMESCALE


def _tightest(hosts: Reporters, among: Flags) -> int:
    indexes = np.flatnonzero(among)
    return int(indexes[hosts.rows["bound_ns"][indexes].argmin()])


def steady_hosts(hosts: Reporters, keepers: Flags, anchor: int) -> Flags:
    """What these hosts are wrong by together stays in mesh time, so they are settled and near the anchor."""
    bounds_ns, clusters = hosts.rows["bound_ns"], hosts.graph.clusters
    near = keepers & (clusters == clusters[anchor]) & (bounds_ns < bounds_ns[anchor] + CLUSTER.site_ns)
    synced = near & hosts.rows["synced"]
    settled: Flags = synced & (hosts.rows["rate_error"] < TIMESCALE.settled_rate)
    if settled.sum() > 2:
        return settled
    # So few have no median, and would keep the mistakes that a newcomer has yet to fix.
    # A moment in holdover does not make the anchor the worse choice, but its growing bound soon does.
    tightest = _tightest(hosts, synced) if synced.any() else anchor
    is_usable = synced[anchor] or bounds_ns[anchor] <= bounds_ns[tightest]
    alone: Flags = np.arange(len(hosts)) == (anchor if is_usable else tightest)
    return alone


def anchor_shift_ns(
    hosts: Reporters, solution: Solution, steady: Flags, anchor: int, *, is_new: bool
) -> float:
    """How far the anchor's new line can be from the point that the old bounds were measured from."""
    moved_ns, bounds_ns = np.abs(solution.moved_ns), hosts.rows["bound_ns"]
    shift_ns = float(moved_ns[anchor]) + is_new * int(bounds_ns[anchor])
    if shift_ns <= bounds_ns[anchor]:
        return shift_ns
    # If its own oscillator has jumped, its line moves and that point does not, as the others can show.
    return min(shift_ns, float(np.median((moved_ns + solution.anchor_bound_ns + bounds_ns)[steady])))


class Anchor:
    """The same host for as long as possible, since every move widens the bounds for a while."""

    def __init__(self, founder: Report | None) -> None:
        self._instance, self._epoch = (founder.instance, founder.epoch) if founder else (-1, -1)
        self._misplaced = 0

    def choose(self, hosts: Reporters, keepers: Flags, reference: str | None) -> tuple[int, bool]:
        """Its index, and whether it is a new one."""
        candidates, rows = keepers, hosts.rows
        is_same = keepers & (rows["instance"] == self._instance) & (rows["epoch"] == self._epoch)
        if is_same.any():
            candidates = _better_placed(hosts, keepers, index := int(is_same.argmax()), reference)
            self._misplaced = self._misplaced + 1 if candidates.any() else 0
            if self._misplaced < TIMESCALE.move_after_solutions:
                return index, False
        report = hosts.report(index := _tightest(hosts, candidates))
        self._instance, self._epoch, self._misplaced = report.instance, report.epoch, 0
        return index, True


def _better_placed(hosts: Reporters, keepers: Flags, anchor: int, reference: str | None) -> Flags:
    """Bounds are tight in the anchor's cluster: the reference's, unless another is twice as large."""
    clusters = hosts.graph.clusters
    scores = np.bincount(clusters, keepers)
    if reference:
        scores[clusters[hosts.rows["id"] == host_id(reference)]] *= 2
    is_better: Flags = keepers & (clusters == scores.argmax()) & (scores.max() > scores[clusters[anchor]])
    return is_better
