"""What the two forms of a training loop share. They differ in when a step is voted."""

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
from huygens.migration._checkpoints.store import Checkpoints
from huygens.migration._errors import Interrupted, MigrationError, ProcessError
from huygens.migration._state import checks
from huygens.migration._state.training_state import TrainingState
from huygens.migration._worker.history import History
from huygens.migration._worker.optimizers import OptimizerWatch
from huygens.migration._worker.progress import count_pass
from huygens.migration._worker.recovery import Recovery, Start
from huygens.migration._worker.saving import Saver
from huygens.migration._worker.session import Session
from huygens.migration._worker.steps import Steps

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
        if self._start.ranks:
            self._recovery.load(self._start)  # and again at the first batch, in case the trainer changes it

    def _rejoin(self) -> None:
        while True:
            start, self._start = self._start, None
            with contextlib.suppress(Interrupted):
                self._apply(start := start or self._recovery.join())
                self._steps.begin_generation(start)
                self._must_rejoin = False
                return

    def _apply(self, start: Start) -> None:
        if start.ranks:
            self._history.check_live()
            self._recovery.load(start)
            self._steps.go_to(start.ranks)
        else:
            self._recovery.begin_afresh(copies_rank_0=not self._REPEATS)  # as DDP does when it is made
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
                self._end_step(is_last=self.step >= steps)

    def _end_step(self, *, is_last: bool) -> None:
        try:
            self._must_rejoin = not self._steps.end_step(self.step, is_last=is_last)
        except Interrupted:
            self._must_rejoin = True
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
            try:
                self._end_last_step()
            except ProcessError:
                self._saver.rescue_before_leaving()
                raise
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
