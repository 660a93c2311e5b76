"""The values that the client returns."""

from dataclasses import dataclass
from enum import StrEnum

# Names reach terminals, labels and logs, so the configuration and the wire both restrict them to these.
NAME_PATTERN = r"\A[A-Za-z0-9_][A-Za-z0-9._-]{0,252}\Z"
NETWORK_PATTERN = r"\A[A-Za-z0-9_][A-Za-z0-9._-]{0,31}\Z"


class State(StrEnum):
    """How far a host's mesh time can be trusted."""

    STARTING = "starting"
    SYNCED = "synced"
    HOLDOVER = "holdover"
    UNSYNCED = "unsynced"


@dataclass(frozen=True, slots=True)
class Time:
    """An instant in mesh time, in nanoseconds since the Unix epoch."""

    ns: int
    error_ns: int
    bound_ns: int
    earliest_ns: int
    latest_ns: int
    utc_bound_ns: int | None
    state: State
    timescale: str


@dataclass(frozen=True, slots=True)
class Elapsed:
    """The time from a stamp to now. It is not clamped: clock error can make it negative."""

    ns: int
    error_ns: int
    bound_ns: int


@dataclass(frozen=True, slots=True)
class Delay:
    """One direction of one path over a recent window."""

    src: str
    dst: str
    network: str
    min_ns: int | None = None
    p50_ns: int | None = None
    p99_ns: int | None = None
    max_ns: int | None = None
    error_ns: int | None = None
    bound_ns: int | None = None
    loss: float = 0.0
    sent: int = 0
    samples: int = 0
    window_ns: int = 0
    age_ns: int = 0


@dataclass(frozen=True, slots=True)
class Peer:
    """A neighbour on one network, as this host sees it. Private to the command line and the JSON API."""

    name: str
    network: str
    address: str
    state: str
    asymmetry_ns: int | None
    floor_ns: int | None
    purity: float | None
    inbound: Delay | None
    timestamping: str
    across_nat: bool = False


@dataclass(frozen=True, slots=True)
class HostClock:
    """A member's clock, as it last reported it. Private to the command line and the JSON API."""

    name: str
    state: str  # a State, or "silent" or "stopped"
    offset_ns: int | None
    error_ns: int | None
    bound_ns: int | None
    age_ns: int


def check_delay_arguments(src: str, dst: str, window: float, timeout: float) -> None:
    if src == dst:
        raise ValueError(f"a path joins two different hosts, but both are {src!r}")
    if not 1 <= window <= 60:
        raise ValueError(f"window must be from 1 to 60 seconds, not {window}")
    if not 0 < timeout <= 600:
        raise ValueError(f"timeout must be above 0 and at most 600 seconds, not {timeout}")
