"""The public types as JSON, for the API and the command line."""

import dataclasses
import time
from enum import StrEnum
from typing import Any, TypeVar

from huygens._incidents import Direction, Event, Health, Host, Kind, Phase, Resolution, Snapshot
from huygens._types import Delay, HostClock, Peer, State, Status, Time
from huygens._units import SECOND

_Record = TypeVar("_Record", Delay, Event, Host, HostClock, Peer, Snapshot, Status)
_INSTANTS: dict[type, tuple[str, ...]] = {
    Time: ("ns", "earliest_ns", "latest_ns"),
    Event: ("since_ns",),
    Host: ("last_seen_ns",),
}
_ENUMS: dict[type, dict[str, type[StrEnum]]] = {
    Status: {"state": State},
    Host: {"state": State, "health": Health},
    Event: {"phase": Phase, "kind": Kind, "resolution": Resolution, "direction": Direction},
}


def rfc3339(ns: int) -> str:
    seconds, fraction = divmod(ns, SECOND)
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{fraction:09d}Z"


def to_json(record: Time | Event | Host | Snapshot) -> dict[str, Any]:
    """Each instant is also given as text, because many parsers round integers past 2**53."""
    fields = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    if isinstance(record, Snapshot):
        return fields | {name: list(map(to_json, fields[name])) for name in ("hosts", "incidents")}
    for name in _INSTANTS[type(record)]:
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
        values["ignored_references"] = values["ignored_references"] or []
    if kind is Event:
        values |= {"causes": tuple(values["causes"] or ()), "evidence": dict(values["evidence"] or {})}
    if kind is Snapshot:
        values["hosts"] = [from_json(Host, each) for each in values["hosts"]]
        values["incidents"] = [from_json(Event, each) for each in values["incidents"]]
    return kind(**values)
