"""One timescale for a Linux fleet, and true one-way delays. Start with `huygens.Client`."""

from huygens._errors import (
    AmbiguousTime,
    CursorExpired,
    HuygensError,
    NotPermitted,
    NotRunning,
    NotSynced,
    OutOfRange,
    StreamStale,
    Timeout,
    Unavailable,
    UnknownHost,
)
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
from huygens._types import Delay, Elapsed, State, Time
from huygens.client._async import AsyncClient
from huygens.client._blocking import Client
from huygens.client._stamp import STAMP_SIZE

__all__ = [
    "STAMP_SIZE",
    "AmbiguousTime",
    "AsyncClient",
    "Client",
    "CursorExpired",
    "Delay",
    "Direction",
    "Elapsed",
    "Event",
    "FabricLink",
    "FabricRoute",
    "Health",
    "Host",
    "HuygensError",
    "IncidentHistory",
    "Kind",
    "NotPermitted",
    "NotRunning",
    "NotSynced",
    "OutOfRange",
    "Phase",
    "Resolution",
    "Snapshot",
    "State",
    "Status",
    "StreamStale",
    "Time",
    "Timeout",
    "Unavailable",
    "UnknownHost",
]
