"""Requests to the daemon's JSON API, and their responses, without I/O."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar
from urllib.parse import urlencode

from huygens._errors import (
    CursorExpired,
    HuygensError,
    NotPermitted,
    NotSynced,
    StreamStale,
    Timeout,
    Unavailable,
    UnknownHost,
)
from huygens._fabric import FabricLink, FabricRoute, check_trace_arguments
from huygens._incidents import (
    IncidentHistory,
    Snapshot,
    check_drain_arguments,
    check_history_seconds,
    sanitize_reason,
)
from huygens._json import from_json
from huygens._status import Status
from huygens._types import Delay, HostClock, Peer, check_delay_arguments
from huygens.client._http import HttpConnection
from huygens.linux.page_reader import not_running
from huygens.linux.run_dir import SOCKET

T = TypeVar("T")

_SLACK_S = 2.0  # for the daemon to report its own timeout, which says more than ours
_ERRORS: dict[str, type[Exception]] = {
    kind.__name__: kind
    for kind in (CursorExpired, NotPermitted, NotSynced, StreamStale, Timeout, Unavailable, UnknownHost)
} | {"BadRequest": ValueError}


def error_from_json(document: dict[str, str]) -> Exception:
    if document["error"] == "NotFound":
        return Unavailable(
            "this host's huygensd is of an older release, which cannot answer that: upgrade it"
        )
    return _ERRORS.get(document["error"], HuygensError)(document["message"])


@dataclass(frozen=True)
class Request(Generic[T]):
    route: str
    decode: Callable[[Any], T]
    timeout_s: float
    query: dict[str, Any] = field(default_factory=dict)
    control_socket: str | None = None  # set for an admin command

    def socket(self, run_dir: str) -> str:
        return self.control_socket or os.path.join(run_dir, SOCKET)

    def connection(self) -> HttpConnection:
        query = urlencode(
            {key: value for key, value in self.query.items() if value is not None}, errors="replace"
        )
        target = f"/v1/{self.route}?{query}".removesuffix("?")
        return HttpConnection("POST" if self.control_socket else "GET", target)

    def result(self, http: HttpConnection, response: bytes) -> T:
        """Takes everything that the daemon sent before it closed the connection."""
        try:
            document = json.loads(b"".join([*http.receive(response), *http.receive(b"")]))
            if http.status == 200:
                return self.decode(document)
            error = error_from_json(document)
        except (ValueError, TypeError, LookupError, AttributeError):
            raise Unavailable("huygensd's answer was cut short, or cannot be read") from None
        raise error

    def failure(self, error: OSError, run_dir: str) -> HuygensError:
        if isinstance(error, TimeoutError):
            return Timeout(f"huygensd did not answer within {self.timeout_s:g} s: it may be frozen")
        if self.control_socket and isinstance(
            error, PermissionError | FileNotFoundError | NotADirectoryError
        ):
            return NotPermitted(
                f"this needs the socket {self.control_socket}: run it as root, on the host itself"
            )
        if isinstance(error, PermissionError):
            return NotPermitted(f"this user may not connect to the socket in {run_dir}")
        if isinstance(error, FileNotFoundError | NotADirectoryError | ConnectionRefusedError):
            return not_running(run_dir)
        return Unavailable(f"huygensd cannot be asked just now: {error.strerror}")


def status() -> Request[Status]:
    return Request("status", lambda fields: from_json(Status, fields), 3.0)


def peers() -> Request[list[Peer]]:
    return Request("peers", lambda rows: [from_json(Peer, row) for row in rows], 3.0)


def clocks() -> Request[list[HostClock]]:
    return Request("clocks", lambda rows: [from_json(HostClock, row) for row in rows], 20.0)


def delays() -> Request[list[Delay]]:
    return Request("delays", lambda rows: [from_json(Delay, row) for row in rows], 20.0)


def fabric() -> Request[list[FabricLink]]:
    return Request("fabric", lambda rows: [from_json(FabricLink, row) for row in rows], 20.0)


def trace(src: str, dst: str, network: str | None, timeout: float) -> Request[list[FabricRoute]]:
    check_trace_arguments(src, dst, timeout)
    query = {"src": src, "dst": dst, "network": network, "timeout": timeout}
    return Request(
        "trace", lambda rows: [from_json(FabricRoute, row) for row in rows], timeout + 3 * _SLACK_S, query
    )


def snapshot() -> Request[Snapshot]:
    return Request("snapshot", lambda fields: from_json(Snapshot, fields), 20.0)


def incident_history(seconds: float) -> Request[IncidentHistory]:
    check_history_seconds(seconds)
    return Request(
        "incident_history", lambda fields: from_json(IncidentHistory, fields), 20.0, {"seconds": seconds}
    )


def control_socket() -> Request[str]:
    return Request("control", lambda fields: os.fspath(fields["socket"]), 3.0)


def command(route: str, host: str, source: str, reason: str = "", ttl: float | None = None) -> Request[None]:
    """An admin command. It is sent once `control_socket` is filled in."""
    check_drain_arguments(source, ttl)
    query = {"host": str(host)[:300], "source": source, "reason": sanitize_reason(reason), "ttl": ttl}
    return Request(route, lambda _: None, 8.0, query)


def delay(src: str, dst: str, network: str | None, window: float, timeout: float) -> Request[Delay]:
    check_delay_arguments(src, dst, window, timeout)
    query = {"src": src, "dst": dst, "network": network, "window": window, "timeout": timeout}
    return Request("delay", lambda fields: from_json(Delay, fields), timeout + _SLACK_S, query)
