"""Moves a nested state between ranks: an outline first, then each large tensor straight from its memory."""

import copy
from collections.abc import Callable
from typing import Any

import torch

from huygens.migration._group import Group
from huygens.migration._replica import dumps, loads

_INLINE_BYTES = 16 << 10

Carry = Callable[[torch.Tensor], None]


def _map(state: Any, change: Callable[[torch.Tensor, Any], torch.Tensor], twin: Any = None) -> Any:
    """Changes each tensor, given whatever stands in its place in `twin`."""
    if isinstance(state, torch.Tensor):
        return change(state, twin)
    if isinstance(state, dict):
        changed, twin = copy.copy(state), twin if isinstance(twin, dict) else {}
        for key, value in state.items():
            changed[key] = _map(value, change, twin.get(key))
        return changed
    return type(state)(_map(each, change) for each in state) if type(state) in (list, tuple) else state


def _memory(tensor: torch.Tensor) -> torch.Tensor:
    """In the order that it lies in. Layout is kept, since it can change how sums round."""
    return tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8)


class Parcel:
    def __init__(self, state: Any) -> None:
        self._large: list[torch.Tensor] = []
        self._outline = dumps(_map(state, self._set_aside))

    def _set_aside(self, tensor: torch.Tensor, _: Any) -> torch.Tensor:
        if tensor.nbytes <= _INLINE_BYTES:
            return tensor.detach().to("cpu", copy=True)
        shape = torch.empty_like(tensor, device="meta")
        self._large.append(tensor.detach() if tensor.stride() == shape.stride() else tensor.detach().clone())
        return shape

    def send(self, group: Group, carry: Carry) -> None:
        group.carry_bytes(self._outline, carry)
        for tensor in self._large:
            carry(_memory(tensor).to(group.device))


def receive(group: Group, carry: Carry, room: Any) -> Any:
    def fill(tensor: torch.Tensor, spot: Any) -> torch.Tensor:
        if not tensor.is_meta:
            return tensor
        wanted = tensor.shape, tensor.stride(), tensor.dtype, group.device
        if not torch.is_tensor(spot) or (spot.shape, spot.stride(), spot.dtype, spot.device) != wanted:
            spot = None
        filled: torch.Tensor = torch.empty_like(tensor, device=group.device) if spot is None else spot
        carry(_memory(filled))
        return filled

    return _map(loads(group.carry_bytes(None, carry)), fill, room)
