"""Splits a nested state into its tensors and a pickle of the rest, which can hold only plain values."""

import collections
import io
import pickle
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from huygens.migration._errors import MigrationError

_PLAIN = collections.OrderedDict, collections.Counter, complex, torch.Size, torch.device


def _tensor(index: int) -> Any:
    raise NotImplementedError("it stands for a tensor in a pickle, and the unpickler supplies its own")


def _numpy(dtype: str, shape: tuple[int, ...] | None, data: bytes) -> Any:
    array = np.frombuffer(data, dtype).copy()
    return array[0] if shape is None else array.reshape(shape)


def _allowed() -> list[Any]:
    """What `torch.load` takes by default, with what the trainer has added to that."""
    return [
        *_PLAIN,
        *(each[0] if isinstance(each, tuple) else each for each in torch.serialization.get_safe_globals()),
    ]


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, substitute: Callable[[torch.Tensor], torch.Tensor] | None) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.tensors: list[torch.Tensor] = []
        self._substitute = substitute

    def reducer_override(self, value: Any) -> Any:
        """Pickle calls it for all but its built-in types."""
        if isinstance(value, torch.Tensor):
            self.tensors.append(self._substitute(value) if self._substitute else value)
            return _tensor, (len(self.tensors) - 1,)
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcU":
            shape = value.shape if isinstance(value, np.ndarray) else None
            return _numpy, (value.dtype.str, shape, value.tobytes())
        kind = value if isinstance(value, type) else type(value)
        if value is _tensor or value is _numpy or kind in _PLAIN or kind is torch.dtype or kind in _allowed():
            return NotImplemented
        raise MigrationError(
            f"a state_dict holds more than tensors and plain values: {kind.__module__}.{kind.__name__}"
        )


class _Unpickler(pickle.Unpickler):
    def __init__(self, structure: bytes, tensors: Sequence[Any]) -> None:
        super().__init__(io.BytesIO(structure))
        self._own = {"_tensor": tensors.__getitem__, "_numpy": _numpy}

    def find_class(self, module: str, name: str) -> Any:
        """Ours are found by name alone, since checkpoints outlast this module's place."""
        if module.startswith("huygens.") and name in self._own:
            return self._own[name]
        if module == "torch" and isinstance(dtype := vars(torch).get(name), torch.dtype):
            return dtype
        for each in _allowed():
            if (each.__module__, each.__qualname__) == (module, name):
                return each
        raise MigrationError(f"a state holds more than tensors and plain values: {module}.{name}")


class Packed(NamedTuple):
    structure: bytes
    tensors: list[torch.Tensor]  # not copies


def pack(state: object, substitute: Callable[[torch.Tensor], torch.Tensor] | None = None) -> Packed:
    pickler = _Pickler(file := io.BytesIO(), substitute)
    pickler.dump(state)
    return Packed(file.getvalue(), pickler.tensors)


def unpack(structure: bytes, tensors: Sequence[Any]) -> Any:
    """It runs none of the sender's code."""
    return _Unpickler(structure, tensors).load()
