"""Lists this host's interfaces, and hears from the kernel when they or their routes change."""

import contextlib
import fcntl
import os
import socket
import struct

import ifaddr

from huygens.core.protocol.address import InterfaceAddress

_SIOCGIFFLAGS, _SIOCGIFHWADDR = 0x8913, 0x8927
_IFF_UP, _IFF_RUNNING = 0x1, 0x40
_RTMGRP = 0x1 | 0x10 | 0x40 | 0x100 | 0x400  # links; and addresses and routes, of IPv4 and IPv6


def _ask(name: str, request: int) -> bytes:
    """What follows the name in struct ifreq. Zeros if the interface has gone."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        return fcntl.ioctl(sock, request, struct.pack("16s24x", os.fsencode(name)))[16:]
    return bytes(24)


def addresses() -> list[InterfaceAddress]:
    """An alias such as eth0:1 counts as its interface."""
    found = []
    for adapter in ifaddr.get_adapters():
        name = adapter.name.partition(":")[0]
        mac, unplugged = _ask(name, _SIOCGIFHWADDR)[2:8], is_unplugged(name)
        for each in adapter.ips:
            ip = each.ip if isinstance(each.ip, str) else each.ip[0]
            found.append(
                InterfaceAddress(name, ip, each.network_prefix, mac.hex() if any(mac) else "", unplugged)
            )
    return found


def index_of(name: str) -> int:
    """0 if there is no such interface."""
    with contextlib.suppress(OSError):
        return socket.if_nametoindex(name)
    return 0


def is_unplugged(name: str) -> bool:
    """Whether it is up, and has no carrier. A bridge or a tunnel is then only unused."""
    (flags,) = struct.unpack_from("=H", _ask(name, _SIOCGIFFLAGS))
    if flags & (_IFF_UP | _IFF_RUNNING) != _IFF_UP:
        return False
    return not any(os.path.exists(f"/sys/class/net/{name}/{entry}") for entry in ("bridge", "tun_flags"))


def is_physical(name: str) -> bool:
    return os.path.exists(f"/sys/class/net/{name}/device")


def change_socket() -> socket.socket:
    """Readable after each change. Read it with `discard`."""
    sock = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, socket.NETLINK_ROUTE)
    sock.bind((0, _RTMGRP))
    return sock


def discard(sock: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while sock.recv(1):
            pass
