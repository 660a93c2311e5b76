"""The values of failure detection: incidents, and the health that follows from them."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from huygens._types import State

SOURCE_PATTERN = r"\A[A-Za-z0-9_][A-Za-z0-9._:/@-]{0,62}\Z"
LABEL_KEY = "[a-z][a-z0-9_]{0,31}"
DEFAULT_SOURCE = "manual"
MAX_REASON_CHARS = 256
MAX_TTL_S = 366 * 86400
# A reason reaches terminals and logs: it holds nothing that moves the cursor or reverses the text.
_UNSAFE = r"\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
PROSE_PATTERN = rf"\A[^{_UNSAFE}]{{0,1024}}\Z"
GROUP_PATTERN = rf"\A{LABEL_KEY}=[^{_UNSAFE}]{{1,63}}\Z"


class Kind(StrEnum):
    """What an incident says has happened."""

    HOST_SUSPECT = "host_suspect"
    HOST_DOWN = "host_down"
    HOST_LEFT = "host_left"
    HOST_DEGRADED = "host_degraded"
    HOST_CONGESTED = "host_congested"
    HOST_DRAINING = "host_draining"
    HOST_RESTARTED = "host_restarted"
    PATH_DOWN = "path_down"
    PATH_DEGRADED = "path_degraded"
    NETWORK_DOWN = "network_down"
    FABRIC_DOWN = "fabric_down"
    FABRIC_DEGRADED = "fabric_degraded"
    FABRIC_CONGESTED = "fabric_congested"
    GROUP_DOWN = "group_down"
    PARTITION = "partition"
    AGENT_STOPPED = "agent_stopped"
    AGENT_LOST = "agent_lost"
    CLOCK_UNSYNCED = "clock_unsynced"


class Phase(StrEnum):
    OPENED = "opened"
    UPDATED = "updated"
    RESOLVED = "resolved"


class Resolution(StrEnum):
    RECOVERED = "recovered"
    SUPERSEDED = "superseded"
    REMOVED = "removed"


class Direction(StrEnum):
    """As the incident's `host`, `switch` or `group` sees it, or the first end of its `hop`."""

    TX = "tx"
    RX = "rx"
    BOTH = "both"


class Health(StrEnum):
    HEALTHY = "healthy"
    DEGRADED = "degraded"
    DRAINING = "draining"
    DOWN = "down"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Event:
    """One change to an incident. It holds all that is then known of the incident."""

    cursor: str
    incident: str
    phase: Phase
    kind: Kind
    resolution: Resolution | None = None
    host: str | None = None
    boot_id: str | None = None
    peer: str | None = None
    network: str | None = None
    direction: Direction | None = None
    since_ns: int | None = None
    source: str | None = None
    causes: tuple[str, ...] = ()
    evidence: dict[str, Any] = field(default_factory=dict, hash=False)
    time_ns: int | None = None  # mesh time of this change; `since_ns` if it opens the incident
    parent: str | None = None  # the incident that explains this one
    hop: list[str] | None = field(default=None, hash=False)  # a link's two ends, in the direction that fails
    switch: str | None = None
    group: str | None = None  # a label and its value, such as "rack=r12"
    hosts: list[str] | None = field(default=None, hash=False)  # those that are affected


@dataclass(frozen=True, slots=True)
class Host:
    """A member of the mesh."""

    name: str
    boot_id: str | None
    addresses: list[str] = field(hash=False)
    state: State | None
    health: Health
    last_seen_ns: int | None
    rack: str | None = None  # "rack=r12", or without that label "router=10.0.1.1"


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The hosts and the open incidents, as they were at `cursor`."""

    hosts: list[Host]
    incidents: list[Event]
    cursor: str


@dataclass(frozen=True, slots=True)
class IncidentHistory:
    """The incidents that were open at some time in a recent period, and their changes up to `cursor`."""

    events: list[Event]
    cursor: str
    missing_before_ns: int | None  # set if the events that are kept do not cover the whole period


FABRIC_KINDS = Kind.FABRIC_DOWN, Kind.FABRIC_CONGESTED, Kind.FABRIC_DEGRADED  # each explains the later ones
OFF_KINDS = Kind.HOST_DOWN, Kind.HOST_LEFT
SILENT_KINDS = *OFF_KINDS, Kind.HOST_SUSPECT, Kind.AGENT_STOPPED, Kind.AGENT_LOST
# What `host_down` supersedes. So does `host_left`, but for itself.
SUPERSEDED_BY_HOST_DOWN = set(Kind) - {
    Kind.HOST_DOWN,
    Kind.HOST_DRAINING,
    Kind.HOST_RESTARTED,
    Kind.NETWORK_DOWN,
    Kind.PARTITION,
    Kind.GROUP_DOWN,
    *FABRIC_KINDS,
}
# The first of these that is open for a host decides its health.
_HEALTHS = {
    Kind.HOST_DOWN: Health.DOWN,
    Kind.HOST_LEFT: Health.DOWN,
    Kind.HOST_DRAINING: Health.DRAINING,
    Kind.HOST_DEGRADED: Health.DEGRADED,
    Kind.HOST_SUSPECT: Health.UNKNOWN,
    Kind.AGENT_LOST: Health.UNKNOWN,
    Kind.AGENT_STOPPED: Health.UNKNOWN,
}


def most_severe(incidents: Iterable[Event]) -> dict[str, Event]:
    """The incident that decides the health of each host that is not healthy."""
    order = list(_HEALTHS)
    relevant = sorted(
        (each for each in incidents if each.kind in _HEALTHS), key=lambda e: -order.index(e.kind)
    )
    return {each.host: each for each in relevant if each.host}


def health_from(incident: Event | None, *, is_heard: bool) -> Health:
    return _HEALTHS[incident.kind] if incident else Health.HEALTHY if is_heard else Health.UNKNOWN


def headline(event: Event) -> str:
    """The kind, its subject and a summary of its evidence, on one line."""
    arrows = {Direction.TX: "->", Direction.RX: "<-", Direction.BOTH: "<->"}
    one, other = event.hop or (event.host or event.switch or event.group, event.peer)
    ends = [arrows.get(event.direction or Direction.BOTH), other] if other else [event.direction]
    words = [
        event.kind,
        one,
        *ends,
        event.network and f"on {event.network}",
        event.source and f"by {event.source}",
    ]
    summary = event.evidence.get("summary") if event.phase != Phase.RESOLVED else None
    return " ".join(filter(None, words)) + (f": {summary}" if summary else "")


def check_drain_arguments(source: str, ttl: float | None = None) -> None:
    if not isinstance(source, str) or not re.search(SOURCE_PATTERN, source):
        raise ValueError(f"source must be up to 63 letters, digits and . _ : / @ -, not {source!r:.80}")
    if ttl is not None and not 0 < ttl <= MAX_TTL_S:
        raise ValueError(f"ttl must be above 0 seconds and at most a year, or None, not {ttl}")


def check_watch_timeout(timeout: float | None) -> None:
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"timeout must be at least 0 seconds, or None, not {timeout}")


def check_history_seconds(seconds: float) -> None:
    if not 0 < seconds < math.inf:
        raise ValueError(f"seconds must be a number above 0, not {seconds}")


def sanitize_reason(reason: str) -> str:
    """One line. A health check's output is truncated rather than refused, since the drain matters more."""
    line = " ".join(re.sub(f"[{_UNSAFE}]", " ", reason[:100_000]).split())
    return line if len(line) <= MAX_REASON_CHARS else line[: MAX_REASON_CHARS - 3] + "..."
