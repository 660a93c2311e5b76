"""What a loader carries from epoch to epoch: its own generators, and its iterables' counters and orders."""

import copy
import random
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from huygens.migration._state import checksums
from huygens.migration._state.leaves import Reference, references

_MAX_ITEMS = 20_000  # of an order, which every rank gets in every step


def _generator_state(value: Any) -> Any:
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, np.random.RandomState):
        return value.get_state(legacy=False)
    if isinstance(value, torch.Generator):
        return value.get_state()
    is_seeded = isinstance(value, random.Random) and not isinstance(value, random.SystemRandom)
    return value.getstate() if is_seeded else None


def _restore_generator(value: Any, state: Any) -> None:
    if isinstance(value, np.random.Generator):
        value.bit_generator.state = state
    elif isinstance(value, random.Random):
        value.setstate(state)
    else:
        value.set_state(state)


def _is_counter_or_order(reference: Reference) -> bool:
    _, owner, _, value = reference
    if not isinstance(owner, Iterable) or isinstance(owner, dict | list | tuple | DataLoader):
        return False
    if isinstance(value, np.ndarray | torch.Tensor):
        return value.ndim == 1 and len(value) <= _MAX_ITEMS and "int" in str(value.dtype)
    if type(value) is list:
        return len(value) <= _MAX_ITEMS and all(type(each) in (int, str) for each in value)
    return value is None or type(value) is int


class LoaderAttributes:
    def __init__(self, loader: object) -> None:
        self._loader = loader
        self._initial, self._initial_names = self._read(), {each.name for each in references(loader)}

    def _read(self) -> dict[str, Any]:
        found = {}
        for each in references(self._loader):
            if (state := _generator_state(each.value)) is not None:
                found[each.name] = state
            elif _is_counter_or_order(each):
                found[each.name] = copy.deepcopy(each.value)
        return found

    def changed(self) -> dict[str, Any]:
        """Generators count always, since another process may have seeded them differently."""
        generators = {
            each.name for each in references(self._loader) if _generator_state(each.value) is not None
        }
        return {
            name: value
            for name, value in self._read().items()
            if name in generators
            or name not in self._initial
            or checksums.of_state(value) != checksums.of_state(self._initial[name])
        }

    def restore(self, changed: dict[str, Any]) -> None:
        """An attribute may be missing now, or may have been missing then."""
        values, found = self._initial | changed, list(references(self._loader))
        owners = {each.name: each.value for each in found} | {"": self._loader}
        for each in found:
            if _generator_state(each.value) is not None and each.name in values:
                _restore_generator(each.value, values.pop(each.name))
            elif _is_counter_or_order(each) and each.name not in values.keys() | self._initial_names:
                delattr(each.owner, each.key)
        for name, value in values.items():
            owner, _, key = name.rpartition(".")
            if _is_counter_or_order(Reference(name, owners.get(owner), key, value)):
                setattr(owners[owner], key, copy.deepcopy(value))

    def restart_workers(self) -> None:
        """Persistent workers' generators go on from epoch to epoch, where nothing can read or set them."""
        for each in (self._loader, *(each.value for each in references(self._loader))):
            if isinstance(each, DataLoader) and each.persistent_workers:
                each._iterator = None
