"""The client for asyncio. It imports asyncio late, since that would triple the cost of `import huygens`."""

from typing import Self

from huygens._types import Delay, Status, Time
from huygens.client import _requests
from huygens.client._base import BaseClient
from huygens.client._requests import Request, T
from huygens.linux.run_dir import socket_path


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

    async def delay(
        self, src: str, dst: str, network: str | None = None, window: float = 10, timeout: float = 3
    ) -> Delay:
        """The one-way delay from any host to any other, over the last `window` seconds."""
        return await self._fetch(_requests.delay(src, dst, network, window, timeout))

    async def delays(self) -> list[Delay]:
        """Every path that is being probed in the mesh, over the last ten seconds."""
        return await self._fetch(_requests.delays())

    async def status(self) -> Status:
        """What this host's daemon knows of itself and of the mesh."""
        return await self._fetch(_requests.status())

    async def _fetch(self, request: Request[T]) -> T:
        import asyncio

        try:
            async with asyncio.timeout(request.timeout_s):
                with socket_path(self._run_dir) as path:
                    reader, writer = await asyncio.open_unix_connection(path)
                try:
                    writer.write(request.message)
                    response = await reader.read()
                finally:
                    writer.close()
        except OSError as error:
            raise request.failure(error, self._run_dir) from None
        return request.result(response)
