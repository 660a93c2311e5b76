"""Gives each switch of one network a column, by its tier, and a place in that column."""

import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from huygens.cli.fabric.cables import Cable

MAX_SWITCHES, MAX_CABLES = 250, 2500  # with more, the lines merge into one grey area
_EXCERPT_SWITCHES = 40


class Switch(NamedTuple):
    name: str
    tier: int
    rack: str | None


def drawable(cables: Sequence[Cable]) -> Sequence[Cable]:
    """All of them if they fit, or else those among the switches of the worst."""
    if len(cables) <= MAX_CABLES and len(_switches(cables)) <= MAX_SWITCHES:
        return cables
    chosen: set[str] = set()
    for cable in cables:
        if len(chosen) >= _EXCERPT_SWITCHES:
            break
        chosen.update(cable.forward.switches)
    return [each for each in cables if chosen.issuperset(each.forward.switches)][:MAX_CABLES]


def _switches(cables: Sequence[Cable]) -> dict[str, Switch]:
    ends = (
        zip(each.forward.switches, each.forward.tiers, each.forward.racks, strict=True) for each in cables
    )
    return {name: Switch(name, tier, rack) for both in ends for name, tier, rack in both}


def _natural(switch: Switch) -> str:
    """Puts r2 before r10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), f"{switch.rack or ''} {switch.name}")


def columns(cables: Sequence[Cable]) -> list[list[Switch]]:
    """From the lowest tier. Switches with the same neighbours are together, so that fewer lines cross."""
    neighbours, tiers = defaultdict(set), defaultdict(list)
    for tail, head in (each.forward.switches for each in cables):
        neighbours[tail].add(head)
        neighbours[head].add(tail)
    for switch in sorted(_switches(cables).values(), key=_natural):
        tiers[switch.tier].append(switch)
    leaves, *upper = (tiers[each] for each in sorted(tiers))
    first_leaf: dict[str, int] = {}  # of each switch above: the same throughout a pod
    for place, leaf in enumerate(leaves):
        for name in neighbours[leaf.name]:
            first_leaf.setdefault(name, place)
    leaves.sort(key=lambda leaf: min(first_leaf[name] for name in neighbours[leaf.name]))
    below = leaves
    for column in upper:
        places = {switch.name: place for place, switch in enumerate(below)}
        column.sort(key=lambda each: fmean([places[n] for n in neighbours[each.name] if n in places] or [0]))
        below = column
    return [leaves, *upper]
