"""The two clients, answered by a fake mesh. Time-outs are in real seconds."""

import asyncio
import itertools
import math
import time
from collections.abc import AsyncGenerator, Generator, Iterator

from huygens._errors import NotSynced, OutOfRange
from huygens._incidents import (
    DEFAULT_SOURCE,
    Event,
    Snapshot,
    check_drain_arguments,
    check_watch_timeout,
    tidy_reason,
)
from huygens._types import Delay, State, Status, Time, check_delay_arguments
from huygens._units import HOUR
from huygens.client._async import AsyncClient
from huygens.client._blocking import Client
from huygens.testing._model import Model

_POLL_S = 0.005
_NOWHERE = "/dev/null/fake-mesh"


class _Unpicklable:
    def __reduce__(self) -> tuple[type, tuple[str]]:
        raise TypeError("a fake mesh lives in one process, so its client cannot be pickled")


class FakeClient(_Unpicklable, Client):
    def __init__(self, model: Model, host: str) -> None:
        super().__init__(_NOWHERE)
        self._model, self._host = model, host

    def now(self) -> Time:
        return self._model.time(self._host, self._model.now_ns)

    def time_ns(self) -> int:
        if (now := self.now()).state == State.UNSYNCED:
            raise NotSynced("this host has no mesh time that can be trusted")
        return now.ns

    def convert(self, system_ns: int, /) -> Time:
        """The system clock is taken to show mesh time."""
        if abs(system_ns - time.time_ns()) > HOUR and abs(system_ns - self._model.now_ns) > HOUR:
            raise OutOfRange("the system clock has not shown that reading in the last hour")
        return self._model.time(self._host, system_ns)

    def delay(
        self, src: str, dst: str, network: str | None = None, window: float = 10, timeout: float = 3
    ) -> Delay:
        check_delay_arguments(src, dst, window, timeout)
        return self._model.delay(src, dst, network, window)

    def delays(self) -> list[Delay]:
        return [self.delay(*ends) for ends in itertools.permutations(sorted(self._model.states), 2)]

    def status(self) -> Status:
        return self._model.status(self._host)

    def snapshot(self) -> Snapshot:
        return self._model.snapshot()

    def watch(self, after: str | None = None, timeout: float | None = None) -> Generator[Event, None, None]:
        check_watch_timeout(timeout)
        return self._wait_out(self.poll(after, timeout))

    def poll(self, after: str | None, timeout: float | None) -> Iterator[Event | None]:
        """None is a moment in which nothing happened."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            events, after = self._model.events(after)
            yield from events
            if time.monotonic() >= deadline:
                return
            if not events:
                yield None

    @staticmethod
    def _wait_out(polls: Iterator[Event | None]) -> Generator[Event, None, None]:
        for event in polls:
            if event:
                yield event
            else:
                time.sleep(_POLL_S)

    def drain(
        self, host: str, reason: str = "", source: str = DEFAULT_SOURCE, ttl: float | None = None
    ) -> None:
        check_drain_arguments(source, ttl)
        self._model.drain(host, tidy_reason(reason), source, ttl)

    def undrain(self, host: str, source: str = DEFAULT_SOURCE) -> None:
        check_drain_arguments(source)
        self._model.undrain(host, source)

    def forget(self, host: str) -> None:
        self._model.forget(host)


class FakeAsyncClient(_Unpicklable, AsyncClient):
    def __init__(self, client: FakeClient) -> None:
        super().__init__(_NOWHERE)
        self._client = client

    def now(self) -> Time:
        return self._client.now()

    def time_ns(self) -> int:
        return self._client.time_ns()

    def convert(self, system_ns: int, /) -> Time:
        return self._client.convert(system_ns)

    async def delay(
        self, src: str, dst: str, network: str | None = None, window: float = 10, timeout: float = 3
    ) -> Delay:
        return self._client.delay(src, dst, network, window, timeout)

    async def delays(self) -> list[Delay]:
        return self._client.delays()

    async def status(self) -> Status:
        return self._client.status()

    async def snapshot(self) -> Snapshot:
        return self._client.snapshot()

    def watch(self, after: str | None = None, timeout: float | None = None) -> AsyncGenerator[Event, None]:
        check_watch_timeout(timeout)
        return self._wait_out(self._client.poll(after, timeout))

    @staticmethod
    async def _wait_out(polls: Iterator[Event | None]) -> AsyncGenerator[Event, None]:
        for event in polls:
            if event:
                yield event
            else:
                await asyncio.sleep(_POLL_S)

    async def drain(
        self, host: str, reason: str = "", source: str = DEFAULT_SOURCE, ttl: float | None = None
    ) -> None:
        self._client.drain(host, reason, source, ttl)

    async def undrain(self, host: str, source: str = DEFAULT_SOURCE) -> None:
        self._client.undrain(host, source)

    async def forget(self, host: str) -> None:
        self._client.forget(host)
