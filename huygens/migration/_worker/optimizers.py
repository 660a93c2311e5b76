"""Watches a trainer's optimisers, so that its state changes only when it safely can."""

from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from huygens.migration._state import checks
from huygens.migration._state.leaves import references
from huygens.migration._state.shards import local
from huygens.migration._state.training_state import TrainingState


class OptimizerWatch:
    def __init__(self, state: TrainingState, before_step: Callable[[], None]) -> None:
        """The hook is for all of the process's optimisers, so that it sees one that the job was not given."""
        self.stepped: set[int] = set()  # since the step began
        self._state, self._before_step = state, before_step
        self._known = {id(each) for each in (*state.optimizers, *state.others)}
        self._stepping = set(map(id, state.optimizers))
        self._containers: set[int] = set()  # with no state of their own, that only step known ones
        self._hook = register_optimizer_step_pre_hook(self._note)

    def _note(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if id(optimizer) in self._containers and not optimizer.state:
            return
        if id(optimizer) not in self._known:
            if not optimizer.state and any(
                id(each.value) in self._stepping for each in references(optimizer)
            ):
                self._containers.add(id(optimizer))
                return
            own = {id(each) for each in self._state.parameters()}
            if any(id(each) in own for group in optimizer.param_groups for each in group["params"]):
                raise checks.not_passed(optimizer)
            return
        self._before_step()
        self.stepped.add(id(optimizer))

    def are_gradients_pending(self) -> bool:
        """Whether the trainer is accumulating. No snapshot has gradients, so no step can begin here."""
        optimizers = self._state.optimizers
        if optimizers and not self.stepped:
            return True
        idle = (each for each in optimizers if id(each) not in self.stepped)
        parameters = [each for one in idle for group in one.param_groups for each in group["params"]]
        parameters = parameters if optimizers else self._state.parameters()
        return any(each.grad is not None and bool(local(each.grad).any()) for each in parameters)

    def close(self) -> None:
        self._hook.remove()
