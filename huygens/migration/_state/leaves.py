"""Walks a state_dict, and the objects that another refers to."""

import itertools
import types
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch

Path = tuple[Any, ...]
_MAX_DEPTH, _MAX_ITEMS, _MAX_OBJECTS = 6, 64, 5000


def leaves(state: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(state, Mapping) or type(state) in (list, tuple):
        for key, value in state.items() if isinstance(state, Mapping) else enumerate(state):
            yield from leaves(value, (*path, key))
    else:
        yield path, state


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def replaced(state: Any, path: Path, value: Any) -> Any:
    """Changes the state in place, but for its tuples."""
    if not path:
        return value
    if type(state) is tuple:
        return tuple(replaced(list(state), path, value))
    state[path[0]] = replaced(state[path[0]], path[1:], value)
    return state


class Reference(NamedTuple):
    name: str  # such as "sampler.generator"
    owner: Any
    key: Any
    value: Any


def _members(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, type | types.ModuleType | torch.Tensor):
        return {}
    if isinstance(value, types.FunctionType):
        return dict(enumerate(value.__closure__ or ()))
    if isinstance(value, types.MethodType):
        return {"__self__": value.__self__}
    if isinstance(value, types.CellType):
        try:
            return {"cell_contents": value.cell_contents}
        except ValueError:  # it is empty
            return {}
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return (
            {key: each for key, each in items if isinstance(key, str | int)}
            if len(value) <= _MAX_ITEMS
            else {}
        )
    members = object.__getattribute__(value, "__dict__") if type(value).__dictoffset__ else {}
    return {key: each for key, each in members.items() if key != "_iterator"}  # a DataLoader's


def references(root: Any) -> Iterator[Reference]:
    """The nearest come first. The search is bounded, since a dataset may hold millions of objects."""

    def search() -> Iterator[Reference]:
        queue, seen = deque([("", root, 0)]), {id(root)}
        while queue:
            prefix, owner, depth = queue.popleft()
            for key, value in list(_members(owner).items()):
                yield Reference(name := f"{prefix}{key}", owner, key, value)
                if depth < _MAX_DEPTH and id(value) not in seen:
                    seen.add(id(value))
                    queue.append((f"{name}.", value, depth + 1))

    return itertools.islice(search(), _MAX_OBJECTS)
