"""Lays reports out as arrays: the hosts' lines, and how far each edge finds two of them apart."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from huygens._units import SECOND
from huygens.core.arrays import Flags, Floats, Ints
from huygens.core.lookup import places_of
from huygens.core.protocol.messages import MAX_RATE, MAX_VALUE
from huygens.core.protocol.rows import EDGE
from huygens.core.solver.adjacency import Adjacency
from huygens.core.solver.tuning import SOLVER

_LIMITS = {
    "offset_ns": MAX_VALUE,
    "slope_ppb": MAX_RATE * SECOND,
    **dict.fromkeys(("sigma_ns", "slope_sigma_ppb", "out_ns", "in_ns"), SOLVER.max_edge_figure),
    **dict.fromkeys(("out_age_s", "in_age_s"), SOLVER.max_edge_age_s),
}


@dataclass
class Graph:
    """Edge k was measured by host a[k], at the instant of its report, toward host b[k]."""

    raw_ns: Ints
    a: Ints
    b: Ints
    edges: dict[str, NDArray[Any]]  # by the names of EDGE, in 64 bits

    @classmethod
    def of(cls, ids: Ints, epochs: Ints, raw_ns: Ints, blobs: list[bytes]) -> "Graph":
        """Each host has one blob of edges."""
        counts, remainders = np.divmod(np.fromiter(map(len, blobs), np.int64, len(blobs)), EDGE.itemsize)
        for index in np.flatnonzero(remainders).tolist():
            blobs[index], counts[index] = b"", 0
        rows = np.frombuffer(b"".join(blobs), EDGE)
        edges = {name: rows[name].astype(rows[name].dtype.kind + "8") for name in EDGE.names or ()}
        a, b = np.repeat(np.arange(len(ids)), counts), places_of(edges.pop("peer"), ids.copy())
        valid = (b >= 0) & (epochs.copy()[b] == edges.pop("epoch")) & (a != b)
        for name, limit in _LIMITS.items():
            valid &= (edges[name] > -limit) & (edges[name] < limit)
        return cls(raw_ns.copy(), a, b, edges)._only(valid)

    def _only(self, chosen: Flags) -> "Graph":
        if chosen.all():
            return self
        edges = {name: column[chosen] for name, column in self.edges.items()}
        return Graph(self.raw_ns, self.a[chosen], self.b[chosen], edges)

    @property
    def size(self) -> int:
        return len(self.raw_ns)

    def column(self, field: str) -> Floats:
        return self.edges[field]

    @cached_property
    def floors_ns(self) -> Floats:
        return np.maximum(self.column("out_ns") + self.column("in_ns"), 0) / 2

    @cached_property
    def is_long(self) -> Flags:
        """Whether each edge is many times longer than the shortest that one of its ends has."""
        floors_ns, shortest_ns = self.floors_ns, np.full(self.size, np.inf)
        if floors_ns.max(initial=0) > SOLVER.long_edge_extra_ns:
            for ends in (self.a, self.b):
                np.minimum.at(shortest_ns, ends, floors_ns)
        nearest_ns = np.minimum(shortest_ns[self.a], shortest_ns[self.b])
        limits_ns = SOLVER.long_edge_ratio * nearest_ns + SOLVER.long_edge_extra_ns
        is_long: Flags = floors_ns > limits_ns
        return is_long

    @cached_property
    def clusters(self) -> Ints:
        """Labels the groups of a connected graph that only long edges join."""
        return self.components(~self.is_long) if self.is_long.any() else np.zeros(self.size, np.int64)

    def components(self, edges: Flags | slice = slice(None)) -> Ints:
        a, b = self.a[edges], self.b[edges]
        links = Adjacency(self.size, a, b).matrix(np.ones(len(a)))
        labels: Ints = connected_components(links, directed=False)[1]
        return labels

    def restricted(self, hosts: Flags) -> "Graph":
        renumbered, inside = hosts.cumsum() - 1, self._only(hosts[self.a] & hosts[self.b])
        return Graph(self.raw_ns[hosts], renumbered[inside.a], renumbered[inside.b], inside.edges)


@dataclass
class Lines:
    """Each host's mesh time at the instant of its report, and its rate against its oscillator."""

    ns: Ints
    rate: Floats

    @classmethod
    def at(cls, raw_ns: Ints, origin_raw_ns: Ints, origin_ns: Ints, rate: Floats) -> "Lines":
        """As `Line.at`."""
        elapsed_ns = raw_ns - origin_raw_ns
        return cls(origin_ns + elapsed_ns + np.rint(rate * elapsed_ns).astype(np.int64), rate)

    def spread(self, graph: Graph, keepers: Flags) -> "Lines":
        """Hosts that keep a line start from it. The rest get a first guess along their edges."""
        lines, known = Lines(self.ns * keepers, self.rate * keepers), keepers.copy()
        slope = graph.column("slope_ppb") / SECOND
        while not known.all() and (crossing := np.flatnonzero(known[graph.a] != known[graph.b])).size:
            forward = known[graph.a[crossing]]
            new, first = np.unique(np.where(forward, graph.b[crossing], graph.a[crossing]), return_index=True)
            forward, edges = forward[first], crossing[first]
            a, b = graph.a[edges], graph.b[edges]
            rate = np.where(
                forward, (1 + lines.rate[a]) / (1 + slope[edges]), (1 + lines.rate[b]) * (1 + slope[edges])
            )
            lines.rate[new] = np.clip(rate - 1, -MAX_RATE, MAX_RATE)
            gap_ns = lines.gaps_ns(graph, edges)
            lines.ns[new] = np.where(forward, -gap_ns, gap_ns)
            known[new] = True
        return lines

    def gaps_ns(self, graph: Graph, edges: Ints | slice = slice(None)) -> Ints:
        """How far each edge finds b's line ahead of a's. Whole numbers, since these may be years."""
        a, b = graph.a[edges], graph.b[edges]
        elapsed_ns = graph.raw_ns[a] + graph.edges["offset_ns"][edges] - graph.raw_ns[b]
        gained_ns = np.rint(elapsed_ns * self.rate[b]).astype(np.int64)
        gaps_ns: Ints = self.ns[b] - self.ns[a] + elapsed_ns + gained_ns
        return gaps_ns

    def gap_rates_ppb(self, graph: Graph) -> Floats:
        ahead = (1 + self.rate[graph.b]) * (1 + graph.column("slope_ppb") / SECOND)
        return (ahead / (1 + self.rate[graph.a]) - 1) * SECOND
