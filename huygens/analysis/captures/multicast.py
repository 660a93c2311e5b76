"""Pairs captures by multicast, which has no reverse route to tell who sent it.

A third host's packets reach both captures, and bound nothing. Of all senders, the two captures' own leave the
widest margin, since no path through another host is shorter than the direct one.
"""

import ipaddress
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from huygens.analysis.captures.fingerprints import ScannedCapture
from huygens.analysis.captures.headers import is_group
from huygens.analysis.captures.matching import CapturePair, SharedPackets, interleave, rough_line

_MAX_SENDERS = 16  # the busiest, of those that two captures share


class Multicast:
    def __init__(self, routes: dict[bytes, int], seen: Sequence[ScannedCapture]) -> None:
        self._ends = {
            number: (both[: len(both) // 2], both[len(both) // 2 :]) for both, number in routes.items()
        }
        self._possible = list(map(self._possible_addresses, seen))
        self.owners: dict[bytes, int] = {}
        self.may_be_feeds = False  # two senders have no group in common, so both captures may only listen

    def _possible_addresses(self, seen: ScannedCapture) -> set[bytes]:
        """Those that may be the capturing host's. It takes part in all the unicast that it sees."""
        if seen.is_outgoing:
            return {self._ends[route][0] for route, is_own in seen.is_outgoing.items() if is_own}
        ends = [self._ends[each] for each in np.unique(seen.routes).tolist()]
        unicast = {address for each in ends if not is_group(each[1]) for address in each}
        return unicast or {source for source, _ in ends}

    def _routes(self, shared: SharedPackets, source: bytes, target: bytes) -> list[int]:
        ends = ((each, *self._ends[each]) for each in shared.counts)
        return [each for each, start, end in ends if start == source and (end == target or is_group(end))]

    def _candidates(self, shared: SharedPackets) -> Iterator[tuple[float, bytes, bytes]]:
        counts = Counter[bytes]()
        for route, count in shared.counts.items():
            counts[self._ends[route][0]] += count
        for one, other in itertools.permutations(dict(counts.most_common(_MAX_SENDERS)), 2):
            outward, inward = self._routes(shared, one, other), self._routes(shared, other, one)
            if outward and inward and one in self._possible[shared.a] and other in self._possible[shared.b]:
                there, back = shared.times_ns(outward), shared.times_ns(inward)
                is_sound = interleave(there[0], back[0]) or len(counts) == 2
                if is_sound and (floor_ns := rough_line(there, back, 0.02).floor_ns) > 0:
                    yield floor_ns, one, other

    def pair(self, unpaired: Iterable[SharedPackets]) -> Iterator[CapturePair]:
        """Widest margin first. Each capture gets one address, and each address one capture."""
        candidates = [(each, shared) for shared in unpaired for each in self._candidates(shared)]
        for (_, one, other), shared in sorted(candidates, key=lambda each: -each[0][0]):
            claims = {one: shared.a, other: shared.b}
            if all(
                (address == known) == (capture == owner)
                for address, capture in claims.items()
                for known, owner in self.owners.items()
            ):
                self.owners |= claims
                routes = self._routes(shared, one, other), self._routes(shared, other, one)
                there, back = ({self._ends[each][1] for each in side} for side in routes)
                self.may_be_feeds |= there.isdisjoint(back) and other not in there and one not in back
                yield shared.pair(*routes)

    def assumption(self, names: Sequence[str]) -> str:
        owners = ", ".join(
            f"{names[each]} is {ipaddress.ip_address(address)}" for address, each in self.owners.items()
        )
        return (
            f"aligned by multicast, taking it that {owners}. If not, the result is wrong: capture with -i any"
        )
