"""One network's elements, and the flows that cross each. An element is anything that can be at fault."""

import ipaddress
from collections import defaultdict
from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_matrix

from huygens.core.arrays import Flags, Floats, Ints
from huygens.core.cluster.groups import RACK, ROUTER
from huygens.core.fabric.route_table import BEYOND, UNKNOWN, PathEnds, RouteTable
from huygens.core.fabric.switches import Hops, Switches, distinct_pairs
from huygens.core.protocol.wire import FLOWS


class Scope(IntEnum):
    """Of two elements that explain the same flows, the earlier is blamed."""

    FROM_HOST = 0
    TO_HOST = 1
    HOST_PAIR = 2
    LINK = 3
    SWITCH = 4
    RACK_PAIR = 5
    FROM_RACK = 6
    TO_RACK = 7
    NETWORK = 8


RACK_SCOPES = Scope.RACK_PAIR, Scope.FROM_RACK, Scope.TO_RACK
NETWORK = 0  # the element that stands for all flows, and fills the empty places of a flow's row


class Link(NamedTuple):
    """One direction."""

    tail: int  # switches
    head: int
    inbound: int  # the head's address on this link, or else the head


def _common_bits(one: str, other: str) -> int:
    """If they are near enough to be the two ends of one cable; else 0."""
    try:
        first, second = ipaddress.ip_address(one), ipaddress.ip_address(other)
    except ValueError:
        return 0
    bits = first.max_prefixlen - (int(first) ^ int(second)).bit_length()
    return bits if first.version == second.version and bits >= (30 if first.version == 4 else 64) else 0


class Topology:
    """Its flows count from 0. `flows` gives their numbers in the route table."""

    def __init__(
        self, table: RouteTable, paths: dict[PathEnds, int], rack_label: Callable[[str], str | None]
    ) -> None:
        """Takes a copy of the routes. It can be used once `stages` has been run through."""
        self.network = next(iter(paths)).network
        self.hosts = sorted({name for ends in paths for name in ends[:2]})
        self._addresses, self._numbers = table.addresses, table.numbers
        numbers = {name: number for number, name in enumerate(self.hosts)}
        slots = np.array(list(paths.values()))
        self.flows: Ints = (slots[:, None] * FLOWS + np.arange(FLOWS)).ravel()
        self.src, self.dst = (np.repeat([numbers[ends[side]] for ends in paths], FLOWS) for side in (0, 1))
        self.stages = self._build(table, table.hops[slots].reshape(len(self.flows), -1), rack_label)

    def _build(
        self, table: RouteTable, hops: Hops, rack_label: Callable[[str], str | None]
    ) -> Iterator[None]:
        """Yields after each pass over the flows, since a large fabric's take seconds in all."""
        yield
        hops = hops[:, : max((hops != BEYOND).any(axis=0).sum(), 2)]
        self.switches = Switches(hops, self.src, self.dst, len(self.hosts), table)
        yield
        self.lengths = (hops != BEYOND).sum(axis=1)
        self._fill_in_last_hops(hops)
        self.is_traced: Flags = (hops != UNKNOWN).all(axis=1)
        self._nodes = np.where(hops > UNKNOWN, self.switches.of[hops], UNKNOWN)
        self._find_racks(rack_label)
        yield
        yield from self._find_elements(hops)
        self.has_inner_hops = (self.is_traced & (self.lengths > 2)).reshape(-1, FLOWS).any(axis=1)  # by path
        self.untraced: Ints = (~self.is_traced).nonzero()[0]
        self.untraced_racks = [self.rack_of[ends[self.untraced]] for ends in (self.src, self.dst)]

    def _fill_in_last_hops(self, hops: Hops) -> None:
        """A switch beyond a black hole cannot answer, but the path's other flows show that it is the last."""
        last = hops[np.arange(len(hops)), self.lengths - 1]
        known_lengths = np.where(last > UNKNOWN, self.lengths, 0).reshape(-1, FLOWS).max(axis=1)
        rows = ((last == UNKNOWN) & (self.lengths == np.repeat(known_lengths, FLOWS))).nonzero()[0]
        places, switches = self.lengths[rows] - 1, self.switches
        gateways = switches.sole_first_hops[self.dst[rows]]
        tails = switches.of[hops[rows, np.maximum(places - 1, 0)]]
        hops[rows, places] = switches.entry(tails, gateways)

    def _find_racks(self, rack_label: Callable[[str], str | None]) -> None:
        self.leaves = self.switches.of[self.switches.first_hops]  # by host
        self.routers = {
            name: self.name_of(leaf)
            for name, leaf in zip(self.hosts, self.leaves.tolist(), strict=True)
            if leaf
        }
        racks = [
            rack_label(name) or (ROUTER + self.routers[name] if name in self.routers else "")
            for name in self.hosts
        ]
        self.racks = sorted({"", *racks})
        self.rack_of = np.searchsorted(self.racks, racks)  # by host; 0 if it is not known

    def _find_elements(self, hops: Hops) -> Iterator[None]:
        nodes, src_racks, dst_racks = self._nodes, self.rack_of[self.src], self.rack_of[self.dst]
        heads = np.where(self.switches.is_inbound[hops[:, 1:]], hops[:, 1:], nodes[:, 1:])
        is_link = (nodes[:, :-1] > UNKNOWN) & (nodes[:, 1:] > UNKNOWN) & (nodes[:, :-1] != nodes[:, 1:])
        crosses = (src_racks > 0) & (dst_racks > 0) & (src_racks != dst_racks)
        # Each is a key for every flow, or a column of them, and -1 where there is none.
        keys = {
            Scope.FROM_HOST: self.src,
            Scope.TO_HOST: self.dst,
            Scope.HOST_PAIR: np.arange(len(hops)) // FLOWS,
            Scope.LINK: np.where(is_link, nodes[:, :-1] << 32 | heads, -1),
            Scope.SWITCH: np.where(nodes > UNKNOWN, nodes, -1),
            Scope.RACK_PAIR: np.where(crosses & ~self.is_traced, src_racks << 32 | dst_racks, -1),
            Scope.FROM_RACK: np.where(crosses, src_racks, -1),
            Scope.TO_RACK: np.where(crosses, dst_racks, -1),
        }
        columns, found, scopes = [], [np.zeros(1, np.int64)], [Scope.NETWORK]
        for scope, each in keys.items():
            if each.ndim > 1:
                yield
            distinct, places = _numbered(each[each >= 0])
            column = np.full(each.shape, NETWORK, np.int32)
            column[each >= 0] = places + len(scopes)
            columns.append(column)
            found.append(distinct)
            scopes += [scope] * len(distinct)
        yield
        self.rows = np.column_stack(columns)  # each flow's elements
        self.keys, self.scopes = np.concatenate(found), np.array(scopes, np.int8)
        is_used = self.rows != NETWORK
        starts = np.concatenate(([0], is_used.sum(axis=1).cumsum()))
        entries = np.ones(starts[-1], np.float32), self.rows[is_used], starts
        yield
        self.incidence = csc_matrix(entries, (len(scopes), len(hops))).tocsr()

    def flows_of(self, element: int) -> Ints:
        starts = self.incidence.indptr
        flows: Ints = self.incidence.indices[starts[element] : starts[element + 1]]
        return flows

    def totals(self, values: Floats) -> Floats:
        """By element, from a value for each flow."""
        totals: Floats = (self.incidence @ values.astype(np.float32)).astype(np.float64)
        return totals

    def scope(self, element: int) -> Scope:
        return Scope(self.scopes[element])

    def link(self, element: int) -> Link:
        tail, inbound = divmod(self.keys.item(element), 1 << 32)
        return Link(tail, self.switches.of.item(inbound), inbound)

    @cached_property
    def _aliases(self) -> dict[int, list[str]]:
        """Each switch's addresses, with its name first: that is a gateway's, if it has one."""
        aliases = defaultdict(list)
        is_inner = (~self.switches.is_gateway).tolist()
        for number in sorted(range(len(is_inner)), key=lambda each: (is_inner[each], self._addresses[each])):
            aliases[self.switches.of.item(number)].append(self._addresses[number])
        return aliases

    def name_of(self, switch: int) -> str:
        return self._aliases[switch][0]

    def switch_at(self, address: str) -> int:
        number = self._numbers.get(address, UNKNOWN)
        return self.switches.of.item(number) if number < len(self.switches.of) else UNKNOWN

    def may_enter_by(self, link: Link, address: str) -> bool:
        """Parallel links differ only in their addresses."""
        number, is_inbound = self._numbers[address], self.switches.is_inbound
        return number == link.inbound or not (is_inbound[number] and is_inbound[link.inbound])

    def is_crossed(self, switch: int) -> bool:
        return switch > UNKNOWN and bool((self._nodes == switch).any())

    def hop(self, link: Link) -> tuple[str, str]:
        """The addresses on the cable itself, as far as they are known."""

        def facing(switch: int, other: str) -> str:
            # The two ends of a cable differ only in their last characters.
            near = [
                each for each in self._aliases[switch] if each[:-4] in other and _common_bits(each, other)
            ]
            return max(near, key=lambda each: _common_bits(each, other), default=self.name_of(switch))

        if self.switches.is_inbound[link.inbound]:
            return facing(link.tail, self._addresses[link.inbound]), self._addresses[link.inbound]
        return self.name_of(link.tail), facing(link.head, self.name_of(link.tail))

    @cached_property
    def tiers(self) -> Ints:
        """By switch."""
        places = np.arange(self._nodes.shape[1])
        from_ends = np.where(
            self.is_traced[:, None], np.minimum(places, self.lengths[:, None] - 1 - places), places
        )
        tiers = np.full(len(self.switches.of), len(places))
        np.minimum.at(tiers, self._nodes[self._nodes > UNKNOWN], from_ends[self._nodes > UNKNOWN] + 1)
        return tiers

    @cached_property
    def rack_labels(self) -> dict[int, str]:
        """By leaf, if all of its hosts have the same one."""
        leaves, racks = distinct_pairs(self.leaves, self.rack_of)
        is_sole = np.bincount(leaves)[leaves] == 1
        names = zip(leaves[is_sole].tolist(), (self.racks[each] for each in racks[is_sole]), strict=True)
        return {leaf: name.removeprefix(RACK) for leaf, name in names if leaf and name.startswith(RACK)}

    def sole_source(self, switch: int) -> int:
        """The one leaf from which an inner switch is seen, or else UNKNOWN.

        A switch that answers from the interface toward the sender has another address for every leaf."""
        leaves = np.unique(self.leaves[self.src[(self._nodes == switch).any(axis=1)]])
        return int(leaves[0]) if len(leaves) == 1 and not self.switches.is_leaf[switch] else UNKNOWN


def _numbered(keys: Ints) -> tuple[Ints, Ints]:
    """As `np.unique` with the inverse, but keys that are small need no sorting."""
    if len(keys) and keys.max() < 1 << 22:
        is_present = np.bincount(keys) > 0
        return is_present.nonzero()[0], (is_present.cumsum() - 1)[keys]
    distinct = np.unique(keys)
    return distinct, distinct.searchsorted(keys)
