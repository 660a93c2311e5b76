"""The loop of a job that calls `average_gradients`, and does not use torch.distributed."""

import contextlib
from contextlib import AbstractContextManager
from pathlib import Path

from huygens.migration._errors import Interrupted, MigrationError, ProcessError
from huygens.migration._protocol import NO_STEP
from huygens.migration._worker.loop import Loop, Parts
from huygens.migration._worker.recovery import Start


class AveragingLoop(Loop):
    """A step is voted in `average_gradients`, where the ranks also wait for a spare. Nothing is repeated."""

    _REPEATS, _NO_STEP_ENDS = False, "call job.average_gradients() before the optimiser's step"

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self._is_averaging = False

    @property
    def _has_averaged(self) -> bool:
        return self.step != self._begun_step

    def _before_optimizer_step(self) -> None:
        if not self._has_averaged:
            raise MigrationError(f"the optimiser steps with this rank's own gradients: {self._NO_STEP_ENDS}")

    def _after_batch(self, steps: int) -> bool:
        if not self._has_averaged and not self._state.optimizers:
            capture = self._history.live(self.step)
            if capture and not capture.is_unchanged():
                self._before_optimizer_step()
        return self._has_averaged

    def _end_last_step(self) -> None:
        if self._steps.wants_save:
            self._save_now(is_changed=True)

    def attempt(self) -> AbstractContextManager[None, bool | None]:
        return contextlib.nullcontext()

    def average_gradients(self) -> None:
        """The vote comes last. So if any rank has all the votes, every rank has the gradients."""
        if not self._is_running or self._has_averaged:
            raise MigrationError(
                "call `average_gradients` inside the loop over `batches`, at most once a batch"
            )
        session, history, gradients = self.session, self._history, self._staged_gradients()
        self._is_averaging, step = True, self.step + 1
        while self.step != step:
            try:
                session.generation.sum(gradients.stage(session.size), "average_gradients")
                history.reaches = step
                self._steps.vote(step, "average_gradients")
                self.step = step
            except Interrupted:
                gradients.abandon()
                self._rejoin()
        self._is_averaging, history.reaches = False, NO_STEP
        history.drop_live()
        gradients.apply()
        self._steps.after_averaging(history.votes[step])

    def _apply(self, start: Start) -> None:
        if not self._is_averaging:
            return super()._apply(start)
        if not start.votes or self.session.rank in start.point.sources:
            raise ProcessError(
                "the job goes back to an earlier step, which this rank cannot do in the middle of one"
            )
        self._history.reaches = self._history.reaches if start.step == self._history.reaches else NO_STEP
        self.step = start.step
        return None

    def save(self) -> Path:
        self._check_can_save()
        if (
            self._has_averaged
            and self._state.optimizers
            and not self._optimizers.stepped
            and self._is_running
        ):
            self._steps.wants_save = True  # the step is counted, and its weights are yet to come
            return self._checkpoints.path(self.step, is_sharded=False)
        return self._save_now(is_changed=self._has_averaged or not self._is_running)
