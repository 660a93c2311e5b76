"""A fault that the health reports show just now. One that lasts for long enough becomes an incident."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate

from huygens._incidents import Direction, Kind
from huygens.core.protocol.messages import MAX_LISTED_HOSTS, Figures

MAX_NAMED = 16
_MAX_LISTED_BYTES = 16_000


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
    parent: int | None = None
    hop: tuple[str, str] | None = None
    switch: str | None = None
    group: str | None = None
    hosts: tuple[str, ...] = ()
    replaces: int | None = None  # an incident for the same fault, that put it less well


def listed(hosts: Iterable[str]) -> tuple[str, ...]:
    """As many as an incident has room for."""
    names = sorted(hosts)[:MAX_LISTED_HOSTS]
    sizes = accumulate(len(name) + 2 for name in names)
    return tuple(name for name, size in zip(names, sizes, strict=True) if size <= _MAX_LISTED_BYTES)
