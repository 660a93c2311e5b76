"""Keeps the core told of the coordinators' addresses, and of this host's own."""

import asyncio
import time
from collections.abc import Callable

from huygens._config import Config, Endpoint
from huygens.core.agent import DEFAULT_NETWORK
from huygens.core.cluster.coordinator_client import CoordinatorClient
from huygens.core.protocol.address import LocalAddress, Route
from huygens.linux import addresses
from huygensd.host.tuning import HOST
from huygensd.notices import Notices
from huygensd.threads import in_thread

_NO_ADDRESS = "this host has no address in any of [networks], so it probes nobody"


class Resolver:
    def __init__(
        self,
        config: Config,
        client: CoordinatorClient,
        set_addresses: Callable[[tuple[LocalAddress, ...]], None],
        now_ns: Callable[[], int],
        notices: Notices,
    ) -> None:
        self._config, self._client, self._set_addresses = config, client, set_addresses
        self._now_ns, self._notices = now_ns, notices
        self._coordinators, self._relisted = config.coordinators, asyncio.Event()
        self._routes: dict[Endpoint, tuple[Route, ...]] = {}
        self._watches: list[asyncio.Task[None]] = []
        self._on_networks: dict[str, LocalAddress] = {}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._watch_networks())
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
                routes = []
                for remote in remotes:
                    try:
                        routes.append(addresses.route_to(remote, self._config.listen))
                    except OSError as error:
                        problem = f"cannot be reached: {error.strerror}"
                self._routes[endpoint] = tuple(routes) or self._routes.get(endpoint, ())
                client.locate(rank, self._routes[endpoint], problem)
                self._publish()
            await asyncio.sleep(HOST.resolve_retry_s)

    async def _watch_networks(self) -> None:
        networks = self._config.networks
        while networks:
            self._on_networks |= await in_thread(
                lambda: addresses.addresses_in(networks, self._config.listen)
            )
            self._notices.set("networks", None if self._on_networks else _NO_ADDRESS)
            self._publish()
            await asyncio.sleep(HOST.resolve_retry_s * (5 if len(self._on_networks) == len(networks) else 1))

    def _publish(self) -> None:
        if self._config.networks:
            found = [self._on_networks[name] for name in self._config.networks if name in self._on_networks]
        else:
            found = [
                LocalAddress(DEFAULT_NETWORK, to.local, to.interface)
                for endpoint in self._coordinators
                for to in self._routes.get(endpoint, ())
            ]
        self._set_addresses(tuple(dict.fromkeys(found)))
