"""The start and the end of each step: the vote, what it decides, and the return to an earlier step."""

from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from huygens.migration._checkpoints.store import Kind
from huygens.migration._errors import Dismissed, MigrationError
from huygens.migration._state import votes as rank_states
from huygens.migration._state.data import Data
from huygens.migration._state.generators import Generators, derive
from huygens.migration._state.recent_batches import RecentBatches
from huygens.migration._state.snapshot import dumps, loads
from huygens.migration._state.training_state import TrainingState
from huygens.migration._state.votes import Agreement, RankState, Votes, Wish
from huygens.migration._worker.agreement import AgreementCheck
from huygens.migration._worker.backups import Backups
from huygens.migration._worker.history import History
from huygens.migration._worker.recovery import Start
from huygens.migration._worker.saving import Saver
from huygens.migration._worker.session import Session

_T = TypeVar("_T")


def _dumps(state: dict[Any, Any]) -> bytes:
    return dumps(state) if state else b""


class Steps(Generic[_T]):
    """A job that `repeats` steps votes after its optimiser has stepped. Any other votes before, and so never
    has to go back. All methods may raise Interrupted."""

    def __init__(
        self,
        session: Session,
        state: TrainingState,
        history: History,
        saver: Saver,
        loader: Iterable[_T],
        *,
        repeats: bool,
        checks_data: bool,
    ) -> None:
        self._session, self._state, self._history, self._saver = session, state, history, saver
        self._generators, self._repeats = Generators(state.gpu), repeats
        self.batches = RecentBatches(Data(loader, self._generators, is_checked=checks_data), keeps=repeats)
        self.wants_save = False
        self._check = AgreementCheck(state, are_all_replicas=not repeats)
        self._wishes: list[Wish] = []  # of each rank, at the last vote
        self._agreement: Agreement
        self._backups: Backups

    def _own_state(self) -> RankState:
        state, is_first = self._state, self._session.rank == 0
        own = RankState(state.digest, self._generators.states(), self.batches.position)
        if not self._repeats:
            own.shared_buffers = _dumps(state.buffers.changing()) if is_first else b""
        else:
            own.buffers = (
                _dumps(state.buffers.changing()) if is_first or not state.are_buffers_broadcast() else b""
            )
            own.others = _dumps(state.own_states())
        return own

    def vote(self, step: int, name: str, *, is_last: bool = False, is_leaving: bool = False) -> Votes:
        session, saver = self._session, self._saver
        wishes = saver.wishes() | Wish.STOP * session.must_stop | Wish.PREEMPTED * session.is_preempted
        wishes |= Wish.SAVE * self.wants_save | Wish.NO_SNAPSHOT * (not self._backups.is_ready)
        wishes |= Wish.LEAVING * is_leaving
        rows = session.generation.gather(bytes([wishes]) + rank_states.encode(self._own_state()), name)
        self._wishes = [Wish(each[0]) for each in rows]
        if any(bool(each & Wish.LEAVING) != is_leaving for each in self._wishes):
            if is_leaving:
                raise MigrationError(f"this rank has left its loop at step {step}, while other ranks go on")
            session.generation.wait_until_over(name)
        votes = Votes(step, session.number, [each[1:] for each in rows], self._agreement)
        if any(each & Wish.SAVE for each in self._wishes) or (is_last and saver.is_sharded(votes)):
            votes = replace(votes, is_save_due=True)
        self._history.add_votes(votes)
        return votes

    def after_averaging(self, votes: Votes) -> None:
        """The rest of the step draws from other seeds, which the next step does not depend on."""
        shared = rank_states.decode(votes.ranks[0]).shared_buffers
        self._state.buffers.follow(loads(shared) if shared else {})
        own = rank_states.decode(votes.ranks[self._session.rank])
        self._generators.seed(derive(own.generators.seeds(), votes.step))

    def end_step(self, step: int, *, is_last: bool, is_leaving: bool = False) -> bool:
        """Returns whether the generation goes on."""
        session, history = self._session, self._history
        session.generation.confirm()
        history.set_live(step, capture := self._state.capture())
        if not is_leaving:
            self._agreement = self._check.check(
                session.generation, capture, self._agreement, step, is_last=is_last
            )
        if self._repeats:
            votes = self.vote(step, "the end of the step", is_last=is_last, is_leaving=is_leaving)
        else:
            votes = history.votes[step]
            self._generators.restore(rank_states.decode(votes.ranks[session.rank]).generators)
        session.update_report(step=step)
        session.meter.begin_step(step, session.generation.take_waited_s())
        return self._act(votes, is_last=is_last)

    def _act(self, votes: Votes, *, is_last: bool) -> bool:
        wishes, self._wishes, saver = self._wishes, [], self._saver
        wanted, wants_save, self.wants_save = reduce(or_, wishes, Wish(0)), self.wants_save, False
        if self._repeats and not wanted & (Wish.NO_SNAPSHOT | Wish.STOP) and not is_last:
            self._take_snapshot(votes)
        if wants_save or votes.is_save_due:
            saver.save(votes, Kind.REQUESTED, writes_whole=wants_save)
        elif wanted & Wish.PERIODIC and not wanted & Wish.NO_PERIODIC and not is_last:
            saver.save_periodic(votes)
        if wanted & Wish.PREEMPTED and not is_last:
            self._leave_preempted(votes, [rank for rank, each in enumerate(wishes) if each & Wish.PREEMPTED])
        return not wanted & Wish.STOP

    def _take_snapshot(self, votes: Votes) -> None:
        self._backups.take(votes.step, votes.agreement.replicas)
        oldest = self._history.votes.get(min(step for step, _ in self._history.snapshots), votes)
        self.batches.forget_before(rank_states.decode(oldest.ranks[self._session.rank]).position)

    def _leave_preempted(self, votes: Votes, ranks: list[int]) -> None:
        """No spare can take them. They leave once the step is on the disk, and at their backups."""
        session = self._session
        self._saver.save(votes, Kind.RESCUE, writes_whole=session.rank == ranks[0])
        for _ in range(2 if self._repeats else 1):
            self._backups.wait()
            session.generation.gather(b"", "the checkpoint before a preemption")
            if self._repeats and (votes.step, session.rank) not in self._history.snapshots:
                self._take_snapshot(votes)
        if session.rank in ranks:
            raise Dismissed(f"it got SIGTERM, and step {votes.step} is saved")

    def go_to(self, ranks: list[bytes]) -> None:
        """Sets the generators and the data to the start of a step."""
        own = rank_states.decode(ranks[self._session.rank])
        self.batches.go_to(own.position)
        self._generators.restore(own.generators)

    def begin_generation(self, start: Start) -> None:
        """Once it returns, every rank has its state."""
        session, history, generation = self._session, self._history, self._session.generation
        self._backups = Backups(generation, start.point, start.hosts, history, session.peers)
        self._check.restart()
        if start.votes:
            self._agreement = replace(start.votes.agreement, has_moved=True)
            generation.gather(b"", "a move")
            votes = replace(start.votes, agreement=self._agreement, generation=session.number)
            history.add_votes(votes)
        else:
            capture = history.live(start.step)
            assert capture
            self._agreement = self._check.first(generation, capture)
            votes = self.vote(start.step, "the first step")
        self._wishes, self.wants_save = [], False
        if not self._repeats:
            history.forget(before=start.step + 1)
        elif self._backups.are_needed(self._agreement.replicas) or not history.snapshots or not start.votes:
            self._take_snapshot(votes)
        self._saver.begin_generation(votes)
        generation.take_waited_s()
        session.meter.begin_step(start.step, 0.0)
        session.report_joined(start.step)
