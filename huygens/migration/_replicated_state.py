"""The state that is equal on every rank: the model, the optimiser and whatever else the trainer names."""

import hashlib
import io
import pickle
from collections.abc import Sequence
from typing import Any, Protocol

import torch

from huygens.migration._checkpoints.finite import FiniteCheck
from huygens.migration._protocol import MigrationError

_SHARDED = {"FullyShardedDataParallel", "FSDPModule", "DTensor", "ShardedTensor", "ZeroRedundancyOptimizer"}


class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


def dumps(state: object) -> bytes:
    torch.save(state, file := io.BytesIO())
    return file.getvalue()


def loads(data: bytes) -> Any:
    """Loads only tensors and plain values, so it runs none of the sender's code."""
    try:
        return torch.load(io.BytesIO(data), weights_only=True)
    except pickle.UnpicklingError as error:
        cause = next((each.strip() for each in str(error).splitlines() if "WeightsUnpickler" in each), error)
        raise MigrationError(f"a state_dict holds more than tensors and plain values: {cause}") from None


def _check(model: torch.nn.Module, others: Sequence[Stateful]) -> None:
    if not isinstance(model, torch.nn.Module):
        raise MigrationError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
    kinds = {type(each) for each in [*model.modules(), *model.parameters(), *others]}
    names = {base.__name__ for kind in kinds for base in kind.__mro__}
    if sharded := names & _SHARDED:
        raise MigrationError(
            f"sharded state ({', '.join(sorted(sharded))}) cannot be migrated: "
            "a lost rank's shard is on no other rank. Every rank must hold the whole model and optimiser."
        )
    if "DistributedDataParallel" in names:
        raise MigrationError(
            "pass the model without DistributedDataParallel: `average_gradients` takes its place"
        )
    if not any(each.requires_grad for each in model.parameters()):
        raise MigrationError("the model has no parameters to train")
    if any(torch.nn.parameter.is_lazy(each) or each.is_meta for each in model.parameters()):
        raise MigrationError("the model has uninitialised parameters: run it once first")
    for each in others:
        if not hasattr(each, "state_dict") or not hasattr(each, "load_state_dict"):
            raise MigrationError(
                f"{type(each).__name__} needs state_dict() and load_state_dict() to be migrated"
            )
        try:
            loads(dumps(each.state_dict()))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise MigrationError(
                f"the state_dict of {type(each).__name__} cannot be saved: {error}"
            ) from None


class ReplicatedState:
    """Buffers change in the forward pass, and differently on each rank. As in DDP, rank 0's are used."""

    def __init__(self, model: torch.nn.Module, others: Sequence[Stateful]) -> None:
        _check(model, others)
        self._model, self._others = model, others
        saved = model.state_dict()
        self._buffer_owners = {
            name: (model.get_submodule(name.rpartition(".")[0]), name.rpartition(".")[2])
            for name, buffer in model.named_buffers(remove_duplicate=False)
            if name in saved and buffer.numel()
        }
        self._synced = self.flat_buffers()
        layout = [(name, each.shape, each.dtype) for name, each in saved.items() if torch.is_tensor(each)]
        self.digest = hashlib.blake2b(
            repr((layout, [type(each).__name__ for each in others])).encode()
        ).hexdigest()[:16]
        self.non_finite = FiniteCheck(model, self.state())

    def _buffers(self) -> dict[str, torch.Tensor]:
        return {name: getattr(*owner) for name, owner in self._buffer_owners.items()}

    def flat_buffers(self) -> torch.Tensor | None:
        parts = [each.detach().contiguous().view(-1).view(torch.uint8) for each in self._buffers().values()]
        return torch.cat(parts) if parts else None

    def _synced_buffers(self) -> dict[str, torch.Tensor]:
        if self._synced is None:
            return {}
        buffers = self._buffers()
        parts = self._synced.split([each.nbytes for each in buffers.values()])
        return {
            name: part.clone().view(like.dtype).view(like.shape)
            for part, (name, like) in zip(parts, buffers.items(), strict=True)
        }

    @torch.no_grad()
    def sync_buffers(self, flat_buffers: torch.Tensor) -> None:
        self._synced = flat_buffers
        for buffer, synced in zip(self._buffers().values(), self._synced_buffers().values(), strict=True):
            buffer.copy_(synced)

    def state(self) -> dict[str, Any]:
        """The state at the start of the step, even in the middle of it. Its tensors are not copies."""
        model = self._model.state_dict()
        model.update(self._synced_buffers())
        return {"model": model, "others": [each.state_dict() for each in self._others]}

    def receive_buffers(self) -> dict[str, Any]:
        """Tensors that a state can be received straight into."""
        return {"model": self._model.state_dict()}

    def reallocate(self) -> None:
        """Moves the tensors to new memory, since an abandoned transfer may still write to the old."""
        for each in [*self._model.parameters(), *self._model.buffers()]:
            each.data = each.data.clone()

    def load(self, state: dict[str, Any]) -> None:
        self._model.load_state_dict(state["model"])
        self._model.zero_grad()
        for each, own in zip(self._others, state["others"], strict=True):
            each.load_state_dict(own)
        self._synced = self.flat_buffers()
