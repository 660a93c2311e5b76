"""The two forms of a training loop. They differ in when a step is voted, and so in what a loss repeats."""

import contextlib
import signal
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch

from huygens.migration._backend.gradients import Gradients
from huygens.migration._backend.process_group import Phase
from huygens.migration._checkpoints.store import Checkpoints
from huygens.migration._errors import Interrupted, MigrationError, ProcessError
from huygens.migration._protocol import NO_STEP
from huygens.migration._state import checks
from huygens.migration._state.shards import local
from huygens.migration._state.training_state import TrainingState
from huygens.migration._worker.attempt import Attempt
from huygens.migration._worker.guards import OptimizerWatch
from huygens.migration._worker.history import History
from huygens.migration._worker.progress import count_pass
from huygens.migration._worker.recovery import Recovery, Start
from huygens.migration._worker.saving import Saver
from huygens.migration._worker.session import Session
from huygens.migration._worker.steps import Steps
from huygens.migration._world import World

_MAX_BATCHES_PER_STEP = 4096
_T = TypeVar("_T")


class Parts(NamedTuple):
    session: Session
    state: TrainingState
    history: History
    checkpoints: Checkpoints
    saver: Saver
    recovery: Recovery


class Loop(ABC):
    _REPEATS: bool
    _NO_STEP_ENDS: str  # what the trainer has left out

    def __init__(self, parts: Parts) -> None:
        self.session, self._state, self._history, self._checkpoints, self._saver, self._recovery = parts
        self.step = self._begun_step = 0
        self._start: Start | None = None  # that has yet to be applied
        self._own_steps: Steps[Any] | None = None
        self._must_rejoin, self._has_ended, self._has_left = True, False, False
        self._gradients: Gradients | None = None
        self._hooks = contextlib.ExitStack()  # while the loop runs
        self._optimizers: OptimizerWatch

    @property
    def _steps(self) -> Steps[Any]:
        assert self._own_steps
        return self._own_steps

    @property
    def _is_running(self) -> bool:
        return self._own_steps is not None and not self._has_ended and not self._has_left

    def find_start(self) -> None:
        while not self._start:
            with contextlib.suppress(Interrupted):
                self._start = self._recovery.join()
        self.step = self._start.step

    def _rejoin(self) -> None:
        while True:
            start, self._start = self._start, None
            with contextlib.suppress(Interrupted):
                self._apply(start := start or self._recovery.join())
                self._steps.begin_generation(start)
                self._must_rejoin = False
                return

    def _apply(self, start: Start) -> None:
        self._steps.restore(start)
        self.step = self._begun_step = start.step
        self._optimizers.stepped.clear()

    def _install_hooks(self) -> None:
        self._optimizers = OptimizerWatch(self._state, self._before_optimizer_step)
        self._hooks.callback(self._optimizers.close)
        if not isinstance(model := self._state.model, torch.jit.ScriptModule):
            self._hooks.enter_context(model.register_forward_pre_hook(count_pass))
        if threading.current_thread() is threading.main_thread():
            previous = signal.getsignal(signal.SIGTERM)

            def note_preemption(number: int, frame: Any) -> None:
                self.session.preempted_at = min(self.session.preempted_at, time.monotonic())
                if callable(previous):
                    previous(number, frame)

            signal.signal(signal.SIGTERM, note_preemption)
            self._hooks.callback(signal.signal, signal.SIGTERM, previous or signal.SIG_DFL)

    def batches(self, loader: Iterable[_T], steps: int, *, checks_data: bool) -> Iterator[_T]:
        if self._own_steps:
            raise MigrationError(
                "`batches` can be called only once: it goes on from epoch to epoch by itself"
            )
        assert self._start
        if not self._start.votes:
            checks.check_all_passed(self._state.others, self._state.optimizers)
            if self.step >= steps:
                self._recovery.announce(
                    f"no step is left to train: the job is at step {self.step}, and `steps` is {steps}. "
                    "To train from the start, give it an empty folder for its checkpoints"
                )
        parts = self.session, self._state, self._history, self._saver
        self._own_steps = Steps(*parts, loader, repeats=self._REPEATS, checks_data=checks_data)
        self._install_hooks()
        try:
            yield from self._run(steps)
        except GeneratorExit:
            self._has_left = True
            self.session.report_now(has_left=True, step=self.step)
            raise
        finally:
            self._after_loop()

    def _run(self, steps: int) -> Iterator[Any]:
        while not self._has_ended:
            if self._must_rejoin:
                self._rejoin()
            if self.step >= steps:
                self._has_ended, self._must_rejoin = self.session.wait_for_end(), True
                continue
            for _ in range(_MAX_BATCHES_PER_STEP):
                yield self._steps.batches.next_batch()
                if self._after_batch(steps):
                    break
            else:
                raise MigrationError(
                    f"no step has ended in {_MAX_BATCHES_PER_STEP} batches: {self._NO_STEP_ENDS}"
                )
            if not self._must_rejoin:
                self._must_rejoin = True
                with contextlib.suppress(Interrupted):
                    self._must_rejoin = not self._steps.end_step(self.step, is_last=self.step >= steps)
                self._begun_step = self.step
                self._optimizers.stepped.clear()

    def _after_loop(self) -> None:
        self._hooks.close()

    def finish(self) -> None:
        """For a trainer that left its loop early."""
        if self._own_steps and not self._has_ended:
            self._has_left = True
            self._after_loop()
            self.session.update_report(has_left=True, step=self.step)
            self._end_last_step()
            self.session.wait_for_end(can_rejoin=False)

    def close(self) -> None:
        self._hooks.close()

    def _staged_gradients(self) -> Gradients:
        device = self._state.gpu if self.session.uses_gpu and self._state.gpu else torch.device("cpu")
        self._gradients = self._gradients or Gradients(self._state.model, device)
        return self._gradients

    def _save_now(self, *, is_changed: bool) -> Path:
        capture = (
            self._state.capture() if is_changed else self._history.live(self.step) or self._state.capture()
        )
        return self._saver.save_whole(self._history.votes[self.step], capture.packed)

    def _check_can_save(self) -> None:
        if not self._own_steps:
            raise MigrationError("there is nothing to save before the first batch")

    @abstractmethod
    def _before_optimizer_step(self) -> None: ...

    @abstractmethod
    def _after_batch(self, steps: int) -> bool:
        """Whether the step is over, or has to be repeated."""

    @abstractmethod
    def _end_last_step(self) -> None: ...

    @abstractmethod
    def attempt(self) -> AbstractContextManager[None, bool | None]: ...

    @abstractmethod
    def average_gradients(self) -> None: ...

    @abstractmethod
    def save(self) -> Path: ...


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


class AttemptLoop(Loop):
    """A step is voted once it is over. After a loss, the ranks go back to one that they hold whole."""

    _REPEATS, _NO_STEP_ENDS = True, "step every optimiser that has gradients, or clear them"

    def __init__(self, parts: Parts, world: World) -> None:
        super().__init__(parts)
        self._world, self._collectives, self._wrappers = world, world._collectives, world._wrappers
        self._attempt = Attempt(self.session, self._collectives, self._count_step)
        self._is_counted = False  # the current batch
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
        self._is_counted = False
        return self.step >= steps or not self._optimizers.are_gradients_pending()

    def _after_loop(self) -> None:
        super()._after_loop()
        self._collectives.phase = Phase.AFTER
        self.session.generation.lifetime.interruption = lambda: ProcessError(
            "a rank was lost after the loop had ended, where nothing can be repeated"
        )

    def _end_last_step(self) -> None:
        self._steps.end_step(self.step, is_last=False, is_leaving=True)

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
