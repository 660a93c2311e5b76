"""Finds the hosts that a solution must not be sent to, because its edges are from both sides of a jump.

For a second or two after an oscillator jumps, some of that host's edges show the jump and some do not. They
then form a loop that no clocks can satisfy, and can carry whole clusters away with bounds that look tight.
"""

import numpy as np

from huygens.core.coordinator.reporters import Reporters
from huygens.core.coordinator.solve import Solution
from huygens.core.wire import Flags


def misplaced_hosts(hosts: Reporters, solution: Solution, keepers: Flags, anchor: int) -> Flags:
    """Those moved further than their bounds allow, and their neighbours that have no bound to check."""
    misplaced = np.zeros(len(keepers), np.bool_)
    if solution.is_contradictory:
        bounds_ns = np.array([report.bound_ns for report in hosts.reports])
        moved = keepers & (np.abs(solution.moved_ns) > bounds_ns + solution.fence_ns + bounds_ns[anchor])
        a, b = hosts.graph.a, hosts.graph.b
        misplaced[a[moved[b]]] = misplaced[b[moved[a]]] = True
        misplaced = moved | (misplaced & ~keepers)
    return misplaced
