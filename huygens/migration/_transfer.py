"""Moves a nested state between ranks: its structure first, then each large tensor from its own memory."""

import copy
from collections.abc import Callable
from typing import Any

import torch

from huygens.migration._group import Group
from huygens.migration._replicated_state import dumps, loads

_INLINE_BYTES = 16 << 10

Transfer = Callable[[torch.Tensor], None]


def _map(state: Any, change: Callable[[torch.Tensor, Any], torch.Tensor], target: Any = None) -> Any:
    """Applies `change` to each tensor and to the value at the same position in `target`."""
    if isinstance(state, torch.Tensor):
        return change(state, target)
    if isinstance(state, dict):
        changed, target = copy.copy(state), target if isinstance(target, dict) else {}
        for key, value in state.items():
            changed[key] = _map(value, change, target.get(key))
        return changed
    return type(state)(_map(each, change) for each in state) if type(state) in (list, tuple) else state


def _memory(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor's bytes in memory order. The layout is kept, since it can change how sums round."""
    return tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8)


class OutgoingState:
    def __init__(self, state: Any) -> None:
        self._large: list[torch.Tensor] = []
        self._structure = dumps(_map(state, self._placeholder))

    def _placeholder(self, tensor: torch.Tensor, _: Any) -> torch.Tensor:
        if tensor.nbytes <= _INLINE_BYTES:
            return tensor.detach().to("cpu", copy=True)
        shape = torch.empty_like(tensor, device="meta")
        self._large.append(tensor.detach() if tensor.stride() == shape.stride() else tensor.detach().clone())
        return shape

    def send(self, group: Group, transfer: Transfer) -> None:
        group.transfer_bytes(self._structure, transfer)
        for tensor in self._large:
            transfer(_memory(tensor).to(group.device))


def receive(group: Group, transfer: Transfer, buffers: Any) -> Any:
    def fill(tensor: torch.Tensor, target: Any) -> torch.Tensor:
        if not tensor.is_meta:
            return tensor
        wanted = tensor.shape, tensor.stride(), tensor.dtype, group.device
        found = torch.is_tensor(target) and (target.shape, target.stride(), target.dtype, target.device)
        filled: torch.Tensor = target if found == wanted else torch.empty_like(tensor, device=group.device)
        transfer(_memory(filled))
        return filled

    return _map(loads(group.transfer_bytes(None, transfer)), fill, buffers)
