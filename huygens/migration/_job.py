"""What a training loop uses. See docs/migration.md for why each step is safe."""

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
from huygens.migration._checkpoints import Checkpoints
from huygens.migration._gradients import Gradients
from huygens.migration._group import Group
from huygens.migration._member import Abandoned, Member
from huygens.migration._position import Position
from huygens.migration._protocol import NO_STEP, MigrationError, Release, parse_address
from huygens.migration._replica import Replica, Stateful
from huygens.migration._resume import resume

log = logging.getLogger("huygens.migration")

_RESCUE_AGAIN_S = 30.0
_T = TypeVar("_T")


class Job:
    """This process's part in a data-parallel job. Making one waits until the controller gives it a rank.

    `state` is the optimiser, the scheduler and anything else with a state_dict that all ranks have alike.
    The last `keep` checkpoints are kept, or all if that is None. With `check_finite`, one that holds NaN or
    an infinity is not resumed, and pushes out no finite one.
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
        address, self._replica = parse_address(controller), Replica(model, state)
        if backend not in ("gloo", "nccl") or not dist.is_backend_available(backend):
            raise MigrationError(
                f"the backend must be gloo or nccl, and built into this torch, not {backend!r}"
            )
        self._backend, self._model_device = backend, next(model.parameters()).device
        self._device = self._model_device if backend == "nccl" else torch.device("cpu")
        self._gradients = Gradients(model, self._device)
        self._checkpoints = Checkpoints(Path(checkpoints), self._replica, keep, check_finite=check_finite)
        self._position: Position[Any] | None = None
        self._step = self._rescued = NO_STEP
        self._first_step = NO_STEP  # unless this process took over from a live rank
        self._marks: list[bytes] = []  # every rank's position, as this step began
        self._must_regroup, self._is_applying, self._has_ended = True, False, False
        self._stepped, self._rescue_due = time.monotonic(), 0.0
        if host is None:
            with Client() as client:
                host = client.status().name
        self._member = Member(address, host, self._replica.digest, self._rescue, is_spare=spare)
        try:
            self._member.wait_for_rank()
            self._checkpoints.claim(self._member.job, host, self._member.is_active)
        except BaseException as error:
            self._close(error)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        """After an error, the controller gives this rank to a spare."""
        try:
            if error is None and self._position:
                self._end()
        finally:
            self._close(error)

    def _close(self, error: BaseException | None) -> None:
        if isinstance(error, MigrationError):
            self._member.notify(str(error))
        self._member.close()
        self._checkpoints.close()

    @property
    def rank(self) -> int:
        """It never changes. A spare has the rank that it takes over."""
        return self._member.rank

    @property
    def world_size(self) -> int:
        return self._member.size

    @property
    def step(self) -> int:
        """How many times the job's gradients have been averaged."""
        return max(self._step, 0)

    def batches(self, loader: Iterable[_T], steps: int) -> Iterator[_T]:
        """This rank's batches, epoch after epoch, from where the job stands until it has made `steps`."""
        if self._position:
            raise MigrationError(
                "`batches` can be called only once: it goes on from epoch to epoch by itself"
            )
        position = self._position = Position(loader, self._model_device)
        while True:
            self._is_applying = False
            if self._must_regroup:
                self._regroup()
            if self._step >= steps:
                break
            position.rewind_generators(self._marks[self.rank])
            while not self._is_applying:
                yield position.next_batch()
        if self._first_step >= steps:
            self._announce(
                f"no step is left to train: the job is at step {self._step}, and is to make {steps}. "
                "To train from the start, give it an empty folder for its checkpoints"
            )
        self._end()

    def average_gradients(self) -> None:
        """Call once a step, between backward and the optimiser. If a rank is lost, it waits for the spare."""
        if not self._position or self._is_applying or self._has_ended:
            raise MigrationError(
                "call `average_gradients` inside the loop over `batches`, at most once a batch"
            )
        mark, member, step = self._position.mark(), self._member, self._step
        while self._step == step:
            flats, buffers = self._gradients.stage(member.size), self._replica.flat_buffers()
            buffers = None if buffers is None else buffers.to(self._device)
            if self._device.type == "cuda":
                torch.cuda.current_stream().synchronize()
            try:
                rows = member.run(functools.partial(self._exchange, member.group, flats, buffers, mark))
                self._step, self._marks = step + 1, [row[1:] for row in rows]
                self._must_regroup = any(row[0] for row in rows)
            except Abandoned:
                self._gradients.abandon()
                self._regroup()
        self._gradients.apply()
        if buffers is not None:
            self._replica.agree_on(buffers)
        self._is_applying, before, self._stepped = True, self._stepped, time.monotonic()
        member.note(step=self._step, step_s=self._stepped - before)

    def save(self) -> Path:
        """Writes a checkpoint of the whole job. Call it on one rank, after the optimiser's step."""
        if self._step == NO_STEP:
            raise MigrationError("there is nothing to save before the first batch")
        return self._checkpoints.save(self._step, self._marks)

    def _announce(self, words: str) -> None:
        """On every rank and on the controller. As a warning, since by default logging shows nothing less."""
        log.warning("huygens: %s", words)
        if self.rank == 0:
            self._member.notify(words)

    def _gather(self, data: bytes) -> list[bytes]:
        return self._member.run(functools.partial(self._member.group.gather, data))

    def _exchange(
        self, group: Group, flats: list[torch.Tensor], buffers: torch.Tensor | None, mark: bytes
    ) -> list[bytes]:
        """The gather comes last. So if any rank finishes the step, all of them have its gradients."""
        for each in flats:
            group.sum(each)
        if buffers is not None:
            group.broadcast(buffers, 0)
        return group.gather(bytes([self._member.is_outdated]) + mark)

    def _end(self) -> None:
        """A rank that is done still serves its state, in case another is lost in the last step."""
        while not self._has_ended and not self._member.wait_for_end():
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
                self._begin(self._member.enter_next(self._backend, self._device, self._readiness))
            except Abandoned:
                continue
            self._must_regroup = False
            self._member.settle(self._step)
            return

    def _begin(self, release: Release) -> None:
        member, group, position = self._member, self._member.group, self._position
        assert position
        was_blank, marks = self._step == NO_STEP, self._marks
        if release.source == "checkpoint":
            step, reader, marks = resume(self._checkpoints, self.rank, self._gather, self._announce)
            others = tuple(each for each in range(self.world_size) if each != reader)
            release = Release(step, "checkpoint", (reader,), others)
        if release.source != "live":
            self._first_step = release.step
        if release.source == "fresh":
            marks = self._gather(position.mark())
        else:
            root = release.donors[0]
            data = msgspec.msgpack.encode(marks) if self.rank == root else None
            data = member.run(lambda: group.carry_bytes(data, functools.partial(group.broadcast, root=root)))
            marks = msgspec.msgpack.decode(data, type=list[bytes])
        self._move_state(release)
        if was_blank:
            position.seek(marks[self.rank])
        self._step, self._marks = release.step, marks

    def _move_state(self, release: Release) -> None:
        """Receivers are dealt out among the donors. When all but one are receivers, it is a broadcast."""
        member, group, donors = self._member, self._member.group, release.donors
        donor_of = {rank: donors[index % len(donors)] for index, rank in enumerate(release.receivers)}
        to_all = (
            functools.partial(group.broadcast, root=donors[0])
            if len(donor_of) == group.size - 1 > 1
            else None
        )
        if self.rank in donor_of:
            carry = to_all or functools.partial(group.receive, peer=donor_of[self.rank])
            try:
                self._replica.load(
                    member.run(functools.partial(_transfer.receive, group, carry, self._replica.room()))
                )
            except Abandoned:
                self._replica.leave_room()
                raise
        elif peers := [rank for rank, donor in donor_of.items() if donor == self.rank]:
            parcel = _transfer.Parcel(self._replica.state())
            for carry in [to_all] if to_all else [functools.partial(group.send, peer=each) for each in peers]:
                member.run(functools.partial(parcel.send, group, carry))

    def _rescue(self) -> None:
        """A checkpoint that cannot be written is no reason to drop the replica in memory."""
        if self._step in (NO_STEP, self._rescued) or time.monotonic() < self._rescue_due:
            return
        try:
            path = self._checkpoints.save(self._step, self._marks, is_rescue=True)
            log.warning("huygens: rank %d has saved %s", self.rank, path)
            self._rescued = self._step
        except MigrationError as error:
            log.warning("huygens: %s", error)
            self._rescue_due = time.monotonic() + _RESCUE_AGAIN_S
