"""The loop of a job that uses torch.distributed, and has its body in `job.attempt()`."""

from contextlib import AbstractContextManager
from pathlib import Path

from torch.distributed.tensor import _random

from huygens.migration._backend.process_group import Phase
from huygens.migration._errors import Interrupted, MigrationError, ProcessError
from huygens.migration._state.shards import local
from huygens.migration._worker.attempt import Attempt
from huygens.migration._worker.loop import Loop, Parts
from huygens.migration._worker.recovery import Start
from huygens.migration._world import World


class AttemptLoop(Loop):
    """A step is voted once it is over. After a loss, the ranks go back to one that they hold whole."""

    _REPEATS, _NO_STEP_ENDS = True, "step every optimiser that has gradients, or clear them"

    def __init__(self, parts: Parts, world: World) -> None:
        super().__init__(parts)
        self._world, self._collectives, self._wrappers = world, world._collectives, world._wrappers
        self._attempt = Attempt(self.session, self._collectives, self._count_step)
        self._is_counted = False  # the current batch
        self._had_tracker = False
        world._has_job = True
        self._wrappers.check()
        self._hooks.callback(self._wrappers.close)

    def find_start(self) -> None:
        if plan := self._world._first_plan:
            self._start = self._recovery.find_state(plan)
        super().find_start()

    def _apply(self, start: Start) -> None:
        generation, state = self.session.generation, self._state
        if self._collectives.phase == Phase.SETUP:
            storages = {local(each).untyped_storage().data_ptr() for each in state.capture().packed.tensors}
            self._world._setup.share(
                self.session.rank, lambda data: generation.gather(data, "the set-up"), storages
            )
            generation.lifetime.interruption = Interrupted
            self.session.report_now(is_set_up=True)
        self._collectives.phase = Phase.BETWEEN
        self._wrappers.reset(state.modules.values())
        super()._apply(start)
        if self._gradients:
            self._gradients.abandon()
        self._attempt.has_failed = self._is_counted = False
        self._had_tracker = _random._rng_tracker is not None

    def _rejoin(self) -> None:
        if self._collectives.phase == Phase.BETWEEN:
            self.session.generation.lifetime.ignores_waits = True
        super()._rejoin()

    def _count_step(self) -> None:
        self.step, self._is_counted = self.step + (not self._is_counted), True

    def _before_optimizer_step(self) -> None:
        if not self._attempt.is_open:
            raise MigrationError(
                "the optimiser steps outside of `with job.attempt():`, where a lost rank could not be "
                "recovered from. Put the whole body of the loop in that block"
            )
        self.session.generation.confirm()
        self.session.generation.lifetime.check()
        self._history.drop_live()
        self._count_step()

    def _after_batch(self, steps: int) -> bool:
        if self._attempt.has_failed:
            self._must_rejoin = True
            return True
        if not self._is_counted:
            raise MigrationError(
                "a batch was used outside of `with job.attempt():`. Put the loop's whole body in that block"
            )
        if _random._rng_tracker and not self._had_tracker:
            raise MigrationError(
                "the first random operation on a DTensor makes a broadcast, which a spare would make alone: "
                "call torch.distributed.tensor._random.manual_seed(seed, mesh) in the set-up"
            )
        self._is_counted = False
        return self.step >= steps or not self._optimizers.are_gradients_pending()

    def _after_loop(self) -> None:
        super()._after_loop()
        self._collectives.phase = Phase.AFTER
        self.session.generation.lifetime.interruption = lambda: ProcessError(
            "a rank was lost after the loop had ended, where nothing can be repeated"
        )

    def _end_last_step(self) -> None:
        if not self._is_counted:
            self._steps.batches.give_back()
        self._steps.end_step(self.step, is_last=True, is_leaving=True)

    def attempt(self) -> AbstractContextManager[None, bool | None]:
        if not self._state.optimizers:
            self._history.drop_live()  # nothing would tell when the weights change
        return self._attempt

    def average_gradients(self) -> None:
        if not self._attempt.is_open:
            raise MigrationError("call `average_gradients` inside `with job.attempt():`")
        gradients = self._staged_gradients()
        self.session.generation.sum(gradients.stage(self.session.size), "average_gradients")
        gradients.apply()

    def save(self) -> Path:
        self._check_can_save()
        is_sharded = self._saver.is_sharded(self._history.votes[max(self._history.votes)])
        if self._has_ended and not is_sharded:
            return self._save_now(is_changed=True)
        self._steps.wants_save = True  # a sharded job has saved its last step already
        return self._checkpoints.path(
            self.step + (self._is_running and not self._is_counted), is_sharded=is_sharded
        )
