"""Requests to the daemon's JSON API, and their answers, apart from how the bytes travel."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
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
from huygens._incidents import Snapshot, check_drain_arguments, tidy_reason
from huygens._json import from_json
from huygens._types import Delay, HostClock, Peer, Status, check_delay_arguments
from huygens.linux.page_reader import not_running
from huygens.linux.run_dir import SOCKET

T = TypeVar("T")

_SLACK_S = 2.0  # for the daemon to report its own time-out, which says more than ours
_ERRORS: dict[str, type[Exception]] = {
    kind.__name__: kind
    for kind in (CursorExpired, NotPermitted, NotSynced, StreamStale, Timeout, Unavailable, UnknownHost)
} | {"BadRequest": ValueError}


def error_in(document: dict[str, str]) -> Exception:
    return _ERRORS.get(document["error"], HuygensError)(document["message"])


@dataclass(frozen=True)
class Request(Generic[T]):
    target: str
    read: Callable[[Any], T]
    timeout_s: float
    control: str | None = None  # the path of the daemon's other socket, if this is an order

    def socket(self, run_dir: str) -> str:
        return self.control or os.path.join(run_dir, SOCKET)

    @property
    def message(self) -> bytes:
        """In HTTP/1.0 a stream comes without chunks."""
        return f"{'POST' if self.control else 'GET'} {self.target} HTTP/1.0\r\n\r\n".encode()

    def result(self, response: bytes) -> T:
        """Takes everything that the daemon sent before it closed the connection."""
        head, _, body = response.partition(b"\r\n\r\n")
        try:
            document = json.loads(body)
            if head.startswith(b"HTTP/1.1 200 "):
                return self.read(document)
            error = error_in(document)
        except (ValueError, TypeError, LookupError, AttributeError):
            raise Unavailable("huygensd's answer was cut short, or cannot be read") from None
        raise error

    def failure(self, error: OSError, run_dir: str) -> HuygensError:
        if isinstance(error, TimeoutError):
            return Timeout(f"huygensd did not answer within {self.timeout_s:g} s: it may be frozen")
        if self.control and isinstance(error, PermissionError | FileNotFoundError | NotADirectoryError):
            return NotPermitted(f"this needs the socket {self.control}: run it as root, on the host itself")
        if isinstance(error, PermissionError):
            return NotPermitted(f"this user may not connect to the socket in {run_dir}")
        if isinstance(error, FileNotFoundError | NotADirectoryError | ConnectionRefusedError):
            return not_running(run_dir)
        return Unavailable(f"huygensd cannot be asked just now: {error.strerror}")


def status() -> Request[Status]:
    return Request("/v1/status", lambda fields: from_json(Status, fields), 3.0)


def peers() -> Request[list[Peer]]:
    return Request("/v1/peers", lambda rows: [from_json(Peer, row) for row in rows], 3.0)


def clocks() -> Request[list[HostClock]]:
    return Request("/v1/clocks", lambda rows: [from_json(HostClock, row) for row in rows], 20.0)


def delays() -> Request[list[Delay]]:
    return Request("/v1/delays", lambda rows: [from_json(Delay, row) for row in rows], 20.0)


def snapshot() -> Request[Snapshot]:
    return Request("/v1/snapshot", lambda fields: from_json(Snapshot, fields), 20.0)


def control() -> Request[str]:
    return Request("/v1/control", lambda fields: os.fspath(fields["socket"]), 3.0)


def order(verb: str, host: str, source: str, reason: str = "", ttl: float | None = None) -> Request[None]:
    """It is sent once `control` is filled in."""
    check_drain_arguments(source, ttl)
    query = _query(host=str(host)[:300], source=source, reason=tidy_reason(reason), ttl=ttl)
    return Request(f"/v1/{verb}?{query}", lambda _: None, 8.0)


def _query(**values: object) -> str:
    return urlencode({name: value for name, value in values.items() if value is not None}, errors="replace")


def delay(src: str, dst: str, network: str | None, window: float, timeout: float) -> Request[Delay]:
    check_delay_arguments(src, dst, window, timeout)
    text = _query(src=src, dst=dst, network=network, window=window, timeout=timeout)
    return Request(f"/v1/delay?{text}", lambda fields: from_json(Delay, fields), timeout + _SLACK_S)
