"""Puts every capture's clock on the first's: a rough line, the SVM on each edge, and then loop correction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import NegativeCycleError, csgraph_from_dense, floyd_warshall

from huygens._types import Delay
from huygens._units import SECOND, format_duration
from huygens.analysis.captures import corridor
from huygens.analysis.captures.matching import Edge, Flight, interleave, rough_line
from huygens.core.arrays import Floats, Ints
from huygens.core.estimator.svm import Points
from huygens.core.solver.least_squares import correct_loops

DRIFT = 15e-6  # by which a clock's rate may differ from the fitted one, as the daemon's max_drift_ppm
_UNKNOWN_RATE, _KNOWN_WITHIN = 500e-6, 100e-6
_KNOTS = 2, 3, 5, 9, 17, 33, 65
_MIN_PER_KNOT = 10
_RANKS = 0, 50, 99, 100  # the percentiles of a Delay
_STRAYS = 0.001  # the share of packets that may have a negative delay before the fit gets more knots


@dataclass
class Clock:
    """Mesh time is its reading plus an offset: a straight line, plus bends that are straight
    between knots.
    """

    name: str
    resolution_ns: int
    span_ns: tuple[int, int]
    at_ns: int = 0
    offset_ns: int = 0
    rate: float = 0.0
    rate_doubt: float = 0.0
    knots_ns: Ints = field(default_factory=lambda: np.zeros(1, np.int64))  # in mesh time
    bends_ns: Floats = field(default_factory=lambda: np.zeros(1))

    def to_mesh(self, own_ns: Ints) -> Ints:
        straight_ns = own_ns + self.offset_ns + np.rint(self.rate * (own_ns - self.at_ns)).astype(np.int64)
        bent_ns = np.interp(straight_ns - self.knots_ns[0], self.knots_ns - self.knots_ns[0], self.bends_ns)
        mesh_ns: Ints = straight_ns + np.rint(bent_ns).astype(np.int64)
        return mesh_ns

    def at(self, own_ns: int) -> int:
        return int(self.to_mesh(np.array([own_ns]))[0])

    def reading_at(self, mesh_ns: int) -> int:
        own_ns = mesh_ns - self.offset_ns
        for _ in range(8):
            own_ns += mesh_ns - self.at(own_ns)
        return own_ns


class Estimate(NamedTuple):
    name: str
    offset_ns: int
    frequency_ppm: float | None
    bound_ns: int | None


class Alignment:
    def __init__(self, clocks: Sequence[Clock], edges: Sequence[Edge]) -> None:
        """The edges must connect all the clocks."""
        self.clocks, self.edges, self.warnings = clocks, edges, list[str]()
        self._rough_in()
        ends_ns = [clocks[source].to_mesh(flight.left_ns) for source, _, flight in self._flights()]
        self.start_ns = min(int(each.min()) for each in ends_ns)
        self.end_ns = max(int(each.max()) for each in ends_ns) + 1
        strays = self._refine()
        spans = [(each.at(each.span_ns[0]), each.at(each.span_ns[1])) for each in clocks]
        self.middle_ns = (max(start for start, _ in spans) + min(end for _, end in spans)) // 2
        self._limits_ns = self._limits()
        if strays:
            self.warnings.append(
                f"packets that still seem to arrive before they left: {strays:,}. A few may be false "
                "matches. If a clock was stepped, cut the captures to one side of that with editcap"
            )

    def _flights(self) -> list[tuple[int, int, Flight]]:
        return [direction for edge in self.edges for direction in edge.directions]

    def _rough_in(self) -> None:
        """Along the busiest edges, outward from the first clock."""
        placed = {0}
        while crossing := [each for each in self.edges if (each.a in placed) != (each.b in placed)]:
            edge = max(crossing, key=lambda each: min(len(each.forth.left_ns), len(each.back.left_ns)))
            (old, new, inward), (_, _, outward) = edge.directions[:: 1 if edge.a in placed else -1]
            known, clock = self.clocks[old], self.clocks[new]
            sides = (
                (outward.left_ns, known.to_mesh(outward.arrived_ns)),
                (inward.arrived_ns, known.to_mesh(inward.left_ns)),
            )
            line = rough_line(*sides, 0.02)
            shared_ns = min(int(each[0].max()) for each in sides) - max(int(each[0].min()) for each in sides)
            doubt = 4 * (abs(line.floor_ns) + clock.resolution_ns) / shared_ns if shared_ns > 0 else math.inf
            clock.at_ns, clock.offset_ns = line.at_ns, line.ahead_ns
            clock.rate = line.rate * (doubt < _UNKNOWN_RATE)
            clock.rate_doubt = known.rate_doubt + min(doubt, _UNKNOWN_RATE)
            placed.add(new)

    def delays_ns(self, source: int, target: int, flight: Flight) -> tuple[Ints, Ints]:
        """When each packet left, and how long it took, in mesh time."""
        left_ns = self.clocks[source].to_mesh(flight.left_ns)
        return left_ns, self.clocks[target].to_mesh(flight.arrived_ns) - left_ns

    def sides(self, edge: Edge) -> tuple[Points, Points]:
        """How far ahead of a's each packet shows b's mesh time to be, at most and at least."""
        (left_ns, forth_ns), (sent_ns, back_ns) = (self.delays_ns(*each) for each in edge.directions)
        return (
            Points((left_ns - self.start_ns) / SECOND, forth_ns.astype(np.float64)),
            Points((sent_ns + back_ns - self.start_ns) / SECOND, -back_ns.astype(np.float64)),
        )

    def _blur_ns(self, a: int, b: int) -> int:
        return max(self.clocks[a].resolution_ns, self.clocks[b].resolution_ns) + 2

    def _refine(self) -> int:
        """Clocks that NTP slews do not run straight, so the line bends if it must. Gives the strays left."""
        sides = [self.sides(each) for each in self.edges]
        a, b = np.array([(each.a, each.b) for each in self.edges]).T
        counts = np.array([[len(each.time_s) for each in pair] for pair in sides])
        has_slope = all(each.rate_doubt < _UNKNOWN_RATE for each in self.clocks)
        strays, count = 0, 1
        for count in _KNOTS if has_slope else (1,):
            knots_ns = np.linspace(0, self.end_ns - self.start_ns, count).astype(np.int64)
            gaps_ns = np.array([self._centre(*pair, knots_ns / SECOND) for pair in sides])
            sigmas_ns = 1000 / np.sqrt(counts.min(axis=1))
            bends_ns = np.array(
                [correct_loops(len(self.clocks), a, b, each, sigmas_ns).corrections for each in gaps_ns.T]
            )
            for clock, bends in zip(self.clocks, bends_ns.T, strict=True):
                clock.knots_ns, clock.bends_ns = self.start_ns + knots_ns, bends
            strays = sum(
                int((self.delays_ns(*each)[1] < -self._blur_ns(*each[:2])).sum()) for each in self._flights()
            )
            if strays <= _STRAYS * counts.sum() or 2 * count * _MIN_PER_KNOT > counts.min(axis=1).max():
                break
        if count > 2:
            piece = format_duration((self.end_ns - self.start_ns) / (count - 1))
            self.warnings.append(
                f"the clocks did not keep steady rates, so the fit bends every {piece}, and "
                "frequencies are means"
            )
        return strays

    @staticmethod
    def _centre(above: Points, below: Points, knots_s: Floats) -> Floats:
        if len(knots_s) > 1 and interleave(above.time_s, below.time_s):
            return corridor.fit(above, below, knots_s)
        return np.full(len(knots_s), (above.offset_ns.min() + below.offset_ns.max()) / 2)

    def _limits(self) -> Floats | None:
        """How far each clock's mesh time can be ahead of each other's at the middle.

        No packet arrives before it leaves.
        """
        limits_ns = np.full((len(self.clocks),) * 2, np.inf)
        for source, target, flight in self._flights():
            left_ns, delay_ns = self.delays_ns(source, target, flight)
            drift = DRIFT + self.clocks[source].rate_doubt + self.clocks[target].rate_doubt
            age_ns = np.abs(left_ns - self.middle_ns) + np.abs(delay_ns)
            limits_ns[source, target] = (delay_ns + drift * age_ns).min() + self._blur_ns(source, target)
        try:
            found: Floats = floyd_warshall(csgraph_from_dense(limits_ns, null_value=np.inf))
        except NegativeCycleError:
            self.warnings.append("the packets contradict each other near the middle, so there is no bound")
            return None
        return found

    def bound_ns(self, a: int, b: int) -> int | None:
        if self._limits_ns is None:
            return None
        return math.ceil(max(abs(self._limits_ns[a, b]), abs(self._limits_ns[b, a])))

    def estimates(self) -> list[Estimate]:
        found = []
        for index, clock in enumerate(self.clocks):
            start_ns, end_ns = map(clock.reading_at, (self.start_ns, self.end_ns))
            ppm = round(((self.end_ns - self.start_ns) / max(end_ns - start_ns, 1) - 1) * 1e6, 4)
            offset_ns = self.middle_ns - clock.reading_at(self.middle_ns)
            known_ppm = ppm if clock.rate_doubt < _KNOWN_WITHIN else None
            found.append(Estimate(clock.name, offset_ns, known_ppm, self.bound_ns(0, index)))
        return found

    def delays(self) -> list[Delay]:
        found = []
        for source, target, flight in self._flights():
            left_ns, delay_ns = self.delays_ns(source, target, flight)
            is_inside = (flight.left_ns.min() < flight.missed_ns) & (flight.missed_ns < flight.left_ns.max())
            missed, samples = int(is_inside.sum()), len(delay_ns)
            path = self.clocks[source].name, self.clocks[target].name, "default"
            min_ns, p50_ns, p99_ns, max_ns = map(int, np.percentile(delay_ns, _RANKS, method="inverted_cdf"))
            counts = missed / (samples + missed), samples + missed, samples, int(np.ptp(left_ns))
            bound_ns = self.bound_ns(source, target)
            found.append(Delay(*path, min_ns, p50_ns, p99_ns, max_ns, None, bound_ns, *counts))
        return found
