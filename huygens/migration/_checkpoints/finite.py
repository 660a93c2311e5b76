"""Finds the NaN and infinities that training has put into a state."""

import math
from typing import Any

import torch

from huygens.migration._state.leaves import dotted, leaves
from huygens.migration._state.shards import local


def _extremes(tensor: torch.Tensor) -> list[float]:
    """A NaN anywhere makes both NaN. Unlike `isfinite`, this needs no memory of the tensor's size."""
    tensor = local(tensor).detach()
    if tensor.layout != torch.strided:
        tensor = tensor.to_sparse().coalesce().values()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    if not tensor.is_floating_point() or not tensor.numel():
        return []
    tensor = tensor.half() if tensor.itemsize == 1 else tensor  # float8 has no reductions
    return [float(tensor.amin()), float(tensor.amax())]


def _non_finite(state: dict[str, Any]) -> list[tuple[str, str]]:
    return [
        (dotted(path), "NaN" if math.isnan(value) else str(value))
        for part in ("model", "others")
        for path, tensor in leaves(state[part], (part,))
        if isinstance(tensor, torch.Tensor)
        for value in _extremes(tensor)
        if not math.isfinite(value)
    ]


class FiniteCheck:
    """Allows -inf in buffers, as masks have, and whatever a tensor held when the job was created."""

    def __init__(self, model: torch.nn.Module, initial: dict[str, Any]) -> None:
        masks = {(f"model.{name}", "-inf") for name, _ in model.named_buffers(remove_duplicate=False)}
        self._allowed = masks | set(_non_finite(initial))

    def __call__(self, state: dict[str, Any]) -> str | None:
        """Names the first value that is not allowed."""
        faults = (each for each in _non_finite(state) if each not in self._allowed)
        return next((f"{name} holds {value}" for name, value in faults), None)
