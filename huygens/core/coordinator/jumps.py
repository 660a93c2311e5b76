"""Keeps one host's jump from moving the others, when a solution shows it before that host has noticed."""

import numpy as np

from huygens._units import MS
from huygens.core.coordinator.reporters import Reporters
from huygens.core.coordinator.solve import Solution
from huygens.core.wire import Flags

_MOST_NEAR_MOVE_NS = MS  # of a host in the anchor's cluster, unless some clock jumped


class Displacement:
    """The hosts that a solution moves further than their bounds allow. Either they or the anchor jumped."""

    def __init__(self, hosts: Reporters, solution: Solution, keepers: Flags, anchor: int) -> None:
        self._graph, self._solution, self._keepers = hosts.graph, solution, keepers
        self._bounds_ns = np.array([report.bound_ns for report in hosts.reports])
        beyond_ns = np.abs(solution.moved_ns) - solution.fence_ns - self._bounds_ns[anchor]
        self._displaced = keepers & (beyond_ns > self._bounds_ns)
        # Bounds can show a jump one solution before the estimates do, and have then widened to allow it.
        is_near = hosts.graph.clusters == hosts.graph.clusters[anchor]
        self._suspected = self._displaced | (keepers & is_near & (beyond_ns > _MOST_NEAR_MOVE_NS))

    def steadier_host(self) -> int | None:
        """One of them that most hosts moved with, if any: it is then the steady ones that jumped."""
        if not self._suspected.any():
            return None
        moved_ns = self._solution.moved_ns
        median_ns = np.median(moved_ns[self._keepers])
        with_most = self._suspected & (np.abs(moved_ns - median_ns) < abs(median_ns))
        return min(np.flatnonzero(with_most).tolist(), key=self._bounds_ns.item, default=None)

    def misplaced_hosts(self) -> Flags:
        """All of them if the probes contradict each other, and their neighbours that have no bound to check.

        For a second or two after a jump, some of that host's edges show it and some do not. Such a loop can
        move a whole cluster, with bounds that look tight.
        """
        misplaced: Flags = np.zeros_like(self._displaced)
        if self._solution.is_contradictory:
            a, b = self._graph.a, self._graph.b
            misplaced[a[self._displaced[b]]] = misplaced[b[self._displaced[a]]] = True
            misplaced = self._displaced | (misplaced & ~self._keepers)
        return misplaced
