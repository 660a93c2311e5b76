"""The switches of a simulated Clos fabric: its equal-cost routes, and the addresses that answer a trace."""

import ipaddress
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

Answers = Literal["inbound", "outbound", "loopback", "none"]
Hop = tuple[str, str]  # two switches, by name

_CABLES, _GATEWAYS, _LOOPBACKS = (ipaddress.ip_address(f"100.{each}.0.0") for each in (64, 100, 110))


class Clos:
    """Racks are dealt to pods in turn. Each pod has its own spines, each with `cores` above it."""

    def __init__(self, racks: int, spines: int, pods: int = 1, cores: int = 2) -> None:
        self._racks, self._spines, self._pods, self._cores = racks, spines, pods, cores
        self.cables = list(self._find_cables())  # the lower switch first
        self._interfaces: dict[Hop, str] = {}  # a switch's address toward another
        for number, (lower, upper) in enumerate(self.cables):
            self._interfaces[lower, upper] = str(_CABLES + 2 * number)
            self._interfaces[upper, lower] = str(_CABLES + 2 * number + 1)
        names = dict.fromkeys(name for cable in self.cables for name in cable)
        self._loopbacks = {name: str(_LOOPBACKS + number) for number, name in enumerate(names, 1)}
        self._gateways = {f"leaf{rack + 1}": str(_GATEWAYS + 256 * (rack + 1) + 1) for rack in range(racks)}
        self.switch_at = {address: hop[0] for hop, address in self._interfaces.items()}
        self.switch_at |= {
            address: name for name, address in (*self._loopbacks.items(), *self._gateways.items())
        }

    def _spine(self, rack: int, plane: int) -> str:
        return f"spine{rack % self._pods * self._spines + plane + 1}"

    def _find_cables(self) -> Iterator[Hop]:
        for plane in range(self._spines):
            yield from ((f"leaf{rack + 1}", self._spine(rack, plane)) for rack in range(self._racks))
            for core in range(self._cores) if self._pods > 1 else ():
                for pod in range(self._pods):
                    yield self._spine(pod, plane), f"core{plane * self._cores + core + 1}"

    def route(self, src_rack: int, dst_rack: int, hashed: int) -> list[str]:
        """The switches that a flow with this hash crosses."""
        if src_rack == dst_rack:
            return [f"leaf{src_rack + 1}"]
        core, plane = divmod(hashed, self._spines)
        up, down = self._spine(src_rack, plane), self._spine(dst_rack, plane)
        between = [up] if up == down else [up, f"core{plane * self._cores + core % self._cores + 1}", down]
        return [f"leaf{src_rack + 1}", *between, f"leaf{dst_rack + 1}"]

    def answers(self, route: list[str], how: Answers, hashed: int) -> list[str]:
        """The address that each switch of a route answers from. `hashed` picks its way back to the sender."""
        if how == "loopback":
            return [self._loopbacks[name] for name in route]
        addresses = [self._gateways[route[0]]]
        for place, (before, name) in enumerate(pairwise(route), 1):
            if how == "outbound" and place == len(route) - 1:
                before = self._spine(int(name.removeprefix("leaf")) - 1, hashed % self._spines)
            addresses.append(self._interfaces[name, before])
        return addresses
