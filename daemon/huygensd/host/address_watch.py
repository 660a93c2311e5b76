"""Keeps the core told of this host's own addresses, as they change."""

import asyncio
import ipaddress
import time
from collections.abc import Callable, Iterable

from huygens._config import Config
from huygens.core.links.own_addresses import has_subnet
from huygens.core.protocol.address import DEFAULT_NETWORK, InterfaceAddress, LocalAddress, Route
from huygens.linux import addresses, interfaces
from huygensd.host.tuning import HOST
from huygensd.notices import Notices
from huygensd.threads import in_thread

_NO_ADDRESS = "this host has no address in any of [networks], so it probes nobody"

_Found = tuple[tuple[LocalAddress, ...], tuple[InterfaceAddress, ...]]


def _is_valid(address: InterfaceAddress) -> bool:
    """The state file may be damaged."""
    try:
        return (
            str(ipaddress.ip_interface(f"{address.ip}/{address.prefix}").ip) == address.ip
            and address.interface.isprintable()
        )
    except ValueError:
        return False


class AddressWatch:
    def __init__(
        self,
        config: Config,
        set_addresses: Callable[[tuple[LocalAddress, ...], tuple[InterfaceAddress, ...]], None],
        notices: Notices,
        remembered: Iterable[InterfaceAddress],
    ) -> None:
        self._config, self._set_addresses, self._notices = config, set_addresses, notices
        self._on_networks: dict[str, LocalAddress] = {}
        self._physical: set[str] = set()
        self._published: _Found | None = None
        self._all = list(filter(_is_valid, remembered))
        self._take(addresses.usable(config.listen))

    async def run(self, find_routes: Callable[[], None]) -> None:
        """`find_routes` is called after each change, and calls `set_routes`."""
        loop, changed = asyncio.get_running_loop(), asyncio.Event()
        with interfaces.change_socket() as sock:

            def take_change() -> None:
                interfaces.discard(sock)
                changed.set()

            loop.add_reader(sock, take_change)
            try:
                while True:
                    changed.clear()
                    began = time.process_time()
                    self._take(await in_thread(lambda: addresses.usable(self._config.listen)))
                    find_routes()
                    await asyncio.sleep(
                        min(HOST.scan_pause_factor * (time.process_time() - began), HOST.max_scan_pause_s)
                    )
                    await changed.wait()
            finally:
                loop.remove_reader(sock)

    def _has_failed(self, interface: str) -> bool:
        has_vanished = interface in self._physical and not interfaces.index_of(interface)
        return has_vanished or interfaces.is_unplugged(interface)

    def _take(self, found: list[InterfaceAddress]) -> None:
        """A NIC that fails can lose its address. That is kept, so that the failure is seen."""
        addressed = {each.interface for each in found if has_subnet(each)}
        self._physical |= set(filter(interfaces.is_physical, addressed))
        lost = [each for each in self._all if has_subnet(each) and each.interface not in addressed]
        found += [each._replace(is_unplugged=True) for each in lost if self._has_failed(each.interface)]
        self._all, networks = found, self._config.subnets
        in_use = {each.ip for each in self._on_networks.values()}
        self._on_networks |= addresses.addresses_in(
            networks, sorted(found, key=lambda each: each.ip not in in_use)
        )
        self._notices.set("networks", _NO_ADDRESS if networks and not self._on_networks else None)

    def set_routes(self, routes: list[Route]) -> None:
        """Takes those to the coordinators, and passes on whatever has changed."""
        if self._config.networks:
            primary = [self._on_networks[name] for name in self._config.networks if name in self._on_networks]
        else:
            primary = [LocalAddress(DEFAULT_NETWORK, each.local, each.interface) for each in routes]
        if (found := (tuple(dict.fromkeys(primary)), tuple(self._all))) != self._published:
            self._published = found
            self._set_addresses(*found)
