"""Keeps one host's jump from moving the others, when a solution shows it before that host has noticed."""

import numpy as np

from huygens.core.arrays import Flags
from huygens.core.estimator.tuning import ESTIMATOR
from huygens.core.interval import Interval
from huygens.core.solver.solve import Solution
from huygens.core.timescale.reporters import Reporters
from huygens.core.timescale.tuning import TIMESCALE


class Displacement:
    """The hosts that a solution moves further than their bounds allow. Either they or the anchor jumped."""

    def __init__(self, hosts: Reporters, solution: Solution, keepers: Flags, anchor: int) -> None:
        self._solution, self._keepers = solution, keepers
        self._bounds_ns = hosts.rows["bound_ns"]
        beyond_ns = np.abs(solution.moved_ns) - solution.anchor_bound_ns - self._bounds_ns[anchor]
        self._displaced = keepers & (beyond_ns > self._bounds_ns)
        # Bounds can show a jump one solution before the estimates do, and have then widened to allow it.
        is_near = hosts.graph.clusters == hosts.graph.clusters[anchor]
        self._suspected = self._displaced | (keepers & is_near & (beyond_ns > TIMESCALE.max_near_move_ns))

    def steadier_host(self) -> int | None:
        """One of them that most hosts moved with, if any: it is then the steady ones that jumped."""
        if not self._suspected.any():
            return None
        moved_ns = self._solution.moved_ns
        median_ns = np.median(moved_ns[self._keepers])
        with_most = self._suspected & (np.abs(moved_ns - median_ns) < abs(median_ns))
        return min(np.flatnonzero(with_most).tolist(), key=self._bounds_ns.item, default=None)

    def misplaced_hosts(self, *, is_mixed: bool) -> Flags:
        """All of them if the probes contradict each other; and at first, those with no bound to check."""
        misplaced: Flags = (self._displaced & self._solution.is_contradictory) | (~self._keepers & is_mixed)
        return misplaced


class MixedEvidence:
    """Just after a jump, some of that host's edges show it and some do not.

    Such a loop can move a whole cluster, with bounds that look tight. One that lasts has another cause, such
    as wrong stamps, and must not keep hosts from joining.
    """

    def __init__(self, interval: Interval) -> None:
        self._interval = interval
        self._since_ns: int | None = None

    def is_in(self, now_ns: int, solution: Solution) -> bool:
        if not solution.is_contradictory:
            self._since_ns = None
            return False
        if self._since_ns is None:
            self._since_ns = now_ns
        return now_ns - self._since_ns < self._interval.scaled(ESTIMATOR.oldest_evidence_ns)
