"""A fault that the health reports show just now. One that lasts for long enough becomes an incident."""

from dataclasses import dataclass, field

from huygens._incidents import Direction, Kind
from huygens.core.protocol.messages import Figures

MAX_NAMED = 16


@dataclass(slots=True)
class Candidate:
    kind: Kind
    since_ns: int  # on the leader's oscillator
    summary: str
    host: str | None = None
    peer: str | None = None
    network: str | None = None
    direction: Direction | None = None
    causes: tuple[str, ...] = ()
    figures: Figures = field(default_factory=dict)
    wait_ns: int = 0
