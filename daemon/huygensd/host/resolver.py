"""Keeps the core told of the coordinators' addresses, and of the routes to them."""

import asyncio
import time
from collections.abc import Callable

from huygens._config import Config, Endpoint
from huygens.core.cluster.coordinator_client import CoordinatorClient
from huygens.core.protocol.address import Route
from huygens.linux import addresses
from huygensd.host.tuning import HOST
from huygensd.threads import in_thread


class Resolver:
    def __init__(
        self,
        config: Config,
        client: CoordinatorClient,
        set_routes: Callable[[list[Route]], None],
        now_ns: Callable[[], int],
    ) -> None:
        self._listen, self._client, self._set_routes, self._now_ns = config.listen, client, set_routes, now_ns
        self._coordinators, self._relisted = config.coordinators, asyncio.Event()
        self._remotes: dict[Endpoint, tuple[list[addresses.Remote], str]] = {}  # with why there may be none
        self._routes: dict[Endpoint, tuple[Route, ...]] = {}
        self._watches: list[asyncio.Task[None]] = []

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                self._relisted.clear()
                self._watches = [
                    group.create_task(self._watch(*each)) for each in enumerate(self._coordinators)
                ]
                await self._relisted.wait()

    def relist(self, coordinators: tuple[Endpoint, ...]) -> None:
        for watch in self._watches:
            watch.cancel()
        self._coordinators = coordinators
        self._relisted.set()

    async def _watch(self, rank: int, endpoint: Endpoint) -> None:
        """What was last known is kept through failures: a name service outage must not stop the mesh."""
        client = self._client
        remotes: list[addresses.Remote] = []
        hung: set[asyncio.Future[list[addresses.Remote]]] = set()
        problem, resolved = "", -HOST.resolve_refresh_s
        while True:
            if time.monotonic() - resolved >= HOST.resolve_refresh_s or not client.answers(
                self._now_ns(), rank
            ):
                if len(hung) < HOST.max_hung_lookups:
                    hung.add(in_thread(lambda: addresses.resolve(endpoint)))
                done, hung = await asyncio.wait(
                    hung, timeout=HOST.resolve_hung_s, return_when=asyncio.FIRST_COMPLETED
                )
                problem, resolved = "cannot be resolved: the name service does not answer", time.monotonic()
                for lookup in done:
                    try:
                        remotes = lookup.result()
                    except OSError as error:
                        problem = f"cannot be resolved: {error.strerror}. Check the name, or give an address"
                self._remotes[endpoint] = remotes, problem
                self.find_routes()
            await asyncio.sleep(HOST.resolve_retry_s)

    def find_routes(self) -> None:
        """Call too when this host's addresses or routes change."""
        for rank, endpoint in enumerate(self._coordinators):
            if endpoint in self._remotes:
                (remotes, problem), routes = self._remotes[endpoint], []
                for remote in remotes:
                    try:
                        routes.append(addresses.route_to(remote, self._listen))
                    except OSError as error:
                        problem = f"cannot be reached: {error.strerror}"
                self._routes[endpoint] = tuple(routes) or self._routes.get(endpoint, ())
                self._client.locate(rank, self._routes[endpoint], problem)
        self._set_routes([route for each in self._coordinators for route in self._routes.get(each, ())])
