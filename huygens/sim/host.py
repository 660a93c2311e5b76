"""One simulated host: its clocks, and the daemon that may be running on it."""

from dataclasses import dataclass, field

from huygens._keys import Key
from huygens.core.address import LocalAddress
from huygens.core.node import Node
from huygens.core.piece import Piece
from huygens.core.settings import Settings
from huygens.sim.clocks import HostClocks
from huygens.sim.prober import SimulatedProber, StampNoise


@dataclass
class Daemon:
    node: Node
    prober: SimulatedProber
    frozen_until_ns: int = 0
    thread_alive: bool = True
    tick_ns: int = 0  # true time of its next tick


@dataclass
class Host:
    settings: Settings
    addresses: tuple[LocalAddress, ...]
    clocks: HostClocks
    noise: StampNoise
    keys: tuple[Key, ...]
    reference_error_ns: int | None = None
    daemon: Daemon | None = None
    page: list[Piece] = field(default_factory=list)  # the last pieces published; it outlives the daemon

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def node(self) -> Node:
        assert self.daemon, f"no daemon runs on {self.name}"
        return self.daemon.node

    def piece_at(self, raw_ns: int) -> Piece | None:
        return next((piece for piece in reversed(self.page) if piece.start_ns <= raw_ns), None)
