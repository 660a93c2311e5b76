"""The simulated network: racks joined by spines, a queue at every port, and faults on single paths."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta

from huygens.core.arrays import Floats, Ints

MTU = 1500
_HEADERS_BYTES = 42
_BURST_BYTES = 1500 * 16  # cross traffic comes in bursts of this mean size, exponentially distributed

Share = Annotated[float, Meta(ge=0, le=1)]
Load = Annotated[float, Meta(ge=0, le=0.95)]
Delay = Annotated[int, Meta(ge=0, le=100_000_000)]
Speed = Annotated[float, Meta(ge=0.01, le=10_000)]


class Fabric(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A two-tier Clos in each site. With one rack it is a single switch."""

    racks: Annotated[int, Meta(ge=1, le=1000)] = 1
    spines: Annotated[int, Meta(ge=1, le=64)] = 4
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
        self._routes_ns: dict[tuple[str, str], float] = defaultdict(
            lambda: fabric.site_ns + rng.uniform(0, fabric.site_spread_ns)
        )
        self._cables_ns = rng.uniform(0, fabric.cable_spread_ns, (fabric.racks, fabric.spines))
        # ECMP hashes each direction by itself, so the way back is often another spine.
        self._spines: dict[tuple[str, str], int] = defaultdict(lambda: int(rng.integers(fabric.spines)))
        self.loads: dict[str, float] = defaultdict(lambda: fabric.load)  # of the port toward an address
        self.faults: dict[tuple[str, str], PathFault] = defaultdict(PathFault)
        self.loss = fabric.loss

    def carry_one(self, src_ip: str, dst_ip: str, sent_ns: int, size: int) -> int:
        if size > self.faults[src_ip, dst_ip].mtu:
            return -1
        return int(self.carry(src_ip, dst_ip, np.array([[sent_ns]]), size, probes=False).item())

    def carry(self, src_ip: str, dst_ip: str, sent_ns: Ints, size: int, *, probes: bool) -> Ints:
        """Arrival times for rows of packets; -1 for those that are lost."""
        if src_ip == dst_ip:
            return sent_ns + 1000
        fabric, fault = self._fabric, self.faults[src_ip, dst_ip]
        if fault.probes_only and not probes:
            fault = PathFault()
        at_ns = (sent_ns + fabric.hop_ns + fault.extra_ns).astype(np.float64)
        if self._sites[src_ip] != self._sites[dst_ip]:
            route_ns = self._routes_ns[src_ip, dst_ip]
            at_ns += route_ns + self._rng.exponential(fabric.site_jitter_ns, at_ns.shape)
        elif self._racks[src_ip] != self._racks[dst_ip]:
            for ip in (src_ip, dst_ip):
                at_ns = _leave_ns(self._rng, at_ns, size, fabric.spine_gbit_per_s, fabric.load)
                at_ns += fabric.hop_ns + self._cables_ns[self._racks[ip], self._spines[src_ip, dst_ip]]
        at_ns = _leave_ns(self._rng, at_ns, size, fabric.host_gbit_per_s, self.loads[dst_ip])
        arrive_ns = np.rint(at_ns).astype(np.int64)
        if loss := 1 - (1 - self.loss) * (1 - fault.loss):
            arrive_ns[self._rng.random(arrive_ns.shape) < loss] = -1
        return arrive_ns
