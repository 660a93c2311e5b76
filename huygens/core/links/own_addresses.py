"""This host's addresses: those of its primary networks, and one on each other subnet that it is on."""

import ipaddress
from collections.abc import Iterator

from huygens._config import MAX_NETWORKS
from huygens.core.protocol.address import (
    DEFAULT_NETWORK,
    InterfaceAddress,
    LocalAddress,
    Route,
    is_link_local,
    is_loopback,
    is_same_scope,
)
from huygens.core.protocol.messages import MAX_GAINED, Member, digest
from huygens.core.settings import Settings


def subnet_name(address: InterfaceAddress) -> str:
    """Such as 10.8.0.0-16 or fd00.8-64: the same on every host, and fit to be a network's name."""
    start = ipaddress.ip_interface(f"{address.ip}/{address.prefix}").network.network_address
    return f"{str(start).rstrip(':').replace(':', '.')}-{address.prefix}"[-32:].lstrip(".-")


def has_subnet(address: InterfaceAddress) -> bool:
    """Whether other hosts could be on its link."""
    is_local = is_loopback(address.ip) or is_link_local(address.ip) or address.ip.startswith("169.254.")
    return not is_local and 0 < address.prefix < (128 if ":" in address.ip else 32)


class OwnAddresses:
    def __init__(self) -> None:
        self.primary: tuple[LocalAddress, ...] = ()
        self.secondary: tuple[LocalAddress, ...] = ()
        self.ips: set[str] = set()
        self.gained: tuple[str, ...] = ()  # the last few that it did not start with
        self.unplugged: set[str] = set()  # the secondary networks whose NIC has no carrier
        self.nat_ip: str | None = None
        self.interfaces: tuple[InterfaceAddress, ...] = ()
        self.given: tuple[LocalAddress, ...] = ()  # the primary ones that the driver found
        self._reported_to: tuple[LocalAddress, ...] = ()
        self._machine = 0

    def update(self, primary: tuple[LocalAddress, ...], interfaces: tuple[InterfaceAddress, ...]) -> None:
        ips = {each.ip for each in primary} | {each.ip for each in interfaces}
        if self.ips:
            self.gained = tuple(each for each in (*self.gained, *sorted(ips - self.ips)) if each in ips)[
                -MAX_GAINED:
            ]
        self.given, self.interfaces, self.ips = primary, interfaces, ips
        self._reported_to = tuple(each for each in self._reported_to if each.ip in self.ips)
        self.primary = tuple(dict.fromkeys(primary + self._reported_to))
        used = [
            each for ours in self.primary for each in interfaces if each.ip == ours.ip and has_subnet(each)
        ]
        self._machine = next((digest(each.mac.encode()) for each in used if each.mac), 0)
        is_outward = not all(is_loopback(each.ip) for each in self.primary)
        self.secondary = tuple(self._other_subnets(interfaces, used))[:MAX_NETWORKS] if is_outward else ()
        no_carrier = {each.ip for each in interfaces if each.is_unplugged}
        self.unplugged = {each.network for each in self.secondary if each.ip in no_carrier}

    def _other_subnets(
        self, interfaces: tuple[InterfaceAddress, ...], used: list[InterfaceAddress]
    ) -> Iterator[LocalAddress]:
        """One address for each interface and each subnet: IPv4 first, and then the one that is in use."""
        taken = {name for each in used for name in (each.interface, subnet_name(each))}
        in_use = {each.ip for each in self.secondary}
        for each in sorted(
            filter(has_subnet, interfaces), key=lambda it: (":" in it.ip, it.ip not in in_use)
        ):
            if each.interface not in taken and (name := subnet_name(each)) not in taken:
                taken |= {each.interface, name}
                yield LocalAddress(name, each.ip)

    def note_report(self, route: Route) -> bool:
        """Debian resolves a host's own name to loopback, but a report shows where others find a coordinator.

        True if the addresses must be updated.
        """
        if self._reported_to or is_loopback(route.local) or route.local not in self.ips or not self.primary:
            return False
        if all(each.network == DEFAULT_NETWORK and is_loopback(each.ip) for each in self.primary):
            self._reported_to = (LocalAddress(DEFAULT_NETWORK, route.local, route.interface),)
        return bool(self._reported_to)

    def worth_saving(self) -> tuple[InterfaceAddress, ...]:
        """A NIC that is dead when the next daemon starts may have no address to show that it mattered."""
        ips = {each.ip for each in self.secondary}
        return tuple(each for each in self.interfaces if each.ip in ips)

    def moved(self, network: str, route: Route) -> Route | None:
        """The route from this host's new address on that network, if the one that it used has gone."""
        for each in () if route.local in self.ips else self.primary + self.secondary:
            if each.network == network and is_same_scope(each.ip, route.local):
                return route._replace(local=each.ip, interface=each.interface)
        return None

    def member(self, settings: Settings) -> Member:
        primary, secondary = (
            tuple((each.network, each.ip) for each in addresses)
            for addresses in (self.primary, self.secondary)
        )
        return Member(
            settings.name, settings.boot_id, settings.port, primary, secondary, self.nat_ip, self._machine
        )
