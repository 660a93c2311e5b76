"""The public types as JSON, for the API and the command line."""

import dataclasses
import time
from enum import StrEnum
from typing import Any, TypeVar

from huygens._fabric import FabricLink, FabricRoute
from huygens._incidents import (
    Direction,
    Event,
    Health,
    Host,
    IncidentHistory,
    Kind,
    Phase,
    Resolution,
    Snapshot,
)
from huygens._status import Status
from huygens._types import Delay, HostClock, Peer, State, Time
from huygens._units import SECOND

_Record = TypeVar(
    "_Record", Delay, Event, FabricLink, FabricRoute, IncidentHistory, Host, HostClock, Peer, Snapshot, Status
)
_INSTANTS: dict[type, tuple[str, ...]] = {
    Time: ("ns", "earliest_ns", "latest_ns"),
    Event: ("since_ns", "time_ns"),
    IncidentHistory: ("missing_before_ns",),
    Host: ("last_seen_ns",),
}
_LISTS: dict[type, dict[str, Any]] = {
    IncidentHistory: {"events": Event},
    Snapshot: {"hosts": Host, "incidents": Event},
    Status: {"incidents": Event},
}
_ENUMS: dict[type, dict[str, type[StrEnum]]] = {
    Status: {"state": State},
    Host: {"state": State, "health": Health},
    Event: {"phase": Phase, "kind": Kind, "resolution": Resolution, "direction": Direction},
}


def rfc3339(ns: int) -> str:
    seconds, fraction = divmod(ns, SECOND)
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{fraction:09d}Z"


def to_json(record: Time | Event | IncidentHistory | Host | Snapshot | Status) -> dict[str, Any]:
    """Each instant is also given as text, because many parsers round integers past 2**53."""
    fields = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    for name in _LISTS.get(type(record), ()):
        fields[name] = list(map(to_json, fields[name]))
    for name in _INSTANTS.get(type(record), ()):
        fields[name.removesuffix("ns") + "rfc3339"] = None if fields[name] is None else rfc3339(fields[name])
    return fields


def error_to_json(error: Exception) -> dict[str, str]:
    return {"error": type(error).__name__, "message": str(error)}


def from_json(kind: type[_Record], fields: dict[str, Any]) -> _Record:
    """Skips a newer daemon's fields, keeps unknown enum values as text, and fills in missing fields."""
    values: dict[str, Any] = {field.name: fields.get(field.name) for field in dataclasses.fields(kind)}
    for name, enum in _ENUMS.get(kind, {}).items():
        if values[name] in enum.__members__.values():
            values[name] = enum(values[name])
    if values.get("inbound"):
        values["inbound"] = from_json(Delay, values["inbound"])
    if kind is Status:
        values |= {name: values[name] or [] for name in ("ignored_references", "incidents")}
    if kind is Event:
        values |= {"causes": tuple(values["causes"] or ()), "evidence": dict(values["evidence"] or {})}
        values |= {name: list(values[name]) for name in ("hop", "hosts") if values[name] is not None}
        if values["phase"] == Phase.OPENED:  # an older release gives no `time_ns`
            values["time_ns"] = values["since_ns"]
    for name, item_kind in _LISTS.get(kind, {}).items():
        values[name] = [from_json(item_kind, each) for each in values[name]]
    return kind(**values)
