"""Lays reports out as arrays: the hosts' lines, and how far each edge finds two of them apart."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from huygens._units import SECOND
from huygens.core.arrays import Flags, Floats, Ints, Records
from huygens.core.protocol.messages import MAX_RATE, MAX_VALUE, Line, Report
from huygens.core.protocol.rows import EDGE
from huygens.core.solver.tuning import SOLVER


@dataclass
class Graph:
    """Edge k was measured by host a[k], at the instant of its report, toward host b[k]."""

    raw_ns: Ints
    a: Ints
    b: Ints
    edges: Records

    @classmethod
    def of(cls, ids: list[int], reports: list[Report]) -> "Graph":
        blobs = [report.edges if len(report.edges) % EDGE.itemsize == 0 else b"" for report in reports]
        edges = np.frombuffer(b"".join(blobs), EDGE)
        a = np.repeat(np.arange(len(ids)), [len(blob) // EDGE.itemsize for blob in blobs])
        known = np.array(ids, np.uint64)
        order = known.argsort()
        b = order[np.minimum(known[order].searchsorted(edges["peer"]), len(ids) - 1)]
        epochs = np.array([report.epoch for report in reports])
        valid = (known[b] == edges["peer"]) & (epochs[b] == edges["epoch"]) & (a != b)
        valid &= (np.abs(edges["slope_ppb"]) < MAX_RATE * SECOND) & (edges["offset_ns"] > -MAX_VALUE)
        valid &= edges["offset_ns"] < MAX_VALUE
        for field in ("sigma_ns", "slope_sigma_ppb", "out_ns", "in_ns"):
            valid &= np.abs(edges[field]) < SOLVER.max_edge_figure
        for field in ("out_age_s", "in_age_s"):
            valid &= np.abs(edges[field]) < SOLVER.max_edge_age_s
        raw_ns = np.array([report.raw_ns for report in reports])
        return cls(raw_ns, a[valid], b[valid], edges.compress(valid))  # a mask copies field by field

    @property
    def size(self) -> int:
        return len(self.raw_ns)

    def column(self, field: str) -> Floats:
        return self.edges[field].astype(np.float64)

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
        links = coo_array((np.ones(len(a)), (a, b)), shape=(self.size, self.size))
        labels: Ints = connected_components(links, directed=False)[1]
        return labels

    def restricted(self, hosts: Flags) -> "Graph":
        renumbered, inside = hosts.cumsum() - 1, hosts[self.a] & hosts[self.b]
        a, b = renumbered[self.a[inside]], renumbered[self.b[inside]]
        return Graph(self.raw_ns[hosts], a, b, self.edges.compress(inside))


@dataclass
class Lines:
    """Each host's mesh time at the instant of its report, and its rate against its oscillator."""

    ns: Ints
    rate: Floats

    @classmethod
    def spread(cls, graph: Graph, kept: list[Line | None]) -> "Lines":
        """Hosts that keep a line start from it. The rest get a first guess along their edges."""
        raws = graph.raw_ns.tolist()
        ns = np.array([line.at(raw_ns) if line else 0 for line, raw_ns in zip(kept, raws, strict=True)])
        lines = cls(ns, np.array([line.rate if line else 0.0 for line in kept]))
        known = np.array([line is not None for line in kept])
        slope = graph.column("slope_ppb") / SECOND
        while (crossing := np.flatnonzero(known[graph.a] != known[graph.b])).size:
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
