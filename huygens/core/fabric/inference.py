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


def _score(
    bad: Floats | float, trials: Floats | float, other_bad: Floats | float, other_trials: Floats | float
) -> Floats:
    """Two rates against one."""
    return _fit(bad, trials) + _fit(other_bad, other_trials) - _fit(bad + other_bad, trials + other_trials)


def _gain(bad: Floats, trials: Floats, rate: float) -> Floats:
    """Over that rate, for those that are above it."""
    gain = _fit(bad, trials) - bad * math.log(rate) - (trials - bad) * math.log1p(-rate)
    return np.where(bad > rate * trials, gain, 0)


def _sums(rows: Ints, values: Floats, size: int) -> Floats:
    """By element."""
    sums: Floats = np.bincount(rows.ravel(), np.repeat(values, rows.shape[1]), size).astype(np.float64)
    return sums


class _Tally:
    """Some flows' counts by element. `elements` are those that they cross."""

    def __init__(self, rows: Ints, bad: Floats, trials: Floats, scratch: Ints) -> None:
        """`scratch` has a place for every element, and saves sorting them."""
        flat = rows.ravel()
        scratch[flat] = places = np.arange(len(flat))
        self.elements = flat[scratch[flat] == places]
        scratch[self.elements] = places[: len(self.elements)]
        self.rows, self.bad, self.trials = scratch[rows], bad, trials
        self.bads, self.totals = (_sums(self.rows, each, len(self.elements)) for each in (bad, trials))


def _has_better_parts(tally: _Tally, background: float) -> bool:
    """Whether the fault is confined to a few other elements: two bad links do not make a bad switch."""
    bad, trials, rows = tally.bad, tally.trials, tally.rows
    whole = _gain(bad.sum(), trials.sum(), background).item() - FABRIC.part_penalty
    to_beat = whole - bad.sum() * math.log(FABRIC.alike_share)
    is_part = (tally.elements != NETWORK) & (tally.totals < FABRIC.whole_share * trials.sum())
    parts = (is_part & (tally.bads > 0)).nonzero()[0]
    bads, totals, is_left = tally.bads[parts], tally.totals[parts], np.ones(len(bad), bool)
    for spare in range(FABRIC.max_parts, 0, -1):
        gains = _gain(bads, totals, background) - FABRIC.part_penalty
        is_open = gains > 0
        parts, bads, totals, gains = parts[is_open], bads[is_open], totals[is_open], gains[is_open]
        if not len(parts) or min(spare * gains.max(), (gains / bads).max() * bad[is_left].sum()) <= to_beat:
            break
        if (to_beat := to_beat - gains[best := gains.argmax()]) < 0:
            break
        inside = (rows.ravel() == parts[best]).nonzero()[0] // rows.shape[1]
        inside = inside[is_left[inside]]
        bads = bads - _sums(rows[inside], bad[inside], len(is_part))[parts]
        totals = totals - _sums(rows[inside], trials[inside], len(is_part))[parts]
        is_left[inside] = False
    return bool(to_beat < 0)


class _Search:
    """Keeps each element's counts over the flows that no cause has taken."""

    def __init__(self, topology: Topology, bad: Floats, trials: Floats, min_bad: int) -> None:
        self._topology, self._bad, self._min_bad, size = topology, bad, min_bad, len(topology.scopes)
        self._trials, self._scratch = trials, np.zeros(size, np.int64)
        hit = (bad > 0).nonzero()[0]
        hit = hit[trials[hit] > 0]
        self._bads, self._totals = _sums(topology.rows[hit], bad[hit], size), topology.totals(trials)
        self._all_bad, self._all_trials = bad[hit].sum(), trials.sum()
        self._is_open = np.arange(size) != NETWORK

    def add(self, flows: Ints, trials: Floats) -> None:
        hit, rows = flows[self._bad[flows] > 0], self._topology.rows
        self._bads += _sums(rows[hit], self._bad[hit], len(self._bads))
        self._totals += _sums(rows.take(flows, axis=0), trials, len(self._bads))
        self._trials[flows], self._is_open[NETWORK + 1 :] = trials, True
        self._all_bad += self._bad[hit].sum()
        self._all_trials += trials.sum()

    def _scores(self, elements: Ints) -> tuple[Floats, Floats]:
        """With the rate of all other flows."""
        bads, totals = self._bads[elements], self._totals[elements]
        other_bads, other_totals = self._all_bad - bads, self._all_trials - totals
        rates = (np.maximum(other_bads, 0) + 0.5) / (np.maximum(other_totals, 0) + 1)
        scores = _score(bads, totals, other_bads, other_totals)
        scores *= (bads >= self._min_bad) & (bads >= FABRIC.min_rate_ratio * rates * totals)
        return scores * self._is_open[elements], rates

    def causes(self) -> Iterator[Cause]:
        """Only the elements that stood out are scored again, until none of them is left."""
        suspects = np.zeros(0, np.int64)
        for _ in range(FABRIC.max_causes):
            scores, rates = self._scores(suspects)
            if not (scores >= FABRIC.min_score).any():
                scores, rates = self._scores(suspects := (self._bads >= self._min_bad).nonzero()[0])
            if not (scores >= FABRIC.min_score).any():
                return
            is_near = scores > FABRIC.min_score - FABRIC.tied_score
            suspects, scores, rates = suspects[is_near], scores[is_near], rates[is_near]
            best = (scores - self._topology.scopes[suspects] / len(Scope)).argmax()
            rivals = suspects[scores > scores[best] - FABRIC.tied_score]
            if cause := self._take(suspects.item(best), scores.item(best), rates.item(best), rivals):
                yield cause

    def _take(self, element: int, score: float, background: float, rivals: Ints) -> Cause | None:
        topology, self._is_open[element] = self._topology, False
        flows = topology.flows_of(element)
        flows = flows[self._trials[flows] > 0]
        tally = _Tally(
            topology.rows[flows].astype(np.int64), self._bad[flows], self._trials[flows], self._scratch
        )
        if _has_better_parts(tally, background):
            return None
        before = self._bads[rivals]
        self._bads[tally.elements] -= tally.bads
        self._totals[tally.elements] -= tally.totals
        self._all_bad -= tally.bad.sum()
        self._all_trials -= tally.trials.sum()
        self._trials[flows] = 0
        is_tied = (
            (2 * self._bads[rivals] < before) & (topology.scopes[rivals] == Scope.LINK) & (rivals != element)
        )
        tied = rivals[is_tied].tolist() if topology.scope(element) == Scope.LINK else []
        return Cause(element, flows, score, background, tuple(tied))


def may_cross(topology: Topology, cause: Cause) -> Ints:
    """The flows with unknown hops that may cross a cause too."""
    if (scope := topology.scope(cause.element)) <= Scope.HOST_PAIR:
        return topology.flows_of(cause.element)
    for ends, theirs in zip((topology.src, topology.dst), topology.untraced_racks, strict=True):
        racks = topology.rack_of[ends[cause.flows]]
        if scope != Scope.SWITCH and (racks == racks[0]).all():
            flows: Ints = topology.untraced[theirs == racks[0]]
            return flows
    return topology.untraced


def explain(topology: Topology, bad: Floats, trials: Floats, min_bad: int) -> list[Cause]:
    """Flows that are wholly traced come first, or the others would blur a link into its rack.

    The last cause may be the network, with all flows that are left.
    """
    hit, is_left = (bad > 0).nonzero()[0], trials > 0
    if bad[hit] @ is_left[hit] < min_bad:
        return []
    search = _Search(topology, bad, trials * topology.is_traced, min_bad)
    causes, has_untraced = list(search.causes()), bool(bad[topology.untraced].any())
    for cause in causes:
        is_left[cause.flows] = False
        if has_untraced:
            is_left[may_cross(topology, cause)] = False
    if has_untraced and bad[hit] @ is_left[hit] >= min_bad:
        untraced = topology.untraced[is_left[topology.untraced]]
        search.add(untraced, trials[untraced])
        for cause in search.causes():
            causes.append(cause)
            is_left[cause.flows] = False
    if len(causes) > 1:  # the first were scored against flows that the later ones explain
        rest = bad[hit] @ is_left[hit], trials @ is_left
        causes = [
            each._replace(
                score=max(each.score, _score(bad[each.flows].sum(), trials[each.flows].sum(), *rest).item())
            )
            for each in causes
        ]
    if bad[hit] @ is_left[hit] >= min_bad:
        causes.append(Cause(NETWORK, is_left.nonzero()[0], math.inf, 0.0))
    return causes
