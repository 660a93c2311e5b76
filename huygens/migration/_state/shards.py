"""Describes a DTensor apart from its process, so that another rank can make it again around its data."""

from collections.abc import Iterable
from typing import Any

import msgspec
import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from huygens.migration._errors import MigrationError


class Sharding(msgspec.Struct, frozen=True, array_like=True):
    mesh: int  # counted in the order of the model's parameters
    placements: tuple[tuple[int, int] | str | None, ...]  # a dimension and a split factor, or a reduction
    shape: tuple[int, ...]  # of the whole tensor
    stride: tuple[int, ...]
    offsets: tuple[int, ...]


def local(tensor: torch.Tensor) -> torch.Tensor:
    return tensor._local_tensor if isinstance(tensor, DTensor) else tensor


def _describe(placement: Any) -> tuple[int, int] | str | None:
    if isinstance(placement, Shard | _StridedShard):
        return placement.dim, getattr(placement, "split_factor", 0)
    return placement.reduce_op if isinstance(placement, Partial) else None


def _placement(description: tuple[int, int] | str | None) -> Any:
    if isinstance(description, tuple):
        dimension, factor = description
        return _StridedShard(dimension, split_factor=factor) if factor else Shard(dimension)
    return Partial(description) if description else Replicate()


class Meshes:
    def __init__(self, tensors: Iterable[torch.Tensor] = ()) -> None:
        self._meshes = list(dict.fromkeys(each.device_mesh for each in tensors if isinstance(each, DTensor)))
        self._shardings: dict[object, Sharding] = {}

    def __bool__(self) -> bool:
        return bool(self._meshes)

    def sharding(self, tensor: torch.Tensor) -> Sharding | None:
        if not isinstance(tensor, DTensor):
            return None
        if not (sharding := self._shardings.get(tensor._spec)):
            if tensor.device_mesh not in self._meshes:
                raise MigrationError("a state_dict holds a DTensor on a mesh that no parameter is on")
            is_partial = any(isinstance(each, Partial) for each in tensor.placements)
            sharding = self._shardings[tensor._spec] = Sharding(
                self._meshes.index(tensor.device_mesh),
                tuple(map(_describe, tensor.placements)),
                tuple(tensor.shape),
                tensor.stride(),
                (0,) * tensor.ndim if is_partial else tuple(tensor.__create_chunk_list__()[0].offsets),
            )
        return sharding

    def tensor(self, data: torch.Tensor, sharding: Sharding | None) -> torch.Tensor:
        if not sharding:
            return data
        placements = [_placement(each) for each in sharding.placements]
        return DTensor.from_local(
            data,
            self._meshes[sharding.mesh],
            placements,
            shape=torch.Size(sharding.shape),
            stride=sharding.stride,
        )
