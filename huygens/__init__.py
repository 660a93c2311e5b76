"""One timescale for a Linux fleet, and true one-way delays. Start with `huygens.Client`."""

from huygens._errors import (
    AmbiguousTime,
    HuygensError,
    NotPermitted,
    NotRunning,
    NotSynced,
    OutOfRange,
    Timeout,
    Unavailable,
    UnknownHost,
)
from huygens._types import Delay, Elapsed, State, Status, Time
from huygens.client._async import AsyncClient
from huygens.client._blocking import Client
from huygens.client._stamp import STAMP_SIZE

__all__ = [
    "STAMP_SIZE",
    "AmbiguousTime",
    "AsyncClient",
    "Client",
    "Delay",
    "Elapsed",
    "HuygensError",
    "NotPermitted",
    "NotRunning",
    "NotSynced",
    "OutOfRange",
    "State",
    "Status",
    "Time",
    "Timeout",
    "Unavailable",
    "UnknownHost",
]
