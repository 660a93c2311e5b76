"""Brings this worker into a generation, with the state of the step at which that begins."""

import logging
from typing import NamedTuple

import msgspec

from huygens.migration._backend.generation import Generation
from huygens.migration._checkpoints.resume import resume
from huygens.migration._checkpoints.store import Checkpoints
from huygens.migration._errors import MigrationError, ProcessError
from huygens.migration._protocol import NO_STEP, Plan, StartPoint
from huygens.migration._state import votes as rank_states
from huygens.migration._state.snapshot import Header, Snapshot, loads
from huygens.migration._state.training_state import TrainingState
from huygens.migration._state.votes import Votes
from huygens.migration._worker.history import History
from huygens.migration._worker.peers import Request
from huygens.migration._worker.session import Session

log = logging.getLogger("huygens.migration")


class Start(NamedTuple):
    """Where a generation begins. Its state is in the history, unless the job begins afresh."""

    point: StartPoint
    hosts: list[str]
    step: int
    ranks: list[bytes]  # each rank's own state, if the job has begun
    votes: Votes | None  # if it goes on from memory


def broadcast(generation: Generation, snapshot: Snapshot | None, root: int) -> Snapshot:
    header = generation.gather(
        msgspec.msgpack.encode(snapshot.header) if snapshot else b"", "the state's broadcast"
    )
    snapshot = snapshot or Snapshot(msgspec.msgpack.decode(header[root], type=Header))
    generation.broadcast(snapshot.block.data, root, "the state's broadcast")
    return snapshot


class Recovery:
    def __init__(
        self,
        session: Session,
        history: History,
        checkpoints: Checkpoints,
        state: TrainingState,
        *,
        sums_on_gpu: bool,
    ) -> None:
        self._session, self._history, self._checkpoints = session, history, checkpoints
        self._state, self._digest, self._sums_on_gpu = state, state.digest, sums_on_gpu

    def announce(self, message: str) -> None:
        """Logs on every rank and on the controller. As a warning, since logging hides lower levels."""
        log.warning("huygens: %s", message)
        if self._session.rank == 0:
            self._session.notify(message)

    def join(self) -> Start:
        """Leaves the last generation, and joins the next. Raises Interrupted."""
        session = self._session
        session.meter.interrupt()
        if session.number and session.generation.lifetime.is_over:
            session.generation.close()
        self._history.check_live()
        plan = session.wait_for_release(self._history.holdings())
        assert plan
        if session.number:
            session.generation.close()
        session.join(plan, sums_on_gpu=self._sums_on_gpu)
        return self.find_state(plan)

    def find_state(self, plan: Plan) -> Start:
        assert plan.release
        point, hosts = plan.release, [each.host for each in plan.ranks if each]
        if point.step != NO_STEP:
            votes = self._fetch(point)
            return Start(point, hosts, point.step, votes.ranks, votes)
        self._history.drop_live()
        self._history.forget(after=NO_STEP)
        step, ranks = self._resume(has_trained=plan.has_trained)
        return Start(point, hosts, step, ranks, None)

    def load(self, start: Start) -> None:
        """Makes the live state that of the start, but for the generators and the data."""
        history, state, rank = self._history, self._state, self._session.rank
        with history.changing():
            if capture := history.live(start.step):
                packed = capture.packed
            else:
                snapshot = history.snapshots[start.step, rank]
                packed = snapshot.packed(state.meshes, state.gpu, state.copied_on_load(snapshot.header))
                history.drop_live()
            state.load(packed)
            own, first = rank_states.decode(start.ranks[rank]), rank_states.decode(start.ranks[0])
            state.load_own_states(loads(own.others) if own.others else {})
            data = own.buffers or (first.buffers if state.are_buffers_broadcast() else b"")
            state.buffers.load(loads(data) if data else {})
            everyone = map(rank_states.decode, start.ranks if not start.votes else ())
            state.buffers.forget(
                name for each in (own, first, *everyone) if each.buffers for name in loads(each.buffers)
            )
            history.set_live(start.step, state.capture())

    def begin_afresh(self, *, copies_rank_0: bool) -> None:
        state, generation = self._state, self._session.generation
        if copies_rank_0:
            packed = state.capture().packed
            own = Snapshot(Header.of(packed, state.meshes)).fill(packed) if generation.rank == 0 else None
            snapshot = broadcast(generation, own, 0)
            if generation.rank:
                state.load(snapshot.packed(state.meshes, state.gpu, state.copied_on_load(snapshot.header)))
                state.buffers.forget(())
        self._history.set_live(0, state.capture())

    def _fetch(self, point: StartPoint) -> Votes:
        session, history, generation = self._session, self._history, self._session.generation

        def fetch_votes() -> Votes:
            with session.peers.fetch(point.votes_from, Request("votes", point.step)) as (data, _):
                return msgspec.msgpack.decode(data, type=Votes)

        history.forget(after=point.step)
        is_own = point.votes_from == session.peers.address
        votes = history.votes[point.step] if is_own else generation.run("the votes' transfer", fetch_votes)
        if rank_states.decode(votes.ranks[session.rank]).digest != self._digest:
            raise ProcessError("its model's parameters, or its other state, differ from those of the job")
        history.add_votes(votes)
        if source := point.sources.get(session.rank):
            request = Request("state", point.step, source.owner)
            snapshot = history.snapshots.get((point.step, source.owner)) or generation.run(
                "the state's transfer", lambda: history.fetch(session.peers, source.address, request)
            )
            history.add(point.step, session.rank, snapshot)
        return votes

    def _resume(self, *, has_trained: bool) -> tuple[int, list[bytes]]:
        generation = self._session.generation

        def gather(data: bytes) -> list[bytes]:
            return generation.gather(data, "the search for a checkpoint")

        if not (resumed := resume(self._checkpoints, generation.rank, gather, self.announce)):
            if has_trained:
                raise MigrationError(
                    f"all copies of some state are lost, and {self._checkpoints.folder} has no checkpoint"
                )
            return 0, []
        step, reader, ranks, snapshot = resumed
        if reader is not None:
            ranks = msgspec.msgpack.decode(gather(msgspec.msgpack.encode(ranks))[reader], type=list[bytes])
            snapshot = broadcast(generation, snapshot, reader)
        assert snapshot
        ranks = [rank_states.upgraded(each, self._digest) for each in ranks]
        self._history.add(step, generation.rank, snapshot)
        return step, ranks
