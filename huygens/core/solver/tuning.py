"""How edges are weighted. Sigmas are standard errors."""

from dataclasses import dataclass

from huygens._units import US


@dataclass(frozen=True)
class SolverTuning:
    # graph.py
    max_edge_figure: float = 1e15  # in ns or ppb; an edge with more is corrupt, and would overflow
    max_edge_age_s: int = 10  # well beyond what a correct host reports
    long_edge_ratio: int = 10  # to the shortest at its ends, from which an edge leaves the cluster
    long_edge_extra_ns: int = 50 * US  # more, so that another switch in the room is not far

    # least_squares.py
    relative_tolerance: float = 1e-11  # of conjugate gradients: a gap of a minute is closed to a nanosecond
    tolerance: float = 0.05  # in ns or ppb, if that comes sooner: how far a host may be from its edges' mean
    exact_hosts: int = 1000  # up to which that saves too little to matter
    median_sample: int = 10_000  # edges; more make a median no better
    max_iterations: int = 1000  # a guard: rings need a few dozen
    outlier_sigmas: float = 4.0  # an edge that misses by more loses its weight
    max_rounds: int = 12  # enough for the threshold to fall from seconds to nanoseconds
    min_outlier_weight: float = 1e-4  # so that a host with no other edge stays attached
    max_confidence: float = 4.0  # no edge may claim to be more than this many times better than the median
    long_edge_sigmas: float = 1000.0  # of a short edge's: long ones then place a cluster, and cannot bend it

    # solve.py
    oldest_report_s: int = 5  # twice as old as one can be
    ahead_s: float = 0.6  # the middle of the second in which a solution is in use
    rate_sigmas: int = 4  # of a measured rate, that a bound allows for
    asymmetry_share: float = 0.05  # of a long edge's delay, which no loop holds against it


SOLVER = SolverTuning()
