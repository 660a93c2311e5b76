"""The API for a training loop. See docs/internals/migration.md for why each step is safe."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Self, TypeVar

import torch

from huygens.migration._checkpoints.store import Checkpoints
from huygens.migration._errors import MigrationError
from huygens.migration._state.training_state import Stateful, TrainingState
from huygens.migration._worker.attempt_loop import AttemptLoop
from huygens.migration._worker.averaging_loop import AveragingLoop
from huygens.migration._worker.history import History
from huygens.migration._worker.loop import Loop, Parts
from huygens.migration._worker.recovery import Recovery
from huygens.migration._worker.saving import Saver
from huygens.migration._worker.session import Session, check_backend
from huygens.migration._world import World

_T = TypeVar("_T")


class Job:
    """This process's part in a training job. Creating one waits until it is known where the job begins.

    `controller` is the result of `init_process_group`. A job without torch.distributed gives the controller's
    address, with `spare`, `backend` and `host`, and calls `average_gradients`.

    `state` is the optimiser, the scheduler and anything else with a state_dict. A checkpoint is written in
    the background every `checkpoint_every` seconds, or never if that is None. The last `keep` checkpoints are
    kept, or all if that is None. With `check_finite`, one that holds NaN or an infinity is not resumed, and
    never causes a finite one to be removed.
    """

    def __init__(
        self,
        controller: World | str,
        model: torch.nn.Module,
        *state: Stateful,
        checkpoints: str | os.PathLike[str],
        checkpoint_every: float | None = 600,
        keep: int | None = 3,
        check_finite: bool = True,
        spare: bool = False,
        backend: str = "gloo",
        host: str | None = None,
    ) -> None:
        world = controller if isinstance(controller, World) else None
        self._session = world._session if world else None
        self._stack = contextlib.ExitStack()
        try:
            if world and (world._has_job or spare or host or backend != "gloo"):
                raise MigrationError(
                    "a world takes one Job. Give `spare`, `backend` and `host` to init_process_group"
                )
            if checkpoint_every is not None and not checkpoint_every > 0:
                raise MigrationError(
                    f"checkpoint_every must be some seconds, or None, not {checkpoint_every!r}"
                )
            check_backend(backend)
            own = TrainingState(
                model, state, *((world._wrappers.ddps, world._session.gpu) if world else (None,))
            )
            store = Checkpoints(Path(checkpoints), own, keep, check_finite=check_finite)
            self._stack.callback(store.close)
            if isinstance(controller, str):
                gpu = own.gpu if backend == "nccl" else None
                self._session = Session(controller, host, f"{own.digest} {backend}", gpu, is_spare=spare)
                self._session.update_report(is_set_up=True)
                self._session.wait_for_rank()
            session = self._session
            assert session
            history = History(session.rank, own.meshes, own.gpu, trusts_steps=not world)
            session.providers |= dict.fromkeys(("votes", "state", "snapshot"), history.provide)
            store.claim(session.plan.job, session.worker.host, session.is_active)
            saver = Saver(store, session, history, checkpoint_every, has_dtensors=bool(own.meshes))
            self._stack.callback(saver.close)
            session.before_leaving = saver.rescue_before_leaving
            recovery = Recovery(session, history, store, own, sums_on_gpu=not world)
            parts = Parts(session, own, history, store, saver, recovery)
            self._loop: Loop = AttemptLoop(parts, world) if world else AveragingLoop(parts)
            self._stack.callback(self._loop.close)
            self._loop.find_start()
        except BaseException as error:
            self._close(error, keeps_groups=False)
            raise
        self._has_world = world is not None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        """After an error, the controller gives this rank to a spare, or ends the job."""
        is_exit = type(error) is SystemExit and not error.code
        try:
            if error is None or is_exit:
                self._loop.finish()
            elif isinstance(error, Exception) and self._loop.session.has_sigterm:
                self._loop.session.leave_preempted(error)
        except BaseException as later:
            self._close(later, keeps_groups=False)
            raise
        self._close(None if is_exit else error, keeps_groups=self._has_world and (error is None or is_exit))

    def _close(self, error: BaseException | None, *, keeps_groups: bool) -> None:
        with self._stack:
            if session := self._session:
                if error:
                    session.report_error(error)
                session.leave() if keeps_groups else session.close()

    @property
    def rank(self) -> int:
        """It never changes. A spare has the rank that it takes over."""
        return self._loop.session.rank

    @property
    def world_size(self) -> int:
        return self._loop.session.size

    @property
    def step(self) -> int:
        """How many steps the job has made. It rises with `average_gradients`, or in an attempt."""
        return self._loop.step

    def batches(self, loader: Iterable[_T], steps: int, *, check_data: bool = True) -> Iterator[_T]:
        """This rank's batches, epoch after epoch, from the job's current step until `steps`.

        With `check_data`, a spare whose loader does not give the same batches again stops with an error.
        """
        return self._loop.batches(loader, steps, checks_data=check_data)

    def attempt(self) -> AbstractContextManager[None, bool | None]:
        """For the whole body of the loop. If a rank is lost, it is left early and its batch comes again."""
        return self._loop.attempt()

    def average_gradients(self) -> None:
        """In place of DistributedDataParallel: call once a step, between backward and the optimiser."""
        self._loop.average_gradients()

    def save(self) -> Path:
        """Writes a checkpoint of the whole job. Call it on one rank, after the optimiser's step.

        In a loop of attempts it is written at the end of the step, and the path is the one that it will have.
        """
        return self._loop.save()
