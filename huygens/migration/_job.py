"""The API for a training loop. See docs/guides/migration.md for why each step is safe."""

import functools
import logging
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec
import torch
import torch.distributed as dist

from huygens import Client
from huygens.migration import _transfer
from huygens.migration._checkpoints.resume import resume
from huygens.migration._checkpoints.store import Checkpoints
from huygens.migration._gradients import Gradients
from huygens.migration._group import Group
from huygens.migration._protocol import NO_STEP, MigrationError, StartPoint, parse_address
from huygens.migration._rank_state import RankState
from huygens.migration._replicated_state import ReplicatedState, Stateful
from huygens.migration._worker_session import Abandoned, WorkerSession

log = logging.getLogger("huygens.migration")

_RESCUE_RETRY_S = 30.0
_T = TypeVar("_T")


class Job:
    """This process's part in a data-parallel job. Creating one waits until the controller gives it a rank.

    `state` is the optimiser, the scheduler and anything else with a state_dict that is equal on all ranks.
    The last `keep` checkpoints are kept, or all if that is None. With `check_finite`, one that holds NaN or
    an infinity is not resumed, and never causes a finite one to be removed.
    """

    def __init__(
        self,
        controller: str,
        model: torch.nn.Module,
        *state: Stateful,
        checkpoints: str | os.PathLike[str],
        keep: int | None = 3,
        check_finite: bool = True,
        spare: bool = False,
        backend: str = "gloo",
        host: str | None = None,
    ) -> None:
        address, self._replica = parse_address(controller), ReplicatedState(model, state)
        if backend not in ("gloo", "nccl") or not dist.is_backend_available(backend):
            raise MigrationError(
                f"the backend must be gloo or nccl, and built into this torch, not {backend!r}"
            )
        self._backend, self._model_device = backend, next(model.parameters()).device
        self._device = self._model_device if backend == "nccl" else torch.device("cpu")
        self._gradients = Gradients(model, self._device)
        self._checkpoints = Checkpoints(Path(checkpoints), self._replica, keep, check_finite=check_finite)
        self._rank_state: RankState[Any] | None = None
        self._step = self._rescued_step = NO_STEP
        self._first_step = NO_STEP  # unless this process took over from a live rank
        self._rank_snapshots: list[bytes] = []  # of every rank, at the start of this step
        self._must_regroup, self._is_applying, self._has_ended = True, False, False
        self._stepped_at, self._rescue_due = time.monotonic(), 0.0
        if host is None:
            with Client() as client:
                host = client.status().name
        self._session = WorkerSession(address, host, self._replica.digest, self._rescue, is_spare=spare)
        try:
            self._session.wait_for_rank()
            self._checkpoints.claim(self._session.job, host, self._session.is_active)
        except BaseException as error:
            self._close(error)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        """After an error, the controller gives this rank to a spare."""
        try:
            if error is None and self._rank_state:
                self._end()
        finally:
            self._close(error)

    def _close(self, error: BaseException | None) -> None:
        if isinstance(error, MigrationError):
            self._session.notify(str(error))
        self._session.close()
        self._checkpoints.close()

    @property
    def rank(self) -> int:
        """It never changes. A spare has the rank that it takes over."""
        return self._session.rank

    @property
    def world_size(self) -> int:
        return self._session.size

    @property
    def step(self) -> int:
        """How many times the job's gradients have been averaged."""
        return max(self._step, 0)

    def batches(self, loader: Iterable[_T], steps: int) -> Iterator[_T]:
        """This rank's batches, epoch after epoch, from the job's current step until `steps`."""
        if self._rank_state:
            raise MigrationError(
                "`batches` can be called only once: it goes on from epoch to epoch by itself"
            )
        rank_state = self._rank_state = RankState(loader, self._model_device)
        while True:
            self._is_applying = False
            if self._must_regroup:
                self._regroup()
            if self._step >= steps:
                break
            rank_state.restore_rng(self._rank_snapshots[self.rank])
            while not self._is_applying:
                yield rank_state.next_batch()
        if self._first_step >= steps:
            self._announce(
                f"no step is left to train: the job is at step {self._step}, and `steps` is {steps}. "
                "To train from the start, give it an empty folder for its checkpoints"
            )
        self._end()

    def average_gradients(self) -> None:
        """Call once a step, between backward and the optimiser. If a rank is lost, it waits for the spare."""
        if not self._rank_state or self._is_applying or self._has_ended:
            raise MigrationError(
                "call `average_gradients` inside the loop over `batches`, at most once a batch"
            )
        snapshot, session, step = self._rank_state.snapshot(), self._session, self._step
        while self._step == step:
            flats, buffers = self._gradients.stage(session.size), self._replica.flat_buffers()
            buffers = None if buffers is None else buffers.to(self._device)
            if self._device.type == "cuda":
                torch.cuda.current_stream().synchronize()
            try:
                rows = session.run(self._exchange, session.group, flats, buffers, snapshot)
                self._step, self._rank_snapshots = step + 1, [row[1:] for row in rows]
                self._must_regroup = any(row[0] for row in rows)
            except Abandoned:
                self._gradients.abandon()
                self._regroup()
        self._gradients.apply()
        if buffers is not None:
            self._replica.sync_buffers(buffers)
        self._is_applying, before, self._stepped_at = True, self._stepped_at, time.monotonic()
        session.update_report(step=self._step, step_s=self._stepped_at - before)

    def save(self) -> Path:
        """Writes a checkpoint of the whole job. Call it on one rank, after the optimiser's step."""
        if self._step == NO_STEP:
            raise MigrationError("there is nothing to save before the first batch")
        return self._checkpoints.save(self._step, self._rank_snapshots)

    def _announce(self, message: str) -> None:
        """Logs on every rank and on the controller. As a warning, since logging hides lower levels."""
        log.warning("huygens: %s", message)
        if self.rank == 0:
            self._session.notify(message)

    def _gather(self, data: bytes) -> list[bytes]:
        return self._session.run(self._session.group.gather, data)

    def _exchange(
        self, group: Group, flats: list[torch.Tensor], buffers: torch.Tensor | None, snapshot: bytes
    ) -> list[bytes]:
        """The gather comes last. So if any rank finishes the step, all of them have its gradients."""
        for each in flats:
            group.sum(each)
        if buffers is not None:
            group.broadcast(buffers, 0)
        return group.gather(bytes([self._session.is_outdated]) + snapshot)

    def _end(self) -> None:
        """A rank that is done still serves its state, in case another is lost in the last step."""
        while not self._has_ended and not self._session.wait_for_end():
            self._regroup()
        self._has_ended = True

    def _readiness(self) -> dict[str, int]:
        return {
            "step": self._step,
            "checkpoint": self._checkpoints.latest() if self._step == NO_STEP else NO_STEP,
        }

    def _regroup(self) -> None:
        """If others finished the step that this rank is in, it is now finished here too."""
        while True:
            try:
                self._begin(self._session.join_next_generation(self._backend, self._device, self._readiness))
            except Abandoned:
                continue
            self._must_regroup = False
            self._session.report_joined(self._step)
            return

    def _begin(self, release: StartPoint) -> None:
        session, group, rank_state = self._session, self._session.group, self._rank_state
        assert rank_state
        had_no_state, rank_snapshots = self._step == NO_STEP, self._rank_snapshots
        if release.source == "checkpoint":
            step, reader, rank_snapshots = resume(self._checkpoints, self.rank, self._gather, self._announce)
            others = tuple(each for each in range(self.world_size) if each != reader)
            release = StartPoint(step, "checkpoint", (reader,), others)
        if release.source != "live":
            self._first_step = release.step
        if release.source == "fresh":
            rank_snapshots = self._gather(rank_state.snapshot())
        else:
            root = release.donors[0]
            data = msgspec.msgpack.encode(rank_snapshots) if self.rank == root else None
            data = session.run(group.transfer_bytes, data, functools.partial(group.broadcast, root=root))
            rank_snapshots = msgspec.msgpack.decode(data, type=list[bytes])
        self._move_state(release)
        if had_no_state:
            rank_state.restore_loader(rank_snapshots[self.rank])
        self._step, self._rank_snapshots = release.step, rank_snapshots

    def _move_state(self, release: StartPoint) -> None:
        """Assigns receivers to donors round-robin. If all ranks but one receive, it broadcasts."""
        session, group, donors = self._session, self._session.group, release.donors
        donor_of = {rank: donors[index % len(donors)] for index, rank in enumerate(release.receivers)}
        to_all = (
            functools.partial(group.broadcast, root=donors[0])
            if len(donor_of) == group.size - 1 > 1
            else None
        )
        if self.rank in donor_of:
            transfer = to_all or functools.partial(group.receive, peer=donor_of[self.rank])
            try:
                self._replica.load(
                    session.run(_transfer.receive, group, transfer, self._replica.receive_buffers())
                )
            except Abandoned:
                self._replica.reallocate()
                raise
        elif peers := [rank for rank, donor in donor_of.items() if donor == self.rank]:
            outgoing = _transfer.OutgoingState(self._replica.state())
            to_each = [functools.partial(group.send, peer=each) for each in peers]
            for transfer in [to_all] if to_all else to_each:
                session.run(outgoing.send, group, transfer)

    def _rescue(self) -> None:
        """A checkpoint that cannot be written is no reason to drop the replica in memory."""
        if self._step in (NO_STEP, self._rescued_step) or time.monotonic() < self._rescue_due:
            return
        try:
            path = self._checkpoints.save(self._step, self._rank_snapshots, is_rescue=True)
            log.warning("huygens: rank %d has saved %s", self.rank, path)
            self._rescued_step = self._step
        except MigrationError as error:
            log.warning("huygens: %s", error)
            self._rescue_due = time.monotonic() + _RESCUE_RETRY_S
