"""Decides which rank writes what of each checkpoint: on request, periodically, and to rescue a job."""

import logging
import math
import threading
import time
from pathlib import Path

from huygens.migration._checkpoints.store import Checkpoints, Kind
from huygens.migration._errors import MigrationError
from huygens.migration._state.packing import Packed, unpack
from huygens.migration._state.snapshot import Snapshot
from huygens.migration._state.votes import Votes, Wish
from huygens.migration._worker.history import History
from huygens.migration._worker.session import Session

log = logging.getLogger("huygens.migration")

_WATCH_S, _RESCUE_RETRY_S = 0.25, 30.0
_RESCUERS = 2  # of a job whose ranks all have the whole state


class Saver:
    def __init__(
        self,
        checkpoints: Checkpoints,
        session: Session,
        history: History,
        every_s: float | None,
        *,
        has_dtensors: bool,
    ) -> None:
        self._checkpoints, self._session, self._history = checkpoints, session, history
        self._every_s, self._has_dtensors = every_s or math.inf, has_dtensors
        self._due_at = time.monotonic() + self._every_s
        self._writer: threading.Thread | None = None
        self._rescued, self._rescue_due, self._rescuing = set[int](), 0.0, threading.Lock()
        self._is_leaving = False
        self._closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="huygens-rescue", daemon=True)
        self._watcher.start()

    def is_sharded(self, votes: Votes) -> bool:
        return self._has_dtensors or any(votes.agreement.replicas)

    def begin_generation(self, votes: Votes) -> None:
        """A job whose shards can be lost needs a checkpoint from its first step."""
        generation, checkpoints = self._session.generation, self._checkpoints
        if votes.is_save_due:
            is_there = any(each.is_regular and each.step == votes.step for each in checkpoints.candidates())
            if not any(generation.gather(b"1" * is_there, "the check of the folder")):
                self.save(votes, Kind.REQUESTED, writes_whole=generation.rank == 0)
        if self.is_sharded(votes):
            mark = checkpoints.leave_mark() if generation.rank == 0 else ""
            is_missing = generation.rank == 0 and self._every_s < math.inf and not checkpoints.candidates()
            first = generation.gather(bytes([is_missing]) + mark.encode(), "the check of the folder")[0]
            checkpoints.check_mark(first[1:].decode())
            if first[0] and not votes.is_save_due:
                self.save_periodic(votes)

    def wishes(self) -> Wish:
        is_due = self._session.rank == 0 and time.monotonic() >= self._due_at
        is_writing = self._writer is not None and self._writer.is_alive()
        return Wish(Wish.PERIODIC * is_due | Wish.NO_PERIODIC * is_writing)

    def save_whole(self, votes: Votes, packed: Packed) -> Path:
        self._session.meter.is_saving = True
        try:
            state = unpack(packed.structure, [each.detach() for each in packed.tensors])
            return self._checkpoints.save(votes.step, state, votes.ranks, Kind.REQUESTED)
        finally:
            self._session.meter.is_saving = False

    def _own_part(self, votes: Votes, *, writes_whole: bool) -> Snapshot | None:
        rank = self._session.rank
        writes = votes.agreement.replicas[rank] == rank if self.is_sharded(votes) else writes_whole
        return self._history.snapshot(votes.step, rank) if writes else None

    def _write(self, votes: Votes, parts: dict[int, Snapshot], kind: Kind) -> Path | None:
        if self.is_sharded(votes):
            return self._checkpoints.save_parts(votes, parts, kind)
        return self._checkpoints.save(votes.step, parts[self._session.rank].local_state(), votes.ranks, kind)

    def save(self, votes: Votes, kind: Kind, *, writes_whole: bool) -> None:
        """Every rank calls it, at the start of a step. `writes_whole`: this one, if one rank is enough."""
        self._session.meter.is_saving = True
        try:
            if part := self._own_part(votes, writes_whole=writes_whole):
                path = self._write(votes, {self._session.rank: part}, kind)
                if path and kind == Kind.RESCUE:
                    self._announce(path)
                if kind == Kind.RESCUE:
                    self._rescued.add(votes.step)
        finally:
            self._session.meter.is_saving = False

    def save_periodic(self, votes: Votes) -> None:
        """The step waits only for the snapshot."""

        def write(part: Snapshot) -> None:
            try:
                self._write(votes, {self._session.rank: part}, Kind.PERIODIC)
            except MigrationError as error:
                log.warning("huygens: %s", error)
                self._session.notify(str(error))

        self._due_at = time.monotonic() + self._every_s
        if part := self._own_part(votes, writes_whole=self._session.rank == 0):
            self._writer = threading.Thread(target=write, args=(part,), name="huygens-checkpoint")
            self._writer.start()

    def _announce(self, path: Path) -> None:
        log.warning("huygens: rank %d has saved %s", self._session.rank, path)
        self._session.notify(f"rank {self._session.rank} has saved {path}")

    def _watch(self) -> None:
        """Not in the trainer's thread, which on a GPU may be waiting for a stream."""
        session, logged = self._session, ""
        while not self._closed.wait(_WATCH_S):
            is_isolated = session.is_isolated
            why = "neither the other ranks nor the controller answer" if is_isolated else session.plan.waiting
            if why and why != logged:
                log.warning("huygens: rank %d waits: %s", session.rank, why)
            logged, holders = why, [each for each in session.plan.ranks if each]
            if why:
                self._rescue(writes_whole=is_isolated or session.worker in holders[:_RESCUERS])

    def _rescue_steps(self, held: list[int]) -> list[int]:
        """A job's shards must all be of one step. If no controller names it, a rank writes all its own."""
        plan = self._session.plan
        if not self.is_sharded(self._history.votes[held[-1]]):
            return held[-1:]
        is_named = (
            plan.waiting and not all(plan.ranks) and not self._is_leaving and not self._session.is_isolated
        )
        return [plan.rescue_step] if is_named else held

    def rescue_before_leaving(self) -> None:
        self._is_leaving = True
        self._history.check_live()
        self._rescue(writes_whole=True)

    def _rescue(self, *, writes_whole: bool) -> None:
        """A checkpoint that cannot be written is no reason to drop the state in memory."""
        with self._rescuing:
            if (held := self._history.own_steps()) and time.monotonic() >= self._rescue_due:
                try:
                    for step in set(self._rescue_steps(held)) - self._rescued:
                        self._rescue_step(step, writes_whole=writes_whole)
                except MigrationError as error:
                    log.warning("huygens: %s", error)
                    self._rescue_due = time.monotonic() + _RESCUE_RETRY_S

    def _rescue_step(self, step: int, *, writes_whole: bool) -> None:
        history = self._history
        if not (votes := history.votes.get(step)):
            return
        owners = [owner for held, owner in history.holdings().states if held == step]
        owners = owners if self.is_sharded(votes) else [self._session.rank] * writes_whole
        if parts := {each: part for each in owners if (part := history.snapshot(step, each))}:
            if path := self._write(votes, parts, Kind.RESCUE):
                self._announce(path)
            self._rescued.add(step)

    def close(self) -> None:
        self._closed.set()
        for each in filter(None, (self._watcher, self._writer)):
            each.join()
