"""Refuses a state that could not be migrated, before the first step."""

import gc
from collections.abc import Sequence
from typing import Any

import torch
from torch.optim.lr_scheduler import LRScheduler

from huygens.migration._errors import MigrationError
from huygens.migration._state.leaves import references

_NEED_WORLD = {"DistributedDataParallel", "FSDPModule", "DTensor"}
_UNSUPPORTED = {"FullyShardedDataParallel", "ShardedTensor", "ZeroRedundancyOptimizer"}


def check_kinds(model: torch.nn.Module, others: Sequence[Any], *, has_world: bool) -> None:
    if not isinstance(model, torch.nn.Module):
        raise MigrationError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
    kinds = {type(each) for each in [*model.modules(), *model.parameters(), *others]}
    names = {base.__name__ for kind in kinds for base in kind.__mro__}
    if unsupported := names & _UNSUPPORTED:
        raise MigrationError(f"{min(unsupported)} cannot be migrated: use fully_shard in its place")
    if not has_world and (wrapped := names & _NEED_WORLD):
        raise MigrationError(
            f"a model with {' and '.join(sorted(wrapped))} needs huygens.migration.init_process_group "
            "in place of torch's. Give its result to Job in place of the controller's address"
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


def saved_optimizers(others: Sequence[Any]) -> list[torch.optim.Optimizer]:
    """Those whose state is in some state_dict. A wrapper refers to its optimiser, but so does a scheduler."""
    found: dict[int, torch.optim.Optimizer] = {}
    for other in others:
        near = (other, *(each.value for each in references(other)))
        candidates = [each for each in near if isinstance(each, torch.optim.Optimizer)]
        hooks = [
            each.register_state_dict_pre_hook(lambda optimizer: found.update({id(optimizer): optimizer}))
            for each in candidates
            if "_optimizer_state_dict_pre_hooks" in vars(each)
        ]
        if hooks:
            other.state_dict()
        for hook in hooks:
            hook.remove()
    return list(found.values())


def not_passed(what: object) -> MigrationError:
    return MigrationError(
        f"{type(what).__name__} was not passed to Job, so a spare would lack its state: add it there"
    )


def check_all_passed(others: Sequence[Any], optimizers: Sequence[torch.optim.Optimizer]) -> None:
    """Nothing refers to a scheduler or a scaler, so this searches the whole process."""
    passed = {id(each) for other in others for each in (other, *(each.value for each in references(other)))}
    groups = {id(each.param_groups) for each in optimizers}

    def missing() -> list[object]:
        found = [
            each for each in gc.get_objects() if issubclass(type(each), LRScheduler | torch.amp.GradScaler)
        ]
        return [
            each
            for each in found
            if id(each) not in passed
            and (
                id(each.optimizer.param_groups) in groups
                if isinstance(each, LRScheduler)
                else each.is_enabled()
            )
        ]

    if missing():
        gc.collect()
        for each in missing():
            raise not_passed(each)
