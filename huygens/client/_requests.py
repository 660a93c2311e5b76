"""Requests to the daemon's JSON API, and their answers, apart from how the bytes travel."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from urllib.parse import urlencode

from huygens._errors import HuygensError, NotPermitted, NotSynced, Timeout, Unavailable, UnknownHost
from huygens._json import from_json
from huygens._types import Delay, HostClock, Peer, Status, check_delay_arguments
from huygens.linux.page_reader import not_running

T = TypeVar("T")

_SLACK_S = 2.0  # for the daemon to report its own time-out, which says more than ours
_ERRORS: dict[str, type[Exception]] = {
    kind.__name__: kind for kind in (NotPermitted, NotSynced, Timeout, Unavailable, UnknownHost)
} | {"BadRequest": ValueError}


@dataclass(frozen=True)
class Request(Generic[T]):
    target: str
    read: Callable[[Any], T]
    timeout_s: float

    @property
    def message(self) -> bytes:
        return f"GET {self.target} HTTP/1.1\r\nHost: huygensd\r\nConnection: close\r\n\r\n".encode()

    def result(self, response: bytes) -> T:
        """Takes everything that the daemon sent before it closed the connection."""
        head, _, body = response.partition(b"\r\n\r\n")
        try:
            document = json.loads(body)
            if head.startswith(b"HTTP/1.1 200 "):
                return self.read(document)
            error = _ERRORS.get(document["error"], HuygensError)(document["message"])
        except (ValueError, TypeError, LookupError, AttributeError):
            raise Unavailable("huygensd's answer was cut short, or cannot be read") from None
        raise error

    def failure(self, error: OSError, run_dir: str) -> HuygensError:
        if isinstance(error, TimeoutError):
            return Timeout(f"huygensd did not answer within {self.timeout_s:g} s: it may be frozen")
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


def delay(src: str, dst: str, network: str | None, window: float, timeout: float) -> Request[Delay]:
    check_delay_arguments(src, dst, window, timeout)
    query = {"src": src, "dst": dst, "network": network, "window": window, "timeout": timeout}
    text = urlencode({name: value for name, value in query.items() if value is not None}, errors="replace")
    return Request(f"/v1/delay?{text}", lambda fields: from_json(Delay, fields), timeout + _SLACK_S)
