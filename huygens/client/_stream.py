"""Decodes the daemon's stream of events, without I/O."""

import json
import math
import time
from collections.abc import Iterator

from huygens._errors import StreamStale, Unavailable
from huygens._incidents import Event, check_watch_timeout
from huygens._json import from_json
from huygens.client._requests import Request, error_from_json

STALE_S = 2.6  # the daemon sends a line twice a second
_MAX_LINE_BYTES = 1 << 20


class Stream:
    def __init__(self, after: str | None, timeout: float | None) -> None:
        check_watch_timeout(timeout)
        self.after, self.timeout = None if after is None else str(after)[:200], timeout
        self.request: Request[None] = Request("watch", lambda _: None, STALE_S, {"after": self.after})
        self.http = self.request.connection()
        self._deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        self._buffer, self._has_caught_up = b"", False
        self._wait_began = time.monotonic()

    def wait_s(self) -> float | None:
        """How long to wait for more. None once the time is up and all past events were read."""
        self._wait_began = now = time.monotonic()
        if not self._has_caught_up:
            return STALE_S
        return min(self._deadline - now, STALE_S) if now < self._deadline else None

    def time_out(self) -> None:
        """Called when nothing came within `wait_s`. Raises StreamStale, unless the caller's time is up."""
        if not self._has_caught_up or self._deadline - self._wait_began >= STALE_S:
            raise StreamStale(f"huygensd has sent nothing for {STALE_S:g} s: it may be frozen")

    def take(self, data: bytes) -> Iterator[Event]:
        """Empty data is the end of the connection."""
        if not data:
            raise StreamStale("huygensd ended the stream: it may be restarting")
        error = None
        try:
            for fields in map(json.loads, self._lines(data)):  # a later release may add other kinds of line
                if "incident" in fields:
                    yield from_json(Event, fields)
                elif "error" in fields:
                    error = error_from_json(fields)
                    break
                else:
                    self._has_caught_up |= "heartbeat" in fields
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise Unavailable("huygensd's answer cannot be read") from None
        if error:  # outside the `try`, since it may be a ValueError
            raise error

    def _lines(self, data: bytes) -> Iterator[bytes]:
        for part in self.http.receive(data):
            *lines, self._buffer = (self._buffer + part).split(b"\n")
            if len(self._buffer) > _MAX_LINE_BYTES:
                raise ValueError("a line is too long")
            yield from lines
