"""Pairs the two directions of each link between switches."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from huygens import FabricLink
from huygens._units import MS

_NOTABLE_LOSS = 0.005
_NOTABLE_QUEUE_NS = MS // 2  # ranks with that loss in the daemon's order


def is_bad(link: FabricLink) -> bool:
    return (
        bool(link.incident) or (link.loss or 0) >= _NOTABLE_LOSS or (link.queue_ns or 0) >= _NOTABLE_QUEUE_NS
    )


@dataclass(frozen=True)
class Cable:
    forward: FabricLink  # the worse direction, or else the one away from the hosts
    back: FabricLink | None  # None if it is not known

    @property
    def directions(self) -> list[FabricLink]:
        return [self.forward, self.back] if self.back else [self.forward]

    @property
    def incident(self) -> str | None:
        return next((each.incident for each in self.directions if each.incident), None)

    @property
    def is_bad(self) -> bool:
        return any(map(is_bad, self.directions))


def _pairs(links: Sequence[FabricLink], places: list[int]) -> Iterator[list[int]]:
    """Takes the places of the links between two switches. Among parallel ones, only addresses tell a pair."""
    unpaired: list[int] = []
    for place in places:
        reverse = next((each for each in unpaired if links[each].hop == links[place].hop[::-1]), None)
        if reverse is None:
            unpaired.append(place)
        else:
            unpaired.remove(reverse)
            yield [reverse, place]
    if len(unpaired) == 2 and links[unpaired[0]].switches != links[unpaired[1]].switches:
        yield unpaired
    else:
        yield from ([each] for each in unpaired)


def _cable(first: FabricLink, second: FabricLink | None = None) -> Cable:
    is_clean = not (first.incident or first.loss or first.queue_ns)
    return (
        Cable(second, first) if second and is_clean and second.tiers < first.tiers else Cable(first, second)
    )


def cables_of(links: Sequence[FabricLink]) -> list[Cable]:
    """Takes the links worst first, and keeps that order."""
    by_ends = defaultdict(list)
    for place, link in enumerate(links):
        by_ends[link.network, frozenset(link.switches)].append(place)
    pairs = sorted(pair for places in by_ends.values() for pair in _pairs(links, places))
    return [_cable(*(links[place] for place in pair)) for pair in pairs]
