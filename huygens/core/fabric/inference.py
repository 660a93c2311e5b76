"""Explains the bad flows by as few elements as it can.

Each flow has had some trials, of which some went badly. An element's score is how much likelier that is if
its flows have one rate and all others another. The best is taken, its flows are set aside, and the search is
repeated. Good flows count too: they clear a link that only shares routes with the faulty one.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from huygens.core.arrays import Floats, Ints
from huygens.core.fabric.topology import NETWORK, Scope, Topology
from huygens.core.fabric.tuning import FABRIC


class Cause(NamedTuple):
    element: int
    flows: Ints  # those with trials, that no earlier cause explains
    score: float
    background: float  # the rate of the flows that were left
    alternatives: tuple[int, ...] = ()  # other links that explain them as well


def _fit(bad: Floats | float, trials: Floats | float) -> Floats:
    """The log-likelihood at the rate that fits best."""
    bad, good = np.maximum(bad, 0), np.maximum(np.subtract(trials, bad), 0)
    fit: Floats = xlogy(bad, bad) + xlogy(good, good) - xlogy(bad + good, bad + good)
    return fit


def _gain(bad: Floats, trials: Floats, rate: float) -> Floats:
    """Over that rate, for those that are above it."""
    gain = _fit(bad, trials) - bad * math.log(rate) - (trials - bad) * math.log1p(-rate)
    return np.where(bad > rate * trials, gain, 0)


def _sums(rows: Ints, values: Floats, size: int) -> Floats:
    """By element."""
    sums: Floats = np.bincount(rows.ravel(), np.repeat(values, rows.shape[1]), size).astype(np.float64)
    return sums


def _has_better_parts(rows: Ints, bad: Floats, trials: Floats, background: float) -> bool:
    """Whether the fault is confined to a few other elements: two bad links do not make a bad switch."""
    elements, places = np.unique(rows, return_inverse=True)
    rows, size = places.reshape(rows.shape), len(elements)
    bads, totals = _sums(rows, bad, size), _sums(rows, trials, size)
    is_part = (elements != NETWORK) & (totals < FABRIC.whole_share * trials.sum())
    whole = _gain(np.array(bad.sum()), np.array(trials.sum()), background).item() - FABRIC.part_penalty
    to_beat, is_left = whole - bad.sum() * math.log(FABRIC.alike_share), np.ones(len(bad), bool)
    for _ in range(FABRIC.max_parts):
        gains = _gain(bads, totals, background) * is_part - FABRIC.part_penalty
        if gains[best := gains.argmax()] <= 0 or (to_beat := to_beat - gains[best]) < 0:
            break
        inside = is_left & (rows == best).any(axis=1)
        bads, totals = (
            bads - _sums(rows[inside], bad[inside], size),
            totals - _sums(rows[inside], trials[inside], size),
        )
        is_left &= ~inside
    return bool(to_beat < 0)


def _search(topology: Topology, bad: Floats, trials: Floats, min_bad: int) -> Iterator[Cause]:
    size, hit = len(topology.scopes), (bad * trials).nonzero()[0]
    bads = _sums(topology.rows[hit], bad[hit], size)
    bads[NETWORK] = 0
    if not len(suspects := (bads >= min_bad).nonzero()[0]):
        return
    trials, all_bad, all_trials = trials.copy(), bad[hit].sum(), trials.sum()
    bads, totals = (
        bads[suspects],
        (topology.incidence @ trials.astype(np.float32))[suspects].astype(np.float64),
    )
    scopes, is_open = topology.scopes[suspects], np.ones(len(suspects), bool)
    for _ in range(FABRIC.max_causes):
        rates = (all_bad - bads + 0.5) / (np.maximum(all_trials - totals, 0) + 1)
        scores = _fit(bads, totals) + _fit(all_bad - bads, all_trials - totals) - _fit(all_bad, all_trials)
        scores *= is_open & (bads >= min_bad) & (bads >= FABRIC.min_rate_ratio * rates * totals)
        if scores[best := (scores - scopes / len(Scope)).argmax()] < FABRIC.min_score:
            return
        flows, is_open[best] = topology.flows_of(suspects[best]), False
        flows = flows[trials[flows] > 0]
        rows = topology.rows[flows].astype(np.int64)
        if _has_better_parts(rows, bad[flows], trials[flows], rates[best]):
            continue
        taken = _sums(rows, bad[flows], size)[suspects]
        is_tied = is_open & (scores > scores[best] - FABRIC.tied_score) & (2 * taken > bads)
        tied = suspects[is_tied & (scopes == Scope.LINK)].tolist() if scopes[best] == Scope.LINK else []
        yield Cause(suspects.item(best), flows, scores.item(best), rates.item(best), tuple(tied))
        bads, totals = bads - taken, totals - _sums(rows, trials[flows], size)[suspects]
        all_bad, all_trials, trials[flows] = all_bad - bad[flows].sum(), all_trials - trials[flows].sum(), 0


def may_cross(topology: Topology, cause: Cause) -> Ints:
    """The flows with unknown hops that may cross a cause too."""
    may = ~topology.is_traced
    if (scope := topology.scope(cause.element)) <= Scope.HOST_PAIR:
        return topology.flows_of(cause.element)
    for ends in (topology.src, topology.dst) if scope != Scope.SWITCH else ():
        if len(racks := np.unique(topology.rack_of[ends[cause.flows]])) == 1:
            may &= topology.rack_of[ends] == racks[0]
            break
    return may.nonzero()[0]


def explain(topology: Topology, bad: Floats, trials: Floats, min_bad: int) -> list[Cause]:
    """Flows that are wholly traced come first, or the others would blur a link into its rack.

    The last cause may be the network, with all flows that are left.
    """
    if (bad * (trials > 0)).sum() < min_bad:
        return []
    causes, trials = list(_search(topology, bad, trials * topology.is_traced, min_bad)), trials.copy()
    has_untraced = bool(bad[~topology.is_traced].any())
    for cause in causes:
        trials[cause.flows] = 0
        if has_untraced:
            trials[may_cross(topology, cause)] = 0
    for cause in _search(topology, bad, trials, min_bad) if has_untraced else ():
        causes.append(cause)
        trials[cause.flows] = 0
    if bad[left := trials.nonzero()[0]].sum() >= min_bad:
        causes.append(Cause(NETWORK, left, math.inf, 0.0))
    return causes
