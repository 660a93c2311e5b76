"""Puts every capture's clock on the first's: a rough line, the SVM on each edge, and then loop correction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import NegativeCycleError, csgraph_from_dense, floyd_warshall

from huygens._types import Delay
from huygens._units import SECOND, format_duration
from huygens.analysis.captures import margin
from huygens.analysis.captures.matching import CapturePair, OneWayPackets, interleave, rough_line
from huygens.analysis.captures.svm import Points
from huygens.core.arrays import Floats, Ints
from huygens.core.solver.least_squares import Loops

DRIFT = 15e-6  # by which a clock's rate may differ from the fitted one, as the daemon's max_drift_ppm
_UNKNOWN_RATE, _KNOWN_WITHIN = 500e-6, 100e-6
_KNOTS = 2, 3, 5, 9, 17, 33, 65
_MIN_PER_KNOT = 10
_RANKS = 0, 50, 99, 100  # the percentiles of a Delay
_MAX_NEGATIVE_SHARE = 0.001  # of packets that may have a negative delay before the fit gets more knots


@dataclass
class Clock:
    """Mesh time is its reading plus an offset: a straight line, plus a piecewise linear correction."""

    name: str
    resolution_ns: int
    span_ns: tuple[int, int]
    at_ns: int = 0
    offset_ns: int = 0
    rate: float = 0.0
    rate_uncertainty: float = 0.0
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


class ClockEstimate(NamedTuple):
    name: str
    offset_ns: int
    frequency_ppm: float | None
    bound_ns: int | None


class Alignment:
    def __init__(
        self, clocks: Sequence[Clock], edges: Sequence[CapturePair], *, is_bounded: bool = True
    ) -> None:
        """The edges must connect all the clocks."""
        self.clocks, self.edges, self.warnings = clocks, edges, list[str]()
        self._fit_roughly()
        ends_ns = [clocks[source].to_mesh(packets.departed_ns) for source, _, packets in self._directions()]
        self.start_ns = min(int(each.min()) for each in ends_ns)
        self.end_ns = max(int(each.max()) for each in ends_ns) + 1
        negative_count = self._refine()
        spans = [(each.at(each.span_ns[0]), each.at(each.span_ns[1])) for each in clocks]
        self.middle_ns = (max(start for start, _ in spans) + min(end for _, end in spans)) // 2
        self._limits_ns = self._limits() if is_bounded else None
        if negative_count:
            self.warnings.append(
                f"packets that still seem to arrive before they left: {negative_count:,}. A few may be false "
                "matches. If a clock was stepped, cut the captures to one side of that with editcap"
            )

    def _directions(self) -> list[tuple[int, int, OneWayPackets]]:
        return [direction for edge in self.edges for direction in edge.directions]

    def _fit_roughly(self) -> None:
        """Along the busiest edges, outward from the first clock."""
        placed = {0}
        while crossing := [each for each in self.edges if (each.a in placed) != (each.b in placed)]:
            edge = max(
                crossing, key=lambda each: min(len(each.forward.departed_ns), len(each.back.departed_ns))
            )
            (old, new, inward), (_, _, outward) = edge.directions[:: 1 if edge.a in placed else -1]
            known, clock = self.clocks[old], self.clocks[new]
            sides = (
                (outward.departed_ns, known.to_mesh(outward.arrived_ns)),
                (inward.arrived_ns, known.to_mesh(inward.departed_ns)),
            )
            line = rough_line(*sides, 0.02)
            shared_ns = min(int(each[0].max()) for each in sides) - max(int(each[0].min()) for each in sides)
            uncertainty = (
                4 * (abs(line.floor_ns) + clock.resolution_ns) / shared_ns if shared_ns > 0 else math.inf
            )
            clock.at_ns, clock.offset_ns = line.at_ns, line.ahead_ns
            clock.rate = line.rate * (uncertainty < _UNKNOWN_RATE)
            clock.rate_uncertainty = known.rate_uncertainty + min(uncertainty, _UNKNOWN_RATE)
            placed.add(new)

    def delays_ns(self, source: int, target: int, packets: OneWayPackets) -> tuple[Ints, Ints]:
        """When each packet left, and how long it took, in mesh time."""
        departed_ns = self.clocks[source].to_mesh(packets.departed_ns)
        return departed_ns, self.clocks[target].to_mesh(packets.arrived_ns) - departed_ns

    def sides(self, edge: CapturePair) -> tuple[Points, Points]:
        """How far ahead of a's each packet shows b's mesh time to be, at most and at least."""
        (departed_ns, forward_ns), (sent_ns, back_ns) = (self.delays_ns(*each) for each in edge.directions)
        return (
            Points((departed_ns - self.start_ns) / SECOND, forward_ns.astype(np.float64)),
            Points((sent_ns + back_ns - self.start_ns) / SECOND, -back_ns.astype(np.float64)),
        )

    def _resolution_ns(self, a: int, b: int) -> int:
        return max(self.clocks[a].resolution_ns, self.clocks[b].resolution_ns) + 2

    def _refine(self) -> int:
        """Adds knots as needed, since NTP slews clocks. Returns how many delays are still negative."""
        sides = [self.sides(each) for each in self.edges]
        a, b = np.array([(each.a, each.b) for each in self.edges]).T
        counts = np.array([[len(each.time_s) for each in pair] for pair in sides])
        has_slope = all(each.rate_uncertainty < _UNKNOWN_RATE for each in self.clocks)
        negative_count, count = 0, 1
        for count in _KNOTS if has_slope else (1,):
            knots_ns = np.linspace(0, self.end_ns - self.start_ns, count).astype(np.int64)
            gaps_ns = np.array([self._centre(*pair, knots_ns / SECOND) for pair in sides])
            sigmas_ns = 1000 / np.sqrt(counts.min(axis=1))
            bends_ns = np.array(
                [Loops(len(self.clocks), a, b).correct(each, sigmas_ns).corrections for each in gaps_ns.T]
            )
            for clock, bends in zip(self.clocks, bends_ns.T, strict=True):
                clock.knots_ns, clock.bends_ns = self.start_ns + knots_ns, bends
            negative_count = sum(
                int((self.delays_ns(*each)[1] < -self._resolution_ns(*each[:2])).sum())
                for each in self._directions()
            )
            if (
                negative_count <= _MAX_NEGATIVE_SHARE * counts.sum()
                or 2 * count * _MIN_PER_KNOT > counts.min(axis=1).max()
            ):
                break
        if count > 2:
            interval = format_duration((self.end_ns - self.start_ns) / (count - 1))
            self.warnings.append(
                f"the clocks did not keep steady rates, so the fit bends every {interval}, and "
                "frequencies are means"
            )
        return negative_count

    @staticmethod
    def _centre(above: Points, below: Points, knots_s: Floats) -> Floats:
        if len(knots_s) > 1 and interleave(above.time_s, below.time_s):
            return margin.fit(above, below, knots_s)
        return np.full(len(knots_s), (above.offset_ns.min() + below.offset_ns.max()) / 2)

    def _limits(self) -> Floats | None:
        """How far each clock's mesh time can be ahead of each other's at the middle.

        No packet arrives before it leaves.
        """
        limits_ns = np.full((len(self.clocks),) * 2, np.inf)
        for source, target, packets in self._directions():
            departed_ns, delay_ns = self.delays_ns(source, target, packets)
            drift = DRIFT + self.clocks[source].rate_uncertainty + self.clocks[target].rate_uncertainty
            age_ns = np.abs(departed_ns - self.middle_ns) + np.abs(delay_ns)
            limits_ns[source, target] = (delay_ns + drift * age_ns).min() + self._resolution_ns(
                source, target
            )
        try:
            found: Floats = floyd_warshall(csgraph_from_dense(limits_ns, null_value=np.inf))
        except NegativeCycleError:
            self.warnings.append("the packets contradict each other near the middle, so there is no bound")
            return None
        return found

    def bound_ns(self, a: int, b: int) -> int | None:
        if self._limits_ns is None:
            return None
        return math.ceil(float(max(abs(self._limits_ns[a, b]), abs(self._limits_ns[b, a]))))

    def estimates(self) -> list[ClockEstimate]:
        found = []
        for index, clock in enumerate(self.clocks):
            start_ns, end_ns = map(clock.reading_at, (self.start_ns, self.end_ns))
            ppm = round(((self.end_ns - self.start_ns) / max(end_ns - start_ns, 1) - 1) * 1e6, 4)
            offset_ns = self.middle_ns - clock.reading_at(self.middle_ns)
            known_ppm = ppm if clock.rate_uncertainty < _KNOWN_WITHIN else None
            found.append(ClockEstimate(clock.name, offset_ns, known_ppm, self.bound_ns(0, index)))
        return found

    def delays(self) -> list[Delay]:
        found = []
        for source, target, packets in self._directions():
            departed_ns, delay_ns = self.delays_ns(source, target, packets)
            first_ns, last_ns = packets.departed_ns.min(), packets.departed_ns.max()
            missed = int(((first_ns < packets.missed_ns) & (packets.missed_ns < last_ns)).sum())
            sent = len(delay_ns) + missed
            path = self.clocks[source].name, self.clocks[target].name, "default"
            min_ns, p50_ns, p99_ns, max_ns = map(int, np.percentile(delay_ns, _RANKS, method="inverted_cdf"))
            bound_ns, counts = self.bound_ns(source, target), (sent, len(delay_ns), int(np.ptp(departed_ns)))
            found.append(Delay(*path, min_ns, p50_ns, p99_ns, max_ns, None, bound_ns, missed / sent, *counts))
        return found
