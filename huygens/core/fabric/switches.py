"""Finds which of the traced addresses belong to one switch.

A switch answers from the interface that a packet came in by, from the one that leads back to the sender, or
from a loopback address. Three rules merge addresses, and none needs to know which of those it does:

- The last hop toward a host is that host's own first hop.
- An inbound interface has one switch before it. So the addresses that come before one address are merged,
  unless that would join hops of one route, or most of the choices that some switch has.
- Two inbound interfaces of one /31 or /30 are the ends of a cable, if one comes after the other's switch.
"""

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
        predecessors = np.zeros(addresses, np.int64)
        predecessors[entered] = left * self.is_inbound[entered]
        self._merge_cable_ends(np.array(table.cable_ends, np.int64).reshape(-1, 2), predecessors)

    def _merge_cable_ends(self, ends: Ints, predecessors: Ints) -> None:
        one, other = np.concatenate((ends, ends[:, ::-1])).T
        is_cable = (predecessors[one] == self.of[other]) & (predecessors[other] > UNKNOWN)
        is_cable &= ~self.is_leaf[one] & ~self.is_leaf[predecessors[other]]
        self.of = _components(self.of[one[is_cable]], predecessors[other[is_cable]], len(self.of))[self.of]

    def _merge_predecessors(
        self, hops: Hops, steps: tuple[Ints, Ints], usual_steps: tuple[Ints, Ints]
    ) -> None:
        size, (before, after) = len(self.of), usual_steps
        is_inner = ~self.is_leaf[before]
        merged = _components(before[is_inner], after[is_inner] + size, 2 * size)[:size]
        if np.array_equal(merged, np.arange(size)):
            return
        choosers, choices = distinct_pairs(self.of[steps[0]], steps[1])
        keys, counts = np.unique(choosers << 32 | merged[choices], return_counts=True)
        is_most = counts > np.maximum(np.bincount(choosers)[keys >> 32] * FABRIC.max_sibling_share, 1)
        rows = np.sort(np.where(hops > UNKNOWN, merged[hops], UNKNOWN), axis=1)
        repeats = np.bincount(rows[:, 1:][rows[:, 1:] == rows[:, :-1]], minlength=size)
        is_wrong = np.isin(merged, keys[is_most] & 0xFFFFFFFF) | (repeats[merged] > FABRIC.min_alias_flows)
        self.of = np.where(is_wrong | self.is_leaf, self.of, merged)
