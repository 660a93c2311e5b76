"""Finds the packets that two captures share, and which of the two sent each."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from huygens._units import SECOND
from huygens.analysis.captures.fingerprints import Packets
from huygens.analysis.captures.svm import Points, fit_margin
from huygens.core.arrays import Flags, Floats, Ints

_SAMPLES = 2000
_MAX_ROUTES = 64  # pairs of addresses between two hosts, the busiest first
_SLACK_PPB = 1e7  # a slope as steep as this costs as much as it gains over the whole span


class OneWayPackets(NamedTuple):
    """Packets in one direction, each end by its own clock."""

    departed_ns: Ints
    arrived_ns: Ints
    missed_ns: Ints  # departure times of the lost packets


@dataclass
class CapturePair:
    a: int
    b: int
    forward: OneWayPackets
    back: OneWayPackets

    @property
    def directions(self) -> list[tuple[int, int, OneWayPackets]]:
        """The sender, the receiver and the packets, for each direction."""
        return [(self.a, self.b, self.forward), (self.b, self.a, self.back)]


class OffsetLine(NamedTuple):
    """How far b's clock is ahead when a's shows `at_ns`, and its gain.

    The times are integers, since the offset may be years.
    """

    at_ns: int
    ahead_ns: int
    rate: float
    floor_ns: float


def rough_line(above: tuple[Ints, Ints], below: tuple[Ints, Ints], share: float) -> OffsetLine:
    """Each side is a's stamps and b's. Packets from a are above the offset, by their delay."""
    at_ns, ahead_ns = int(above[0][0]), int(above[1][0] - above[0][0])
    sides = []
    for a_ns, b_ns in (above, below):
        some = a_ns.argsort()[:: -(-len(a_ns) // _SAMPLES)]
        offsets_ns = (b_ns[some] - a_ns[some] - ahead_ns).astype(np.float64)
        sides.append(Points((a_ns[some] - at_ns) / SECOND, offsets_ns))
    span_s = max(float(np.ptp(np.concatenate([each.time_s for each in sides]))), 1e-6)
    stiffness = span_s / _SLACK_PPB if interleave(above[0], below[0]) else 1e9
    found = fit_margin(sides[0], sides[1], stiffness, share)
    # Quantiles, which a false match cannot drag as it does the mean of the support.
    top_ns, bottom_ns = (
        float(np.quantile(each.offset_ns - found.slope_ppb * (each.time_s - found.time_s), part))
        for each, part in zip(sides, (share, 1 - share), strict=True)
    )
    centre_ns, floor_ns = (top_ns + bottom_ns) / 2, (top_ns - bottom_ns) / 2
    return OffsetLine(
        at_ns + round(found.time_s * SECOND), ahead_ns + round(centre_ns), found.slope_ppb / SECOND, floor_ns
    )


def interleave(one: Ints | Floats, other: Ints | Floats) -> bool:
    """If not, a line of any slope may pass between the two directions."""
    return bool(one.min() < other.max() and other.min() < one.max())


class SharedPackets:
    """The packets that two captures both have. Routes are as the first capture shows them."""

    def __init__(self, a: int, b: int, one: Packets, other: Packets) -> None:
        self.a, self.b, self._one, self._other = a, b, one, other
        _, self._ours, self._theirs = np.intersect1d(
            one.hashes, other.hashes, assume_unique=True, return_indices=True
        )
        self._routes = one.routes[self._ours]
        self.counts: dict[int, int] = dict(
            zip(*(each.tolist() for each in np.unique(self._routes, return_counts=True)), strict=True)
        )

    def times_ns(self, routes: list[int]) -> tuple[Ints, Ints]:
        chosen = np.isin(self._routes, routes)
        return self._one.first_ns[self._ours[chosen]], self._other.first_ns[self._theirs[chosen]]

    def pair(self, outward: list[int], inward: list[int]) -> CapturePair:
        forward = _one_way(self._one, self._other, self._ours, self._theirs, np.isin(self._routes, outward))
        back = _one_way(self._other, self._one, self._theirs, self._ours, np.isin(self._routes, inward))
        return CapturePair(self.a, self.b, forward, back)

    def by_replies(self, *, needs_margin: bool = False) -> CapturePair | None:
        """Uses the routes that have a reverse.

        A capture does not say which addresses are its own. But only one of the two answers leaves a margin.
        """
        counts, outward = self.counts, []
        both_ways = [each for each in counts if each % 2 and each ^ 1 in counts]
        both_ways.sort(key=lambda each: -counts[each] - counts[each ^ 1])
        for route in both_ways[:_MAX_ROUTES]:
            there, back = self.times_ns([route]), self.times_ns([route ^ 1])
            if rough_line(there, back, 0.25).floor_ns <= rough_line(back, there, 0.25).floor_ns:
                route, there, back = route ^ 1, back, there
            is_clear = not needs_margin or rough_line(there, back, 0.02).floor_ns > 0
            if is_clear and (interleave(there[0], back[0]) or len(both_ways) == 1):
                outward.append(route)
        return self.pair(outward, [each ^ 1 for each in outward]) if outward else None


def _one_way(sender: Packets, receiver: Packets, own: Ints, theirs: Ints, taken: Flags) -> OneWayPackets:
    if np.array_equal(sender.flows[own[taken]], receiver.flows[theirs[taken]]):
        missed = np.isin(sender.routes, np.unique(sender.routes[own[taken]]))
    else:  # behind a NAT, other hosts share the address
        missed = np.isin(sender.flows, np.unique(sender.flows[own[taken]]))
    missed &= sender.is_unmerged
    missed[own] = False
    return OneWayPackets(
        sender.first_ns[own[taken]], receiver.last_ns[theirs[taken]], sender.first_ns[missed]
    )
