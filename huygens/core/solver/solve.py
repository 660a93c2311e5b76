"""One solution for a connected set of hosts: their new lines, errors and bounds."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from huygens._units import SECOND
from huygens.core.arrays import Flags, Floats, Ints
from huygens.core.estimator.tuning import ESTIMATOR
from huygens.core.interval import Interval
from huygens.core.settings import Settings
from huygens.core.solver.bounds import anchor_bound_ns
from huygens.core.solver.errors import cluster_sigmas, host_sigmas
from huygens.core.solver.graph import Graph, Lines
from huygens.core.solver.least_squares import Fit, Loops
from huygens.core.solver.tuning import SOLVER


@dataclass
class Solution:
    """Arrays with a row a host. Instants are the host's report unless named otherwise."""

    solved_ns: int
    lines: Lines
    moved_ns: Floats
    error_ns: Floats
    error_rate: Floats
    anchor_bound_ns: Floats
    evidence_ns: Ints  # where that bound holds, on the host's oscillator
    drift: Floats
    is_contradictory: bool  # no clocks at all can explain its probes
    is_withheld: Flags  # from that host, and from the choice of a reference


class _Bounds(NamedTuple):
    ns: Floats
    evidence_ns: Ints
    is_contradictory: bool


def _middle(values: Ints) -> int:
    return int(np.partition(values, len(values) // 2)[len(values) // 2])


def solve(
    graph: Graph, lines: Lines, steady: Flags, anchor: int, settings: Settings, interval: Interval
) -> Solution:
    """The edges leave one offset and one rate free. The `steady` hosts' median correction is made zero."""
    size, a, b = graph.size, graph.a, graph.b
    solved_ns = _middle(lines.ns[steady])
    # Reports are at most seconds old: a line that says otherwise is about to be corrected.
    oldest_s = SOLVER.oldest_report_s * interval.seconds
    age_s = np.clip((solved_ns - lines.ns) / SECOND, -oldest_s, oldest_s)
    gaps_ns, gap_rates = lines.gaps_ns(graph).astype(np.float64), lines.gap_rates_ppb(graph)

    ahead_s = age_s + SOLVER.ahead_s * interval.seconds
    sigmas, rate_sigmas = np.abs(graph.column("sigma_ns")), np.abs(graph.column("slope_sigma_ppb"))
    sigmas = sigmas + rate_sigmas * np.maximum(age_s[a], 0)
    gaps_ns += gap_rates * ahead_s[a]
    is_long, unseen_ns = graph.is_long, SOLVER.asymmetry_share * graph.floors_ns * graph.is_long
    if settings.method.edges:
        used = settings.method.edges(size, a, b)
        a, b, gaps_ns, gap_rates = a[used], b[used], gaps_ns[used], gap_rates[used]
        sigmas, rate_sigmas = sigmas[used], rate_sigmas[used]
        is_long, unseen_ns = is_long[used], unseen_ns[used]
    loops = Loops(size, a, b, is_long, graph.clusters)
    phases = loops.correct(gaps_ns, np.sqrt(sigmas**2 + unseen_ns**2))
    rates = loops.correct(gap_rates, rate_sigmas)
    rate_ppb = rates.corrections - np.median(rates.corrections[steady])
    moved_ns = phases.corrections - rate_ppb * ahead_s
    moved_ns -= np.median((moved_ns + rate_ppb * age_s)[steady])
    lines = Lines(
        lines.ns + np.rint(np.clip(moved_ns, -1e18, 1e18)).astype(np.int64),
        lines.rate + rate_ppb / SECOND * (1 + lines.rate),
    )

    def errors(fit: Fit, claimed: Floats) -> Floats:
        return np.maximum(host_sigmas(loops, fit, claimed), cluster_sigmas(loops, anchor, fit, claimed))

    rate_error = errors(rates, rate_sigmas) / SECOND
    drift = settings.max_drift + SOLVER.rate_sigmas * (rate_error + rate_error[anchor])
    anchor_bound = _anchor_bound(graph, lines, solved_ns, anchor, drift)
    error_ns = errors(phases, sigmas)
    return Solution(
        solved_ns,
        lines,
        moved_ns,
        error_ns,
        rate_error,
        anchor_bound.ns,
        anchor_bound.evidence_ns,
        drift,
        anchor_bound.is_contradictory,
        np.zeros(size, np.bool_),
    )


def _anchor_bound(graph: Graph, lines: Lines, solved_ns: int, anchor: int, drift: Floats) -> _Bounds:
    """Reads each edge's two bounding probes against the corrected lines, all at one instant."""
    a, b = graph.a, graph.b
    reported_s = (lines.ns - solved_ns) / SECOND
    gaps_ns, gap_rates = lines.gaps_ns(graph), lines.gap_rates_ppb(graph)
    out_age_s, in_age_s = graph.column("out_age_s"), graph.column("in_age_s")
    outward_ns = graph.column("out_ns") + gaps_ns - gap_rates * out_age_s
    inward_ns = graph.column("in_ns") - gaps_ns + gap_rates * in_age_s
    delays_ns = np.concatenate((outward_ns, inward_ns))
    # Delays were measured on oscillators, which may run a little slower than mesh time.
    delays_ns += np.abs(delays_ns) * 2 * np.abs(lines.rate).max()
    when_s = np.concatenate((reported_s[a] - out_age_s, reported_s[a] - in_age_s))
    common_s = float(np.median(when_s[:: len(when_s) // SOLVER.median_sample + 1])) if len(when_s) else 0.0
    drifts_ns = np.abs(when_s - common_s) * SECOND * np.tile(np.maximum(drift[a], drift[b]), 2)
    senders, receivers = np.concatenate((a, b)), np.concatenate((b, a))
    anchor_bound = anchor_bound_ns(graph.size, anchor, senders, receivers, delays_ns, drifts_ns)
    evidence_ns = graph.raw_ns + (np.clip(common_s - reported_s, -1e6, 1e6) * SECOND).astype(np.int64)
    # A probe arrived before it left, wherever within their bounds its two clocks are.
    spare_ns = (
        delays_ns + 2 * drifts_ns + ESTIMATOR.stamp_slack_ns + anchor_bound[senders] + anchor_bound[receivers]
    )
    return _Bounds(anchor_bound, evidence_ns, bool((spare_ns < 0).any()))
