"""A state's copy in one block of the host's memory: what a rank keeps, sends and saves."""

import contextlib
import math
import weakref
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import msgspec
import torch

from huygens.migration._errors import MigrationError
from huygens.migration._state.packing import Packed, pack, unpack
from huygens.migration._state.shards import Meshes, Sharding, local

_ALIGNMENT = 64


class TensorSpec(msgspec.Struct, frozen=True, array_like=True):
    dtype: str
    shape: tuple[int, ...]
    stride: tuple[int, ...]  # it is kept, since it can change how sums round
    is_on_gpu: bool
    sharding: Sharding | None

    @property
    def torch_dtype(self) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, self.dtype)
        return dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.torch_dtype.itemsize


class Header(msgspec.Struct, frozen=True, array_like=True):
    structure: bytes
    specs: list[TensorSpec]

    @classmethod
    def of(cls, packed: Packed, meshes: Meshes) -> Self:
        return cls(packed.structure, [_spec(each, meshes) for each in packed.tensors])

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes + -each.nbytes % _ALIGNMENT for each in self.specs)


def _spec(tensor: torch.Tensor, meshes: Meshes) -> TensorSpec:
    data = local(tensor)
    if data.layout != torch.strided or data.is_quantized or hasattr(data, "__tensor_flatten__"):
        raise MigrationError(f"a sparse or quantised tensor, or a {type(data).__name__}, cannot be migrated")
    stride = data.stride() if data.is_contiguous() else torch.empty_like(data, device="meta").stride()
    name = str(data.dtype).removeprefix("torch.")
    return TensorSpec(name, tuple(data.shape), stride, data.is_cuda, meshes.sharding(tensor))


def memory(tensor: torch.Tensor) -> memoryview:
    """The bytes of a dense tensor on the CPU, in the order in which they lie."""
    return tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy().data


class Block:
    """Memory for one list of specs."""

    def __init__(self, header: Header, *, is_pinned: bool = False) -> None:
        self.specs = header.specs
        self.data = torch.empty(header.nbytes, dtype=torch.uint8, pin_memory=is_pinned)

    @cached_property
    def views(self) -> list[torch.Tensor]:
        views, start = [], 0
        for each in self.specs:
            views.append(
                self.data[start : start + each.nbytes]
                .view(each.torch_dtype)
                .as_strided(each.shape, each.stride)
            )
            start += each.nbytes + -each.nbytes % _ALIGNMENT
        return views


class Snapshot:
    def __init__(self, header: Header, block: Block | None = None) -> None:
        self.header, self.block = header, block or Block(header)

    @torch.no_grad()
    def fill(self, packed: Packed) -> Self:
        if packed.tensors:
            torch._foreach_copy_(
                self.block.views, [local(each) for each in packed.tensors], non_blocking=True
            )
        if any(each.is_on_gpu for each in self.header.specs):
            torch.cuda.current_stream().synchronize()
        return self

    def local_state(self) -> Any:
        """With a shard in place of each DTensor. Its tensors are the snapshot's own memory.

        Each has a storage of its own, or `torch.save` would write the whole block for it.
        """
        tensors = [
            torch.frombuffer(memory(each), dtype=each.dtype).as_strided(each.shape, each.stride())
            if each.numel()
            else each.clone()
            for each in self.block.views
        ]
        return unpack(self.header.structure, tensors)

    def packed(
        self, meshes: Meshes, gpu: torch.device | None, shared: frozenset[int] = frozenset()
    ) -> Packed:
        """Its tensors are copies on their own devices, but for the indexes in `shared`."""
        tensors = []
        for index, (view, spec) in enumerate(zip(self.block.views, self.header.specs, strict=True)):
            data = view.to(gpu if spec.is_on_gpu and gpu else "cpu", copy=index not in shared)
            tensors.append(meshes.tensor(data, spec.sharding))
        return Packed(self.header.structure, tensors)


class Snapshots:
    """Reuses the memory of snapshots that are gone. Touching new memory would cost more than the copy."""

    def __init__(self, *, is_pinned: bool) -> None:
        self._is_pinned, self._free = is_pinned, list[Block]()

    def new(self, header: Header) -> Snapshot:
        block = None
        with contextlib.suppress(IndexError):
            while not block or block.specs != header.specs:
                block = None
                block = self._free.pop()
        snapshot = Snapshot(header, block or Block(header, is_pinned=self._is_pinned))
        weakref.finalize(snapshot, self._free.append, snapshot.block)
        return snapshot


def chunks(packed: Packed) -> Iterator[bytes | memoryview]:
    """The bytes of a snapshot of it, without the memory for one."""
    for each in packed.tensors:
        data = local(each).detach().cpu()
        yield memory(data if data.is_contiguous() else data.clone())
        yield bytes(-data.nbytes % _ALIGNMENT)


def dumps(state: object) -> bytes:
    """For a small state."""
    packed = pack(state)
    return msgspec.msgpack.encode((Header.of(packed, Meshes()), b"".join(chunks(packed))))


def loads(data: bytes) -> Any:
    header, body = msgspec.msgpack.decode(data, type=tuple[Header, bytes])
    gpu = torch.device("cuda") if torch.cuda.is_initialized() else None
    memory((snapshot := Snapshot(header)).block.data)[:] = body
    return unpack(header.structure, snapshot.packed(Meshes(), gpu).tensors)
