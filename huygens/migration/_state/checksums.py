"""Cheap checksums, which show whether two processes have the same state or the same batch."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from huygens.migration._state.leaves import leaves
from huygens.migration._state.shards import local

_SAMPLED = 512  # elements of a tensor, whose order counts too
_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.int64}


def _of_array(array: Any) -> int:
    return zlib.crc32(array.flat[:: array.size // _SAMPLED | 1].tobytes())


def _of_tensor(tensor: torch.Tensor, *, is_whole: bool) -> int:
    if tensor.layout != torch.strided or tensor.is_nested or not (data := local(tensor).detach()).numel():
        return 0
    words = data.reshape(-1).view(_WORDS[data.itemsize])
    total = int(words.sum(dtype=words.dtype)) if is_whole else 0
    return zlib.crc32(words[:: len(words) // _SAMPLED | 1].cpu().numpy().tobytes(), total % (1 << 32))


def _of_leaf(value: Any, depth: int, *, is_whole: bool) -> object:
    if isinstance(value, torch.Tensor):
        return _of_tensor(value, is_whole=is_whole)
    if isinstance(value, np.ndarray):
        return (
            None if value.dtype.hasobject else zlib.crc32(value.tobytes()) if is_whole else _of_array(value)
        )
    if isinstance(value, str | bytes | int | float | np.generic):
        return value
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    members = tuple(value) if isinstance(value, tuple | list) else getattr(value, "__dict__", None)
    return (
        _checksum(members, depth - 1, is_whole=is_whole)
        if depth and isinstance(members, tuple | Mapping)
        else None
    )


def _checksum(state: Any, depth: int, *, is_whole: bool) -> int:
    sums = (
        zlib.crc32(ascii((path, _of_leaf(each, depth, is_whole=is_whole))).encode())
        for path, each in leaves(state)
    )
    return sum(sums) % (1 << 32)


def of_state(state: Any) -> int:
    """Every bit of a tensor counts, and the order of a dict's keys does not."""
    return _checksum(state, 2, is_whole=True)


def of_batch(batch: Any, before: int) -> int:
    """It goes on from that of the batch before, and reads only a sample of each tensor."""
    return zlib.crc32(_checksum(batch, 2, is_whole=False).to_bytes(4), before)
