"""Where a datagram goes."""

from typing import NamedTuple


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


def is_loopback(ip: str) -> bool:
    return ip == "::1" or ip.startswith("127.")


def is_link_local(ip: str) -> bool:
    return ip.startswith("fe80:")
