"""Finds the pairs of captures that share packets both ways, or says why some are left apart."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from huygens._units import some
from huygens.analysis.captures.fingerprints import Packets, ScannedCapture, fingerprint
from huygens.analysis.captures.matching import CapturePair, SharedPackets
from huygens.analysis.captures.multicast import Multicast
from huygens.analysis.files import InputError


def _connected(edges: Sequence[CapturePair], start: int) -> set[int]:
    placed = {start}
    while crossing := [each for each in edges if (each.a in placed) != (each.b in placed)]:
        placed |= {crossing[0].a, crossing[0].b}
    return placed


def _shared(packets: Sequence[Packets], edges: Sequence[CapturePair]) -> Iterator[SharedPackets]:
    """For each two captures that the edges do not connect."""
    groups = [_connected(edges, each) for each in range(len(packets))]
    for a, b in itertools.combinations(range(len(packets)), 2):
        if b not in groups[a]:
            yield SharedPackets(a, b, packets[a], packets[b])


def pair(
    names: list[str],
    seen: list[ScannedCapture],
    routes: dict[bytes, int],
    detail_bytes: int,
    warnings: list[str],
) -> tuple[list[CapturePair], bool]:
    """By replies; what they leave apart, through NAT and then by multicast. Also whether bounds are sure."""
    is_bounded = True
    packets = [fingerprint(each, detail_bytes) for each in seen]
    edges = list(filter(None, (each.by_replies() for each in _shared(packets, []))))
    if len(_connected(edges, 0)) < len(names):
        translated = [fingerprint(each, detail_bytes, through_nat=True) for each in seen]
        edges += list(
            filter(None, (each.by_replies(needs_margin=True) for each in _shared(translated, edges)))
        )
        multicast = Multicast(routes, seen)
        edges += list(multicast.pair(_shared(packets, edges)))
        if not all(seen[each].is_outgoing for each in multicast.owners.values()):
            warnings.append(multicast.assumption(names))
            is_bounded = not multicast.may_be_feeds
        _check_connected(names, edges, translated, packets)
    for each in edges:
        if np.array_equal(each.forward.departed_ns, each.forward.arrived_ns):
            raise InputError(
                f"{names[each.a]} and {names[each.b]} are the same capture. Take one on each host"
            )
    return edges, is_bounded


def _check_connected(names: list[str], edges: list[CapturePair], *kinds: list[Packets]) -> None:
    if len(placed := _connected(edges, 0)) == len(names):
        return
    inside = some(names[index] for index in placed)
    outside = some(name for index, name in enumerate(names) if index not in placed)
    shared = max(
        sum(
            sum(each.counts.values())
            for each in _shared(packets, edges)
            if (each.a in placed) != (each.b in placed)
        )
        for packets in kinds
    )
    if shared:
        raise InputError(
            f"the {shared:,} packets that {outside} shares with {inside} go in one direction only, or come "
            "from other hosts, so offset cannot be told from delay. "
            "Capture both directions of a conversation, and multicast with -i any"
        )
    raise InputError(
        f"{outside} shares no TCP, UDP or ping packet with {inside}. Capture on hosts that talk to each "
        "other, at the same time, with no proxy between them. Identical packets cannot be matched"
    )
