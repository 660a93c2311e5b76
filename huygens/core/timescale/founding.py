"""The first solution of a timescale, at a reference's phase and frequency."""

import numpy as np

from huygens.core.interval import Interval
from huygens.core.protocol.messages import MAX_RATE, MAX_VALUE, Line, Tracking
from huygens.core.references.selection import ReferenceSample, best_of
from huygens.core.settings import Settings
from huygens.core.solver.graph import Lines
from huygens.core.solver.solve import Solution, solve
from huygens.core.timescale.reporters import Reporters
from huygens.core.timescale.tuning import TIMESCALE


def likely_founder(hosts: Reporters, tracking: Tracking) -> str:
    """References can be compared only once their hosts are on one scale, so this may be overruled."""
    outvoted = {each.name for each in tracking.falsetickers}
    best = best_of([ReferenceSample.of(each, Line(0, 0, 0.0)) for each in hosts.references().values()])
    return min(best, key=lambda each: (each.name in outvoted, each.reference.rank, each.name)).name


def first_solution(hosts: Reporters, founder: int, settings: Settings, interval: Interval) -> Solution:
    reference, history = hosts.report(founder).reference, hosts.entry(founder).history
    assert reference
    assert history
    steady = np.arange(len(hosts)) == founder

    def solve_at(line: Line) -> Solution:
        founder_ns = min(line.at(hosts.report(founder).raw_ns), MAX_VALUE)
        lines = Lines(np.full(len(hosts), founder_ns), np.full(len(hosts), line.rate)).spread(
            hosts.graph, steady
        )
        return solve(hosts.graph, lines, steady, founder, settings, interval)

    solution = solve_at(system := reference.system)
    beyond_most = float(np.median(solution.lines.rate))
    is_slewing = min(abs(system.rate), abs(beyond_most)) > TIMESCALE.slew_rate
    if is_slewing and history.watched_ns < TIMESCALE.slew_lasts_ns:
        rate = min(max(system.rate - beyond_most, -MAX_RATE), MAX_RATE)
        return solve_at(Line(system.raw_ns, system.ns, rate))
    return solution
