"""The two clients, answered by a fake mesh. Timeouts are in real seconds."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from typing import Any

from huygens._errors import NotSynced, OutOfRange, Timeout
from huygens._incidents import Event
from huygens._types import State, Time
from huygens._units import HOUR, SECOND
from huygens.client._async import AsyncClient
from huygens.client._base import BaseClient
from huygens.client._blocking import Client
from huygens.client._requests import Request
from huygens.client._stream import Stream
from huygens.testing._model import Model

_POLL_S = 0.005
_NO_RUN_DIR = "/dev/null/fake-mesh"


class _FakeBase(BaseClient):
    def __init__(self, model: Model, host: str) -> None:
        super().__init__(_NO_RUN_DIR)
        self._model, self._host = model, host

    def __reduce__(self) -> tuple[type, tuple[str]]:
        raise TypeError("a fake mesh lives in one process, so its client cannot be pickled")

    def now(self) -> Time:
        return self._model.time(self._host, self._model.now_ns)

    def time_ns(self) -> int:
        if (now := self.now()).state == State.UNSYNCED:
            raise NotSynced("this host has no mesh time that can be trusted")
        return now.ns

    def convert(self, system_ns: int, /) -> Time:
        """Assumes that the system clock shows mesh time."""
        if abs(system_ns - time.time_ns()) > HOUR and abs(system_ns - self._model.now_ns) > HOUR:
            raise OutOfRange("the system clock has not shown that reading in the last hour")
        return self._model.time(self._host, system_ns)

    def _pauses_until_past(self, instant: int | Time, timeout: float | None) -> Iterator[float]:
        """A fake mesh's time stands still, so a wait advances it."""
        began_ns = self._model.now_ns
        for pause_s in super()._pauses_until_past(instant, timeout):
            if timeout is not None and self._model.now_ns - began_ns >= timeout * SECOND:
                raise Timeout(f"the instant has not surely passed after {timeout:g} s")
            self._model.advance(math.ceil(pause_s * SECOND))
            yield 0

    def _answer(self, request: Request[Any]) -> Any:
        """Stands in for the daemon. The real client has checked the arguments."""
        model, query = self._model, request.query
        routes: dict[str, Callable[[], Any]] = {
            "status": lambda: model.status(self._host),
            "snapshot": model.snapshot,
            "incident_history": lambda: model.history(query["seconds"]),
            "delay": lambda: model.delay(query["src"], query["dst"], query["network"], query["window"]),
            "delays": model.delays,
            "fabric": model.links,
            "trace": lambda: model.trace(query["src"], query["dst"], query["network"]),
            "control": lambda: _NO_RUN_DIR,
            "drain": lambda: model.drain(**query),
            "undrain": lambda: model.undrain(query["host"], query["source"]),
            "forget": lambda: model.forget(query["host"]),
        }
        return routes[request.route]()

    def _poll(self, after: str | None, timeout: float | None) -> Iterator[Event | None]:
        """Yields None when there is no new event, so that the caller can sleep."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            events, after = self._model.events(after)
            yield from events
            if time.monotonic() >= deadline:
                return
            if not events:
                yield None


class FakeClient(_FakeBase, Client):
    def _fetch(self, request: Request[Any]) -> Any:
        return self._answer(request)

    def _follow(self, stream: Stream) -> Generator[Event, None, None]:
        for event in self._poll(stream.after, stream.timeout):
            if event:
                yield event
            else:
                time.sleep(_POLL_S)


class FakeAsyncClient(_FakeBase, AsyncClient):
    async def _fetch(self, request: Request[Any]) -> Any:
        return self._answer(request)

    async def _follow(self, stream: Stream) -> AsyncGenerator[Event, None]:
        for event in self._poll(stream.after, stream.timeout):
            if event:
                yield event
            else:
                await asyncio.sleep(_POLL_S)
