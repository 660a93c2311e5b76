"""The client for asyncio. It imports asyncio late, since that would triple the cost of `import huygens`."""

import contextlib
import dataclasses
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Self

from huygens._fabric import FabricLink, FabricRoute
from huygens._incidents import DEFAULT_SOURCE, Event, IncidentHistory, Snapshot
from huygens._status import Status
from huygens._types import Delay, Time
from huygens.client import _requests
from huygens.client._base import BaseClient
from huygens.client._http import HttpConnection
from huygens.client._requests import Request, T
from huygens.client._stream import Stream
from huygens.linux.run_dir import socket_path

if TYPE_CHECKING:
    from asyncio import StreamReader, StreamWriter


class AsyncClient(BaseClient):
    """Like `Client`. The calls that wait are coroutines; those that only read the shared page are not."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def wait_sync(self, timeout: float | None = None) -> Time:
        """Waits until this host is synced, even if the daemon has yet to start. Raises Timeout."""
        import asyncio

        for pause_s in self._pauses_until_synced(timeout):
            await asyncio.sleep(pause_s)
        return self.now()

    async def commit_wait(self, instant: int | Time, timeout: float | None = None) -> None:
        """Waits until mesh time has surely passed the instant, which for a Time is its `latest_ns`.

        From then on every host's `latest_ns` is later. Raises NotSynced or Timeout.
        """
        import asyncio

        for pause_s in self._pauses_until_past(instant, timeout):
            await asyncio.sleep(pause_s)

    async def delay(
        self, src: str, dst: str, network: str | None = None, window: float = 10, timeout: float = 3
    ) -> Delay:
        """The one-way delay from any host to any other, over the last `window` seconds."""
        return await self._fetch(_requests.delay(src, dst, network, window, timeout))

    async def delays(self) -> list[Delay]:
        """Every path that is being probed in the mesh, over the last ten seconds."""
        return await self._fetch(_requests.delays())

    async def fabric(self) -> list[FabricLink]:
        """Each direction of each known link between switches, the worst first."""
        return await self._fetch(_requests.fabric())

    async def trace(
        self, src: str, dst: str, network: str | None = None, timeout: float = 20
    ) -> list[FabricRoute]:
        """The equal-cost routes from any host to any other. After `timeout`, with the hops so far."""
        return await self._fetch(_requests.trace(src, dst, network, timeout))

    async def status(self) -> Status:
        """What this host's daemon knows of itself and of the mesh."""
        return await self._fetch(_requests.status())

    async def snapshot(self) -> Snapshot:
        """Every host and every open incident, at one instant, with the cursor to watch from."""
        return await self._fetch(_requests.snapshot())

    async def incident_history(self, seconds: float) -> IncidentHistory:
        """The incidents that were open in the last `seconds`, resolved ones too, and a cursor."""
        return await self._fetch(_requests.incident_history(seconds))

    def watch(self, after: str | None = None, timeout: float | None = None) -> AsyncGenerator[Event, None]:
        """The changes after a cursor, in order; without one, the open incidents and then the changes.

        It ends after `timeout` seconds. It raises StreamStale or CursorExpired rather than miss anything.
        """
        return self._follow(Stream(after, timeout))

    async def drain(
        self, host: str, reason: str = "", source: str = DEFAULT_SOURCE, ttl: float | None = None
    ) -> None:
        """Asks controllers to move work off a host, until `undrain` or for `ttl` seconds. For root."""
        await self._command(_requests.command("drain", host, source, reason, ttl))

    async def undrain(self, host: str, source: str = DEFAULT_SOURCE) -> None:
        """Ends one source's drain, if there is one. Those of other sources stay. For root."""
        await self._command(_requests.command("undrain", host, source))

    async def forget(self, host: str) -> None:
        """Removes a host that is gone for good, and resolves its incidents. For root."""
        await self._command(_requests.command("forget", host, DEFAULT_SOURCE))

    async def _command(self, request: Request[None]) -> None:
        path = await self._fetch(_requests.control_socket())
        await self._fetch(dataclasses.replace(request, control_socket=path))

    async def _send(self, request: Request[T], http: HttpConnection) -> "tuple[StreamReader, StreamWriter]":
        import asyncio

        with socket_path(request.socket(self._run_dir)) as path:
            reader, writer = await asyncio.open_unix_connection(path)
        writer.write(http.request)
        return reader, writer

    async def _fetch(self, request: Request[T]) -> T:
        import asyncio

        http = request.connection()
        try:
            async with asyncio.timeout(request.timeout_s):
                reader, writer = await self._send(request, http)
                with contextlib.closing(writer):
                    response = await reader.read()
        except OSError as error:
            raise request.failure(error, self._run_dir) from None
        return request.result(http, response)

    async def _follow(self, stream: Stream) -> AsyncGenerator[Event, None]:
        import asyncio

        try:
            reader, writer = await self._send(stream.request, stream.http)
        except OSError as error:
            raise stream.request.failure(error, self._run_dir) from None
        with contextlib.closing(writer):
            while (wait_s := stream.wait_s()) is not None:
                try:
                    async with asyncio.timeout(wait_s):
                        data = await reader.read(1 << 16)
                except TimeoutError:
                    stream.time_out()
                    return
                except OSError:
                    data = b""
                for event in stream.take(data):
                    yield event
