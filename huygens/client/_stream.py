"""Reads the daemon's stream of events, apart from how the bytes travel."""

import json
import math
import time
from collections.abc import Iterator
from urllib.parse import urlencode

from huygens._errors import StreamStale, Unavailable
from huygens._incidents import Event, check_watch_timeout
from huygens._json import from_json
from huygens.client._requests import Request, error_in

STALE_S = 2.6  # the daemon sends a line twice a second
_MAX_LINE_BYTES = 1 << 20


class Stream:
    def __init__(self, after: str | None, timeout: float | None) -> None:
        check_watch_timeout(timeout)
        query = "" if after is None else "?" + urlencode({"after": str(after)[:200]}, errors="replace")
        self.request: Request[None] = Request(f"/v1/watch{query}", lambda _: None, STALE_S)
        self._deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        self._buffer, self._has_head, self._has_caught_up = b"", False, False
        self._heard = time.monotonic()

    def wait_s(self) -> float | None:
        """How long to wait for more. None once the time is up and the past has been told."""
        self._heard = now = time.monotonic()
        if not self._has_caught_up:
            return STALE_S
        return min(self._deadline - now, STALE_S) if now < self._deadline else None

    def time_out(self) -> None:
        """Nothing came within `wait_s`."""
        if not self._has_caught_up or self._deadline - self._heard >= STALE_S:
            raise StreamStale(f"huygensd has sent nothing for {STALE_S:g} s: it may be frozen")

    def take(self, data: bytes) -> Iterator[Event]:
        """Empty data is the end of the connection."""
        if not data:
            raise StreamStale("huygensd ended the stream: it may be restarting")
        self._buffer += data
        if not self._has_head and b"\r\n\r\n" in self._buffer:
            self._has_head, self._buffer = True, self._buffer.partition(b"\r\n\r\n")[2]
        lines: list[bytes] = []
        if self._has_head:
            *lines, self._buffer = self._buffer.split(b"\n")
        if len(self._buffer) > _MAX_LINE_BYTES:
            raise Unavailable("huygensd's answer cannot be read")
        for line in lines:
            if event := self._read(line):
                yield event

    def _read(self, line: bytes) -> Event | None:
        """A later release may add other kinds of line."""
        try:
            fields = json.loads(line)
            if "incident" in fields:
                return from_json(Event, fields)
            self._has_caught_up |= "heartbeat" in fields
            error = error_in(fields) if "error" in fields else None
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise Unavailable("huygensd's answer cannot be read") from None
        if error:
            raise error
        return None
