"""The model's hosts, the ports that each flow crosses, and what its trace would show."""

from itertools import pairwise, permutations
from typing import NamedTuple

import numpy as np

from huygens.core.cluster.neighbours import ring_neighbours
from huygens.core.links.flow_table import pack_routes
from huygens.core.protocol.address import DEFAULT_NETWORK
from huygens.core.protocol.messages import host_id
from huygens.core.protocol.wire import FLOWS
from huygens.sim.clos import Clos

INSTANCE = 1
_MAX_PORTS = 6  # of a route: the sender's, four between switches, and the one toward the receiver


class Shape(NamedTuple):
    pods: int = 8
    racks_per_pod: int = 8
    hosts_per_rack: int = 16
    spines: int = 8  # in each pod
    cores: int = 4  # above each spine
    parallel: int = 1  # cables between two switches
    answers: str = "inbound"
    untraced: float = 0.03  # of the hops after the first

    @property
    def hosts(self):
        return self.pods * self.racks_per_pod * self.hosts_per_rack


class Link(NamedTuple):
    """One direction of one cable between switches."""

    tail: str
    head: str
    cable: int = 0


class Wiring:
    """Ports count the links first, then each host's outbound port, then the ports toward the hosts.

    Paths are in the order of their receivers, and flow f of path p is p * FLOWS + f.
    """

    def __init__(self, rng, shape):
        self.shape, self._racks = shape, shape.pods * shape.racks_per_pod
        self.clos = Clos(self._racks, shape.spines, shape.pods, shape.cores)
        self.hosts = [f"h{number + 1}" for number in range(shape.hosts)]
        hops = [hop for cable in self.clos.cables for hop in permutations(cable)]
        self.links = [Link(*hop, cable) for hop in hops for cable in range(shape.parallel)]
        self.port_of = {link: port for port, link in enumerate(self.links)}
        self.outbound = len(self.links) + np.arange(shape.hosts)
        self.inbound = self.outbound + shape.hosts
        self.port_count = len(self.links) + 2 * shape.hosts
        rows = ring_neighbours([host_id(name) for name in self.hosts]).tolist()
        self.paths = [(src, dst) for dst, row in enumerate(rows) for src in sorted(set(row))]
        self.ports = np.full((len(self.paths) * FLOWS, _MAX_PORTS), -1, np.int32)  # by flow
        self.routes = [self._route_from(rng, *each) for each in enumerate(self._paths_by_sender())]
        order = self.ports.argsort(axis=None, kind="stable")
        self._starts = self.ports.ravel()[order].searchsorted(np.arange(self.port_count + 1))
        self._flows = (order // _MAX_PORTS).astype(np.int32)
        self.flow_counts = np.diff(self._starts)  # by port

    def _paths_by_sender(self):
        paths = [[] for _ in self.hosts]
        for path, (src, _) in enumerate(self.paths):
            paths[src].append(path)
        return paths

    def _route_from(self, rng, src, paths):
        """Fills in the ports of one sender's flows, and returns its Routes."""
        traces, shape = {}, self.shape
        for path in paths:
            dst, rows = self.paths[path][1], []
            draws = (
                rng.integers(1 << 40, size=FLOWS).tolist(),
                rng.integers(shape.parallel, size=(FLOWS, _MAX_PORTS)).tolist(),
                (rng.random((FLOWS, _MAX_PORTS)) < shape.untraced).tolist(),
            )
            for flow, (hashed, cables, untraced) in enumerate(zip(*draws, strict=True), path * FLOWS):
                route = self.clos.route(src % self._racks, dst % self._racks, hashed)
                links = [
                    self.port_of[*hop, cable] for hop, cable in zip(pairwise(route), cables, strict=False)
                ]
                self.ports[flow, : len(links) + 2] = self.outbound[src], *links, self.inbound[dst]
                first, *others = self.clos.answers(route, shape.answers, hashed >> 20)
                later = zip(others, cables, untraced, strict=False)
                rows.append([first, *("" if hidden else _on(cable, each) for each, cable, hidden in later)])
            traces[self.hosts[dst], DEFAULT_NETWORK] = rows
        return pack_routes(self.hosts[src], INSTANCE, traces)

    def flows_on(self, ports):
        """The flows of each port in turn."""
        counts = self.flow_counts[ports]
        firsts = np.repeat(self._starts[ports] - (counts.cumsum() - counts), counts)
        return self._flows[firsts + np.arange(len(firsts))]

    def draw_flows(self, rng, chances):
        """Picks each flow of each port with that port's chance, which is small."""
        ports = np.repeat(np.arange(self.port_count), rng.poisson(chances * self.flow_counts))
        return self._flows[self._starts[ports] + rng.integers(self.flow_counts[ports])]

    def switch_at(self, address):
        return self.clos.switch_at["100." + address.partition(".")[2]]

    def link_at(self, hop):
        """The link that an incident's two addresses stand for."""
        return Link(*map(self.switch_at, hop), int(hop[1].partition(".")[0]) - 100)


def _on(cable, address):
    """Parallel cables differ in the first byte of their addresses."""
    return f"{100 + cable}{address[3:]}" if cable and address.startswith("100.64.") else address
