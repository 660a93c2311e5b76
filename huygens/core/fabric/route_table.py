"""The traced hops of every flow in the mesh. Each path has a slot, and flow f of it is slot * FLOWS + f."""

import contextlib
import ipaddress
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from huygens.core.arrays import Ints
from huygens.core.fabric.tuning import FABRIC
from huygens.core.protocol.messages import Routes, path_id
from huygens.core.protocol.wire import FLOWS, MAX_HOPS

UNKNOWN, BEYOND = 0, -1  # in place of an address's number

_Item = TypeVar("_Item", bound=np.generic)


class PathEnds(NamedTuple):
    src: str
    dst: str
    network: str


def grown(array: NDArray[_Item], rows: int) -> NDArray[_Item]:
    """With rows of zeros at its end."""
    if len(array) >= rows:
        return array
    return np.concatenate((array, np.zeros((rows - len(array), *array.shape[1:]), array.dtype)))


class RouteTable:
    def __init__(self) -> None:
        self.addresses, self.numbers = [""], {"": UNKNOWN}
        self.cable_ends: list[tuple[int, int]] = []  # addresses that could share a /31 or a /30
        self.hops = np.zeros((0, FLOWS, MAX_HOPS), np.int32)
        self.slots: dict[PathEnds, int] = {}
        self.changes = 0
        self.rerouted: list[Ints] = []  # flows that are new or have other hops; the reader clears it
        self._held: dict[str, tuple[int, int, list[PathEnds]]] = {}  # by sender: its instance and digest too
        self._free: list[int] = []
        self._ids = np.zeros(0, np.int64)  # by slot
        self._by_id: Ints | None = None

    def digest(self, name: str, instance: int) -> int:
        held = self._held.get(name)
        return held[1] if held and held[0] == instance else 0

    def senders(self) -> list[tuple[str, int]]:
        """Each with its instance."""
        return [(name, held[0]) for name, held in self._held.items()]

    def slots_from(self, name: str) -> list[int]:
        return [self.slots[ends] for ends in self._held[name][2]]

    def find(self, ids: Ints) -> Ints:
        """The slots of these paths, with -1 for one that has none."""
        if not len(self._ids):
            return np.full(len(ids), -1)
        if self._by_id is None:
            self._by_id = self._ids.argsort()
        places = np.minimum(self._ids[self._by_id].searchsorted(ids), len(self._ids) - 1)
        return np.where(self._ids[self._by_id[places]] == ids, self._by_id[places], -1)

    def take(self, routes: Routes) -> None:
        if routes.name not in self._held and len(self.slots) >= FABRIC.max_paths:
            return
        if not self.digest(routes.name, routes.instance):  # a new daemon has other ports
            self.drop(routes.name)
        paths = {PathEnds(routes.name, each.peer, each.network): each.hops for each in routes.paths}
        words = np.frombuffer(b"".join(paths.values()), "<i2").reshape(-1, FLOWS, MAX_HOPS)
        words = np.where((words > len(routes.addresses)) | (words < BEYOND), UNKNOWN, words)
        words[np.maximum.accumulate(words == BEYOND, axis=2)] = BEYOND
        hops = np.array([UNKNOWN, *map(self._number, routes.addresses), BEYOND], np.int32)[words]
        self._release([ends for ends in self._held.get(routes.name, (0, 0, []))[2] if ends not in paths])
        slots = np.array([self._slot(ends) for ends in paths], np.int64)
        before = self.hops[slots]
        rows, flows = ((before != hops) & (before > UNKNOWN)).any(axis=2).nonzero()
        self.rerouted.append(slots[rows] * FLOWS + flows)
        self.hops[slots], self.changes = hops, self.changes + 1
        self._held[routes.name] = routes.instance, routes.digest, list(paths)

    def drop(self, name: str) -> None:
        if held := self._held.pop(name, None):
            self._release(held[2])
            self.changes += 1

    def _number(self, address: str) -> int:
        if address not in self.numbers and len(self.addresses) < FABRIC.max_addresses:
            self.numbers[address] = len(self.addresses)
            self.addresses.append(address)
            with contextlib.suppress(ValueError):
                parsed = ipaddress.ip_address(address)
                others = (
                    str(type(parsed)(int(parsed) ^ bits))
                    for bits in (1, 3)[: 1 + (int(parsed) % 4 in (1, 2))]
                )
                self.cable_ends += [
                    (self.numbers[address], self.numbers[each]) for each in others if each in self.numbers
                ]
        return self.numbers.get(address, UNKNOWN)

    def _slot(self, ends: PathEnds) -> int:
        if ends not in self.slots:
            if not self._free:
                size = len(self._ids) * 5 // 4 + 16
                self._free = list(reversed(range(len(self._ids), size)))
                self.hops, self._ids = grown(self.hops, size), grown(self._ids, size)
            slot = self.slots[ends] = self._free.pop()
            self._ids[slot], self.hops[slot], self._by_id = path_id(*ends), UNKNOWN, None
            self.rerouted.append(slot * FLOWS + np.arange(FLOWS))
        return self.slots[ends]

    def _release(self, paths: list[PathEnds]) -> None:
        for ends in paths:
            self._free.append(slot := self.slots.pop(ends))
            self._ids[slot], self._by_id = 0, None
