"""Keeps the batches of the steps that may have to be repeated, so that the loader need not go back."""

import copy
from collections import deque
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch.overrides import TorchFunctionMode

from huygens.migration._state.data import Data, Position

_MAX_BYTES = 1 << 30  # beyond which the oldest are read again if they are needed
_T = TypeVar("_T")


class _Copier(TorchFunctionMode):
    """For `deepcopy`, which would copy the whole storage of a tensor that is a slice of the dataset."""

    def __init__(self, *, clones: bool) -> None:
        super().__init__()
        self._clones, self.versions = clones, list[tuple[torch.Tensor, int]]()

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function is not torch.Tensor.__deepcopy__:
            return function(*arguments, **keywords or {})
        tensor = arguments[0].clone() if self._clones or arguments[0].is_inference() else arguments[0]
        self.versions.append((tensor, tensor._version))
        return tensor


class _Kept(NamedTuple):
    before: Position
    after: Position
    batch: Any
    versions: list[tuple[torch.Tensor, int]]

    def is_unchanged(self) -> bool:
        return all(tensor._version == version for tensor, version in self.versions)

    @property
    def nbytes(self) -> int:
        return sum(each.numel() * each.itemsize for each, _ in self.versions)


class RecentBatches(Generic[_T]):
    """Tensors are shared with the trainer until it is seen to change one in place. Then they are cloned."""

    def __init__(self, data: Data[_T], *, keeps: bool) -> None:
        self._data, self._keeps, self._clones = data, keeps, False
        self._given, self._to_repeat, self._bytes = deque[_Kept](), deque[_Kept](), 0

    @property
    def position(self) -> Position:
        return self._to_repeat[0].before if self._to_repeat else self._data.position

    def next_batch(self) -> _T:
        if self._to_repeat:
            before, after, batch, _ = self._to_repeat.popleft()
        else:
            before, batch, after = self._data.position, self._data.next_batch(), self._data.position
        if self._keeps:
            self._clones |= bool(self._given) and not self._given[-1].is_unchanged()
            with _Copier(clones=self._clones) as copier:
                kept = _Kept(before, after, copy.deepcopy(batch), copier.versions)
            self._given.append(kept)
            self._bytes += kept.nbytes
            while self._bytes > _MAX_BYTES and len(self._given) > 1:
                self._bytes -= self._given.popleft().nbytes
        typed: _T = batch
        return typed

    def give_back(self) -> None:
        """The last batch was not used."""
        self._to_repeat.appendleft(kept := self._given.pop())
        self._bytes -= kept.nbytes

    def forget_before(self, position: Position) -> None:
        while self._given and self._given[0].before.place < position.place:
            self._bytes -= self._given.popleft().nbytes

    def go_to(self, wanted: Position) -> None:
        while self._given and self._given[-1].before.place >= wanted.place:
            self.give_back()
        if self.position != wanted or not all(each.is_unchanged() for each in self._to_repeat):
            self._given, self._to_repeat, self._bytes = deque(), deque(), 0
            self._data.go_to(wanted)
