"""Who probes whom: hash rings within each site, and enough far neighbours to join the sites."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from huygens.core.arrays import Floats, Ints
from huygens.core.cluster.tuning import CLUSTER
from huygens.core.estimator.stages import RINGS
from huygens.core.lookup import places_of

MIX = np.uint64(0x9E3779B97F4A7C15)


def ring_neighbours(ids: ArrayLike, rings: int = RINGS, first: int = 0) -> Ints:
    """Each host's neighbours, as indexes: those beside it on hash rings, so a join moves few edges."""
    places = np.array(ids, np.uint64)
    count, columns = len(places), []
    if count <= 2 * (rings - first) + 1:
        others = np.arange(count - 1)
        return np.add(others, others >= np.arange(count)[:, None], dtype=np.int64)
    for ring in range(rings):
        # One round of a multiply-and-shift hash reshuffles the hosts for the next ring.
        places = (places ^ (places >> np.uint64(31))) * MIX
        order = places.argsort()
        for side in (1, -1) if ring >= first else ():
            column = np.empty(count, np.int64)
            column[order] = np.roll(order, side)
            columns.append(column)
    return np.column_stack(columns)


def site_neighbours(ids: ArrayLike, sites: Ints, by_address: Ints, rings: int = RINGS) -> Ints:
    """As `ring_neighbours`, but all the rings except the first stay within a site. -1 is no neighbour.

    A site is known only by the short edges that have been probed, so it may be in parts. Two more
    kinds of edge find the rest of it: to the next host in order of address, and from a small site to each
    larger one. Those also keep a small site one hop from every other.
    """
    places = np.array(ids, np.uint64)
    everywhere = ring_neighbours(places, rings)
    labels, sizes = np.unique(sites, return_counts=True)
    if len(labels) < 2 or len(places) <= 2 * rings + 1 or rings < 2:
        return everywhere
    rows = np.full((len(places), 2 * rings + 1 + CLUSTER.max_sites_tried), -1)
    rows[:, : 2 * rings] = everywhere
    by_site = np.lexsort((places, sites))
    groups = sorted(np.split(by_site, sizes.cumsum()[:-1]), key=lambda each: (-len(each), places[each[0]]))
    visited = [0] * CLUSTER.max_sites_tried  # no host is given more than one such edge
    for rank, members in enumerate(groups):
        near = members[ring_neighbours(places[members], rings, first=1)]
        rows[members, 2 * rings - near.shape[1] : 2 * rings] = near
        if near.shape[1] < 2 * rings - 2:
            for place, larger in enumerate(groups[: min(rank, CLUSTER.max_sites_tried)]):
                hosts = larger[visited[place] : visited[place] + len(members)]
                rows[members[: len(hosts)], 2 * rings + 1 + place] = hosts
                visited[place] += len(hosts)
    before, after = by_address[:-1], by_address[1:]
    rows[before, 2 * rings] = np.where(sites[before] != sites[after], after, -1)
    return rows


class Sites:
    """Hosts that short edges have ever joined. A queue or an outage does not part them again."""

    def __init__(self) -> None:
        self.changes = self._unused = 0
        self._ids: Ints = np.zeros(0, np.int64)
        self._labels: Ints = np.zeros(0, np.int64)
        self._forgotten: list[int] = []

    def _places(self, ids: Ints) -> Ints:
        if self._forgotten:
            is_kept, self._forgotten = places_of(self._ids, np.unique(self._forgotten)) < 0, []
            self._ids, self._labels = self._ids[is_kept], self._labels[is_kept]
        return places_of(ids, self._ids)

    def labels(self, ids: Ints) -> Ints:
        """A host that has yet to be measured is presumed to be in the largest site."""
        places = self._places(ids)
        known, sizes = np.unique(self._labels[places[places >= 0]], return_counts=True)
        labels: Ints = np.append(self._labels, known[sizes.argmax()] if len(known) else 0)[places]
        return labels

    def forget(self, host_id: int) -> None:
        if len(self._ids):
            self._forgotten.append(host_id)

    def learn(self, ids: Ints, a: Ints, b: Ints, floors_ns: Floats) -> None:
        """Takes hosts, and the two ends and the least delay of each edge between them."""
        places = self._places(ids)
        new = np.flatnonzero(places < 0)
        had_several = len(self._labels) > 0 and bool(np.ptp(self._labels))
        places[new] = len(self._ids) + np.arange(len(new))
        self._ids = np.append(self._ids, ids[new])
        self._labels = np.append(self._labels, self._unused + np.arange(len(new)))
        self._unused += len(new)
        labels = self._labels[places]
        joining = np.flatnonzero((floors_ns < CLUSTER.site_ns) & (labels[a] != labels[b]))
        if len(joining):
            known, numbers = np.unique(self._labels, return_inverse=True)
            ends = numbers[places[a[joining]]], numbers[places[b[joining]]]
            joins = coo_array((np.ones(len(joining)), ends), shape=(len(known), len(known)))
            sites = connected_components(joins, directed=False)[1]
            self._labels = known[np.unique(sites, return_index=True)[1]][sites[numbers]]
        if len(joining) or len(new):
            self.changes += had_several or bool(np.ptp(self._labels))
