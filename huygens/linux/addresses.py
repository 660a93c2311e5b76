"""Finds this host's addresses, and the routes from them to others."""

import contextlib
import ipaddress
import socket
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from huygens._config import Endpoint, Subnet, scope_of
from huygens.core.protocol.address import InterfaceAddress, LocalAddress, Route, is_link_local
from huygens.linux import interfaces

_MAX_ADDRESSES = 4  # of one name


class Remote(NamedTuple):
    ip: str
    port: int
    interface: int


def _bare_ip(ip: str) -> str:
    return ip.partition("%")[0].removeprefix("::ffff:")


def resolve(endpoint: Endpoint) -> list[Remote]:
    """Blocks until the name service answers. Raises OSError."""
    try:
        answers = socket.getaddrinfo(*endpoint, type=socket.SOCK_DGRAM)
    except UnicodeError:
        raise OSError(0, "not a valid host name") from None
    found = [
        Remote(_bare_ip(str(ip)), int(port), rest[1] if rest else 0) for *_, (ip, port, *rest) in answers
    ]
    return list(dict.fromkeys(found))[:_MAX_ADDRESSES]


def _listen_ip(listen: Endpoint) -> str | None:
    """The listening address, or None if it is the wildcard."""
    address = ipaddress.ip_address(_bare_ip(listen.host))
    return None if address.is_unspecified else str(address)


@contextlib.contextmanager
def connect(remote: Remote, kind: socket.SocketKind, timeout: float | None = None) -> Iterator[socket.socket]:
    is_ipv6 = ":" in remote.ip
    with socket.socket(socket.AF_INET6 if is_ipv6 else socket.AF_INET, kind) as sock:
        sock.settimeout(timeout)
        sock.connect((remote.ip, remote.port, 0, remote.interface) if is_ipv6 else (remote.ip, remote.port))
        yield sock


def route_to(remote: Remote, listen: Endpoint) -> Route:
    """Asks the routing table which address of ours the remote would see. Sends nothing. Raises OSError."""
    is_ipv6, listen_ip = ":" in remote.ip, _listen_ip(listen)
    if listen.host != "::" and is_ipv6 != (":" in _bare_ip(listen.host)):
        raise OSError(0, f"it has an IPv{6 if is_ipv6 else 4} address, but `listen` is {listen}")
    if is_link_local(remote.ip) and not remote.interface:
        raise OSError(0, f"a link-local address needs its interface, as in {remote.ip}%eth0")
    with connect(remote, socket.SOCK_DGRAM) as sock:
        return Route(listen_ip or _bare_ip(sock.getsockname()[0]), remote.ip, remote.port, remote.interface)


def interfaces_of(ips: Collection[str]) -> list[str]:
    return sorted({each.interface for each in interfaces.addresses() if each.ip in ips})


def usable(listen: Endpoint) -> list[InterfaceAddress]:
    """This host's addresses at which a daemon that listens there can be reached."""
    found = interfaces.addresses()
    if listen_ip := _listen_ip(listen):
        scope = listen.host.partition("%")[2]
        listed = [each for each in found if each.ip == listen_ip and scope in ("", each.interface)]
        return listed or [InterfaceAddress(scope, listen_ip, 0)]
    return [each for each in found if ":" not in each.ip or listen.host == "::"]


def addresses_in(networks: dict[str, Subnet], ours: Iterable[InterfaceAddress]) -> dict[str, LocalAddress]:
    """The first address on each network on which there is one."""
    found: dict[str, LocalAddress] = {}
    for each in ours if networks else ():
        for name, subnet in networks.items():
            if ipaddress.ip_address(each.ip) in subnet and scope_of(subnet) in (None, each.interface):
                index = interfaces.index_of(each.interface) if is_link_local(each.ip) else 0
                found.setdefault(name, LocalAddress(name, each.ip, index))
    return found
