"""The record that `Client.status` returns."""

from dataclasses import dataclass, field

from huygens._incidents import Event
from huygens._types import State


@dataclass(frozen=True, slots=True)
class Status:
    """What one host's daemon knows of itself and of the mesh."""

    name: str
    state: State
    timescale: str | None
    offset_ns: int | None
    frequency_ppm: float | None
    error_ns: int | None
    bound_ns: int | None
    coordinator: str | None
    hosts: list[str]
    peers: list[str]
    timestamping: str
    mode: str
    utc_bound_ns: int | None
    clock_steps: int
    rejected: dict[str, int]
    problems: list[str]
    notes: list[str]
    reference: str | None = None
    ignored_references: list[str] = field(default_factory=list)
    incidents: list[Event] = field(default_factory=list)  # open, and about this host, a network or the mesh
    incidents_current: bool | None = None
