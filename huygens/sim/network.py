"""The simulated network: a Clos fabric, a queue at every port, and faults on single paths or links."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta

from huygens.core.arrays import Floats, Ints
from huygens.core.protocol.wire import FLOWS
from huygens.sim.clos import Answers, Clos, Hop

MTU = 1500
_HEADERS_BYTES = 42
_BURST_BYTES = 1500 * 16  # cross traffic comes in bursts of this mean size, exponentially distributed

Share = Annotated[float, Meta(ge=0, le=1)]
Load = Annotated[float, Meta(ge=0, le=0.95)]
Delay = Annotated[int, Meta(ge=0, le=100_000_000)]
Speed = Annotated[float, Meta(ge=0.01, le=10_000)]


class Fabric(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A Clos in each site, of three tiers if it has several pods. One rack is one layer-2 switch."""

    racks: Annotated[int, Meta(ge=1, le=1000)] = 1
    spines: Annotated[int, Meta(ge=1, le=64)] = 4  # in each pod
    pods: Annotated[int, Meta(ge=1, le=64)] = 1
    cores: Annotated[int, Meta(ge=1, le=16)] = 2  # above each spine, if there are several pods
    answers: Answers = "inbound"  # the address from which a switch answers a trace
    host_gbit_per_s: Speed = 1.0
    spine_gbit_per_s: Speed = 40.0
    hop_ns: Delay = 2000  # through one switch and its cables
    cable_spread_ns: Delay = 0  # each cable to a spine is up to this much longer
    load: Load = 0.0  # of every port
    loss: Share = 0.0
    sites: Annotated[int, Meta(ge=1, le=64)] = 1
    site_ns: Delay = 2_000_000  # from any site to any other
    site_spread_ns: Delay = 0  # each direction of each pair's route is up to this much longer
    site_jitter_ns: Delay = 0  # mean of an exponential delay on top


@dataclass
class PathFault:
    """What is wrong with one direction of one path."""

    loss: float = 0.0
    extra_ns: int = 0
    probes_only: bool = False
    mtu: int = MTU  # larger packets are dropped


@dataclass
class LinkFault:
    """What is wrong with one direction of a link between switches."""

    loss: float = 0.0
    queue_ns: int = 0
    mtu: int = MTU


@dataclass
class _Routes:
    """Between two addresses, by flow."""

    hashes: list[int]
    switches: list[list[str]]
    cables_ns: Floats


def _leave_ns(
    rng: np.random.Generator, arrive_ns: Floats, size: int, gbit_per_s: float, load: float
) -> Floats:
    """When a first-in first-out port has sent each packet on.

    A row is a train. It finds the port in the steady state of an M/M/1 queue, whatever earlier trains
    found, and a burst may arrive between its packets.
    """
    own_ns, burst_ns = (size + _HEADERS_BYTES) * 8 / gbit_per_s, _BURST_BYTES * 8 / gbit_per_s
    trains, length = arrive_ns.shape
    leave_ns = np.empty_like(arrive_ns)
    free_ns = arrive_ns[:, 0]
    if load:
        free_ns = free_ns + (rng.random(trains) < load) * rng.exponential(burst_ns / (1 - load), trains)
    for place in range(length):
        if load and place:
            cut_ns = arrive_ns[:, place - 1] + rng.exponential(burst_ns / load, trains)
            behind_ns = np.maximum(free_ns, cut_ns) + rng.exponential(burst_ns, trains)
            free_ns = np.where(cut_ns < arrive_ns[:, place], behind_ns, free_ns)
        free_ns = leave_ns[:, place] = np.maximum(free_ns, arrive_ns[:, place]) + own_ns
    return leave_ns


class Network:
    def __init__(self, rng: np.random.Generator, fabric: Fabric, numbers: dict[str, int]) -> None:
        """`numbers` gives each address's host. Hosts are assigned round-robin to sites, then racks."""
        self._rng, self._fabric = rng, fabric
        self._sites = {ip: number % fabric.sites for ip, number in numbers.items()}
        self._racks = {ip: number // fabric.sites % fabric.racks for ip, number in numbers.items()}
        self.clos = Clos(fabric.racks, fabric.spines, fabric.pods, fabric.cores)
        self._cables_ns = {
            frozenset(each): rng.uniform(0, fabric.cable_spread_ns) for each in self.clos.cables
        }
        self._routes: dict[tuple[str, str], _Routes] = {}
        self.loads: dict[str, float] = defaultdict(lambda: fabric.load)  # of the port toward an address
        self.faults: dict[tuple[str, str], PathFault] = defaultdict(PathFault)
        self.link_faults: dict[Hop, LinkFault] = {}
        self.loss = fabric.loss

    def rack_of(self, ip: str) -> int:
        """From 1, as its leaf is numbered."""
        return self._racks[ip] + 1

    def rehash(self) -> None:
        """Gives every flow a new route."""
        self._routes = {}

    def _routes_between(self, src_ip: str, dst_ip: str) -> _Routes:
        """ECMP hashes each flow and each direction by itself, so the way back is often another spine."""
        if not (routes := self._routes.get((src_ip, dst_ip))):
            fabric, hashes = self._fabric, self._rng.integers(1 << 40, size=1 + FLOWS).tolist()
            if self._sites[src_ip] != self._sites[dst_ip]:
                switches: list[list[str]] = [[] for _ in hashes]
                cables_ns = fabric.site_ns + self._rng.uniform(0, fabric.site_spread_ns, len(hashes))
            else:
                switches = [
                    self.clos.route(self._racks[src_ip], self._racks[dst_ip], each) for each in hashes
                ]
                cables_ns = np.array(
                    [sum(self._cables_ns[frozenset(hop)] for hop in pairwise(each)) for each in switches]
                )
            routes = self._routes[src_ip, dst_ip] = _Routes(hashes, switches, cables_ns)
        return routes

    def crosses(self, src_ip: str, dst_ip: str, flow: int, hop: Hop) -> bool:
        return hop in pairwise(self._routes_between(src_ip, dst_ip).switches[flow])

    def expire(self, src_ip: str, dst_ip: str, flow: int, ttl: int) -> str | None:
        """The address that answers a packet whose TTL runs out, or "" if none does. None if it lasts."""
        routes = self._routes_between(src_ip, dst_ip)
        route = routes.switches[flow]
        if self._fabric.racks == 1 or self._fabric.answers == "none" or ttl > len(route):
            return None
        faults = filter(None, map(self.link_faults.get, pairwise(route[:ttl])))
        if any(self._rng.random() < each.loss for each in faults):
            return ""
        return self.clos.answers(route, self._fabric.answers, routes.hashes[flow] >> 20)[ttl - 1]

    def carry_one(self, src_ip: str, dst_ip: str, sent_ns: int, size: int, flow: int = 0) -> int:
        if size > self.faults[src_ip, dst_ip].mtu:
            return -1
        return int(self.carry(src_ip, dst_ip, np.array([[sent_ns]]), size, flow, probes=False).item())

    def carry(
        self, src_ip: str, dst_ip: str, sent_ns: Ints, size: int, flows: Ints | int, *, probes: bool
    ) -> Ints:
        """Arrival times for rows of packets, on one flow or each on its own; -1 for those that are lost."""
        if src_ip == dst_ip:
            return sent_ns + 1000
        fabric, fault, routes = (
            self._fabric,
            self.faults[src_ip, dst_ip],
            self._routes_between(src_ip, dst_ip),
        )
        if fault.probes_only and not probes:
            fault = PathFault()
        at_ns = sent_ns + (routes.cables_ns[flows] + float(fabric.hop_ns + fault.extra_ns))
        if self._sites[src_ip] != self._sites[dst_ip]:
            at_ns += self._rng.exponential(fabric.site_jitter_ns, at_ns.shape)
        for _ in routes.switches[0][1:]:
            at_ns = _leave_ns(self._rng, at_ns, size, fabric.spine_gbit_per_s, fabric.load) + fabric.hop_ns
        at_ns = _leave_ns(self._rng, at_ns, size, fabric.host_gbit_per_s, self.loads[dst_ip])
        passed: Floats | float = (1 - self.loss) * (1 - fault.loss)
        for hop, link in self.link_faults.items():
            crosses = np.array([hop in pairwise(each) for each in routes.switches])[flows]
            at_ns += crosses * link.queue_ns * self._rng.uniform(0.8, 1.2, at_ns.shape)
            passed = passed * (1 - crosses * (link.loss if size <= link.mtu else 1.0))
        arrive_ns = np.rint(at_ns).astype(np.int64)
        if self.link_faults or self.loss or fault.loss:
            arrive_ns[self._rng.random(arrive_ns.shape) >= passed] = -1
        return arrive_ns
