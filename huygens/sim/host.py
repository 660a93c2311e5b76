"""One simulated host: its clocks, and the daemon that may be running on it."""

from dataclasses import dataclass, field
from typing import Literal

from huygens._keys import Key
from huygens.core.agent import Agent, SavedState
from huygens.core.clock.segment import Segment
from huygens.core.detector.link_state import TcpResult
from huygens.core.node import Node
from huygens.core.protocol.address import LocalAddress
from huygens.core.settings import Settings
from huygens.sim.clocks import HostClocks
from huygens.sim.latency import StampNoise
from huygens.sim.prober import SimulatedProber
from huygens.sim.record import Reading


@dataclass
class Daemon:
    node: Node
    prober: SimulatedProber
    frozen_until_ns: int = 0
    thread_alive: bool = True
    tick_ns: int = 0  # true time of its next tick
    due_ns: int = 0  # when the node then wanted it, on its own oscillator
    tcp_results: list[tuple[int, int, TcpResult]] = field(default_factory=list)  # when, and for which probe


@dataclass
class SimulatedHost:
    settings: Settings
    addresses: tuple[LocalAddress, ...]  # its first ones, which also name its ports
    clocks: HostClocks
    noise: StampNoise
    keys: tuple[Key, ...]
    reference_error_ns: int | None = None
    leap: int = 0  # what its kernel has been told of a leap second at the next midnight
    ips: list[list[str]] = field(default_factory=list)  # on each port now; the first is the one that it uses
    machine: str = ""  # in its MAC addresses
    daemon: Daemon | None = None
    is_on: bool = True
    paused_until_ns: int = 0
    tcp_firewall: Literal["drop", "reject"] | None = None
    saved_state: SavedState | None = None  # as the last clean stop saved it
    page: list[Segment] = field(default_factory=list)  # the last segments published; it outlives the daemon

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def node(self) -> Node:
        assert self.daemon, f"no daemon runs on {self.name}"
        return self.daemon.node

    @property
    def agent(self) -> Agent:
        return self.node.agent

    def read(self, true_ns: int) -> Reading | None:
        """What a program on this host would get from the page."""
        if true_ns < self.paused_until_ns:
            return None
        raw_ns = self.clocks.raw_at(true_ns)
        for segment in reversed(self.page):
            if segment.start_ns <= raw_ns:
                figures = segment.ns_at(raw_ns), segment.error_at(raw_ns), segment.bound_at(raw_ns)
                return Reading(
                    *figures, segment.state_at(raw_ns), segment.timescale, segment.utc_bound_at(raw_ns)
                )
        return None
