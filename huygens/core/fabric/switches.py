"""Finds which of the traced addresses belong to one switch.

A switch answers from the interface that a packet came in by, from the one that leads back to the sender, or
from a loopback address. Three rules merge addresses, and none needs to know which of those it does:

- The last hop toward a host is that host's own first hop.
- An inbound interface has one switch before it. So the addresses that come before one address are merged,
  unless that would join hops of one route, or most of the choices that some switch has.
- Two inbound interfaces of one /31 or /30 are the ends of a cable, if one comes after the other's switch.
"""

from itertools import combinations
from string import hexdigits

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from huygens.core.arrays import Flags, Ints
from huygens.core.fabric.route_table import UNKNOWN, RouteTable
from huygens.core.fabric.tuning import FABRIC

Hops = NDArray[np.int32]


def distinct_pairs(one: Ints | Hops, other: Ints | Hops, min_count: int = 1) -> tuple[Ints, Ints]:
    keys, counts = np.unique(one.astype(np.int64) << 32 | other, return_counts=True)
    keys = keys[counts >= min_count]
    return keys >> 32, keys & 0xFFFFFFFF


def _components(one: Ints, other: Ints, size: int) -> Ints:
    """For each node, the lowest one that it is joined to."""
    _, labels = connected_components(
        coo_matrix((np.ones(len(one)), (one, other)), (size, size)), directed=False
    )
    lowest: Ints = np.unique(labels, return_index=True)[1][labels]
    return lowest


def _repeats(hops: Hops, switches: Ints) -> Ints:
    """By switch: how often a route would cross it again."""
    columns = np.append(switches, UNKNOWN).astype(np.int32)[hops.T]
    repeats = [one[(one == other) & (one > UNKNOWN)] for one, other in combinations(columns, 2)]
    return np.bincount(np.concatenate(repeats), minlength=len(switches))


def _cable_ends(table: RouteTable) -> Ints:
    """In a block of /31s, the two middle addresses of a /30 belong to different cables."""
    pairs = []
    for ends in table.cable_ends:
        lower = min((table.addresses[each] for each in ends), key=lambda each: (len(each), each))
        block = lower.rstrip(hexdigits)
        pairs.append((ends, block, lower[-1] in "13579bdf"))
    split = {block for _, block, is_slash_30 in pairs if not is_slash_30}
    kept = [ends for ends, block, is_slash_30 in pairs if not (is_slash_30 and block in split)]
    return np.array(kept, np.int64).reshape(-1, 2)


class Switches:
    """A switch goes by the number of one of its addresses."""

    def __init__(self, hops: Hops, src: Ints, dst: Ints, hosts: int, table: RouteTable) -> None:
        """Takes a row of hops for each flow, and the numbers of the hosts at its ends."""
        addresses, is_known = len(table.addresses), hops[:, 0] > UNKNOWN
        senders, gateways = distinct_pairs(src[is_known], hops[is_known, 0])
        self.is_gateway: Flags = np.bincount(gateways, minlength=addresses) > 0
        self.first_hops = np.zeros(hosts, np.int64)  # by host: one of them, if it has several
        self.first_hops[senders[::-1]] = gateways[::-1]
        self.sole_first_hops = self.first_hops * (np.bincount(senders, minlength=hosts) == 1)
        last = hops[np.arange(len(hops)), (hops >= UNKNOWN).sum(axis=1) - 1]
        is_known = (last > UNKNOWN) & (self.sole_first_hops[dst] > UNKNOWN)
        same = distinct_pairs(last[is_known], self.sole_first_hops[dst[is_known]], FABRIC.min_alias_flows)
        self.of = _components(*same, addresses)  # by address
        self.is_leaf: Flags = np.isin(self.of, self.of[gateways])
        is_known = (hops[:, :-1] > UNKNOWN) & (hops[:, 1:] > UNKNOWN)
        before, after = hops[:, :-1][is_known], hops[:, 1:][is_known]
        steps = distinct_pairs(before, after)
        self._merge_predecessors(hops, steps, distinct_pairs(before, after, FABRIC.min_alias_flows))
        # An address that has one switch before it stands for one link, even among parallel ones.
        left, entered = distinct_pairs(self.of[steps[0]], steps[1])
        self.is_inbound: Flags = np.bincount(entered, minlength=addresses) == 1
        self._predecessors = np.zeros(addresses, np.int64)
        self._predecessors[entered] = left * self.is_inbound[entered]
        self._merge_cable_ends(_cable_ends(table), self._predecessors)

    def entry(self, tails: Ints, addresses: Ints) -> Ints:
        """The addresses that those switches would answer from after these; UNKNOWN among parallel links."""
        entries = self.is_inbound.nonzero()[0]
        keys = self.of[self._predecessors[entries]] << 32 | self.of[entries]
        order, wanted = keys.argsort(), tails << 32 | self.of[addresses]
        first, end = keys[order].searchsorted(wanted), keys[order].searchsorted(wanted, "right")
        found = np.append(entries[order], UNKNOWN)[first]
        return np.select([first == end, first + 1 == end], [addresses, found], UNKNOWN)

    def _merge_cable_ends(self, ends: Ints, predecessors: Ints) -> None:
        one, other = np.concatenate((ends, ends[:, ::-1])).T
        is_cable = (predecessors[one] == self.of[other]) & (predecessors[other] > UNKNOWN)
        is_cable &= ~self.is_leaf[one] & ~self.is_leaf[predecessors[other]]
        self.of = _components(self.of[one[is_cable]], predecessors[other[is_cable]], len(self.of))[self.of]

    def _merge_predecessors(
        self, hops: Hops, steps: tuple[Ints, Ints], usual_steps: tuple[Ints, Ints]
    ) -> None:
        """Leaves may answer from any uplink while the tiers above them answer from the inbound one."""
        size, (before, after), is_left = len(self.of), usual_steps, ~self.is_leaf
        is_upward = ~self.is_leaf[steps[1]]  # a spine's many leaves are no alternative to its few cores
        choosers, choices = distinct_pairs(self.of[steps[0][is_upward]], steps[1][is_upward])
        most = np.maximum(np.bincount(choosers) * FABRIC.max_sibling_share, 1)
        for counts_as_inbound in (np.ones(size, bool), ~self.is_leaf):
            is_used = is_left[before] & counts_as_inbound[after]
            merged = _components(before[is_used], after[is_used] + size, 2 * size)[:size]
            if np.array_equal(merged, np.arange(size)):
                return
            keys, counts = np.unique(choosers << 32 | merged[choices], return_counts=True)
            is_wrong = np.isin(merged, keys[counts > most[keys >> 32]] & 0xFFFFFFFF)
            is_wrong |= _repeats(hops, merged)[merged] > FABRIC.min_alias_flows
            self.of = np.where(is_left & ~is_wrong, merged, self.of)
            is_left &= is_wrong
