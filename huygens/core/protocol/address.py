"""Where a datagram goes."""

from typing import NamedTuple

DEFAULT_NETWORK = "default"


class Route(NamedTuple):
    """Both ends of a conversation. Pinning the local one keeps a host with several addresses one host."""

    local: str
    remote: str
    port: int
    interface: int = 0  # only for link-local addresses

    def __str__(self) -> str:
        return f"[{self.remote}]:{self.port}" if ":" in self.remote else f"{self.remote}:{self.port}"


class LocalAddress(NamedTuple):
    network: str
    ip: str
    interface: int = 0


class InterfaceAddress(NamedTuple):
    """One of all the addresses that this host has."""

    interface: str
    ip: str
    prefix: int
    mac: str = ""
    is_unplugged: bool = False  # it is up, but has no carrier


def is_loopback(ip: str) -> bool:
    return ip == "::1" or ip.startswith("127.")


def is_link_local(ip: str) -> bool:
    return ip.startswith("fe80:")


def is_same_scope(one: str, other: str) -> bool:
    """Whether a datagram can go from one to the other."""
    return all(test(one) == test(other) for test in (lambda ip: ":" in ip, is_link_local, is_loopback))
