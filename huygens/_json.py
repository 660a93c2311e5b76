"""The public types as JSON, for the API and the command line."""

import dataclasses
import time
from typing import Any, TypeVar

from huygens._types import Delay, HostClock, Peer, State, Status, Time
from huygens._units import SECOND

_Record = TypeVar("_Record", Delay, HostClock, Peer, Status)
_INSTANTS = {"ns": "rfc3339", "earliest_ns": "earliest_rfc3339", "latest_ns": "latest_rfc3339"}


def rfc3339(ns: int) -> str:
    seconds, fraction = divmod(ns, SECOND)
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{fraction:09d}Z"


def time_to_json(instant: Time) -> dict[str, Any]:
    """Each instant gets a twin in text, because many parsers round integers past 2**53."""
    fields = dataclasses.asdict(instant)
    return fields | {twin: rfc3339(fields[name]) for name, twin in _INSTANTS.items()}


def from_json(kind: type[_Record], fields: dict[str, Any]) -> _Record:
    """Skips a newer daemon's fields, keeps its new states as text, and fills an older one's gaps."""
    values: dict[str, Any] = {field.name: fields.get(field.name) for field in dataclasses.fields(kind)}
    if kind is Status and values["state"] in list(State):
        values["state"] = State(values["state"])
    if values.get("inbound"):
        values["inbound"] = from_json(Delay, values["inbound"])
    return kind(**values)
