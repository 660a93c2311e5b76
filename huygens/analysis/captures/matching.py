"""Finds the packets that two captures share, and which of the two sent each."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from huygens._units import SECOND
from huygens.analysis.captures.fingerprints import Packets
from huygens.analysis.captures.svm import Points, fit_margin
from huygens.core.arrays import Floats, Ints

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


def _one_way(sender: Packets, receiver: Packets, own: Ints, theirs: Ints, routes: list[int]) -> OneWayPackets:
    taken, missed = np.isin(sender.routes[own], routes), np.isin(sender.routes, routes) & sender.is_unmerged
    missed[own] = False
    return OneWayPackets(
        sender.first_ns[own[taken]], receiver.last_ns[theirs[taken]], sender.first_ns[missed]
    )


def match(a: int, b: int, one: Packets, other: Packets) -> CapturePair | int:
    """Returns the number of shared packets if they do not go both ways.

    A capture does not say which addresses are its own. But only one of the two answers leaves a margin.
    """
    _, ours, theirs = np.intersect1d(one.hashes, other.hashes, assume_unique=True, return_indices=True)
    routes = one.routes[ours]
    counts = dict(zip(*(each.tolist() for each in np.unique(routes, return_counts=True)), strict=True))
    both_ways = sorted(
        (each for each in counts if each % 2 and each ^ 1 in counts),
        key=lambda each: -counts[each] - counts[each ^ 1],
    )
    outward = []
    for route in both_ways[:_MAX_ROUTES]:
        there, back = (
            (one.first_ns[ours[routes == each]], other.first_ns[theirs[routes == each]])
            for each in (route, route ^ 1)
        )
        is_outward = rough_line(there, back, 0.25).floor_ns > rough_line(back, there, 0.25).floor_ns
        if interleave(there[0], back[0]) or len(both_ways) == 1:
            outward.append(route if is_outward else route ^ 1)
    if not outward:
        return len(ours)
    inward = [each ^ 1 for each in outward]
    return CapturePair(
        a, b, _one_way(one, other, ours, theirs, outward), _one_way(other, one, theirs, ours, inward)
    )
