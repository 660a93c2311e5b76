"""The steps that this worker could bring the job back to: the live state, and the snapshots that it keeps."""

import contextlib
import itertools
import threading
from collections.abc import Iterator

import msgspec
import torch

from huygens.migration._protocol import NO_STEP, Address, Holdings
from huygens.migration._state.capture import Capture
from huygens.migration._state.shards import Meshes
from huygens.migration._state.snapshot import Header, Snapshot, Snapshots, chunks, memory
from huygens.migration._state.votes import Votes
from huygens.migration._worker.peers import Peers, Reply, Request

_OFFER_S = 100.0  # for which a backup may ask for a snapshot before its rank has taken it


class History:
    """Other threads read it. The live state is read with the lock held, so that no optimiser changes it."""

    def __init__(self, rank: int, meshes: Meshes, gpu: torch.device | None, *, trusts_steps: bool) -> None:
        """`trusts_steps`: the trainer changes its state only once the step is voted."""
        self.votes: dict[int, Votes] = {}
        self.snapshots: dict[tuple[int, int], Snapshot] = {}  # by step and rank
        self.reaches = NO_STEP
        self._rank, self._meshes, self._gpu, self._trusts_steps = rank, meshes, gpu, trusts_steps
        self._live: tuple[int, Capture] | None = None
        self._memory, self._changed = Snapshots(is_pinned=bool(gpu)), threading.Condition()
        self._stream = torch.cuda.Stream(gpu) if gpu else None

    def set_live(self, step: int, capture: Capture) -> None:
        with self._changed:
            self._live = step, capture

    def drop_live(self) -> None:
        """Call before the state changes."""
        with self._changed:
            self._live = None

    def check_live(self) -> None:
        """For the trainer's thread, once it has stopped."""
        is_backed = self._live and (self._live[0], self._rank) in self.snapshots
        if self._live and (is_backed or not self._trusts_steps) and not self._live[1].has_same_samples():
            self.drop_live()

    def changing(self) -> threading.Condition:
        """To hold while the state is loaded."""
        return self._changed

    def live(self, step: int) -> Capture | None:
        live = self._live
        is_intact = live and live[0] == step and (self._trusts_steps or live[1].is_unchanged())
        return live[1] if live and is_intact else None

    def holdings(self) -> Holdings:
        live = self._live
        states = {*self.snapshots, *([(live[0], self._rank)] if live and self.live(live[0]) else [])}
        votes = {step: each.agreement.replicas for step, each in list(self.votes.items())}
        return Holdings(tuple(sorted(states)), votes, self.reaches)

    def own_steps(self) -> list[int]:
        """Of which it has both its state and the votes."""
        return [step for step, owner in self.holdings().states if owner == self._rank and step in self.votes]

    @contextlib.contextmanager
    def _reading(self, capture: Capture) -> Iterator[None]:
        """On a stream of its own, since the trainer's may be waiting for a rank that is lost."""
        if not self._stream or not capture.ready:
            yield
            return
        self._stream.wait_event(capture.ready)
        with torch.cuda.device(self._gpu), torch.cuda.stream(self._stream):
            yield

    def snapshot(self, step: int, owner: int, *, keeps: bool = False) -> Snapshot | None:
        """One that is kept, or else a new one of the live state."""
        with self._changed:
            snapshot = self.snapshots.get((step, owner))
            if not snapshot and owner == self._rank and (capture := self.live(step)):
                header = Header.of(capture.packed, self._meshes)
                with self._reading(capture):
                    snapshot = (self._memory.new(header) if keeps else Snapshot(header)).fill(capture.packed)
            if snapshot and keeps:
                self.add(step, owner, snapshot)
            return snapshot

    def add(self, step: int, owner: int, snapshot: Snapshot) -> None:
        with self._changed:
            self.snapshots = self.snapshots | {(step, owner): snapshot}
            self._changed.notify_all()

    def forget(self, *, before: int = 0, after: int | None = None) -> None:
        with self._changed:
            self.snapshots = {
                key: each
                for key, each in self.snapshots.items()
                if before <= key[0] and (after is None or key[0] <= after)
            }
            self.votes = {step: each for step, each in self.votes.items() if after is None or step <= after}

    def add_votes(self, votes: Votes) -> None:
        """Those of earlier steps are kept as long as some state of them is."""
        held = {step for step, _ in self.snapshots} | {self._live[0] if self._live else NO_STEP}
        self.votes = {step: each for step, each in self.votes.items() if step in held} | {votes.step: votes}

    @contextlib.contextmanager
    def provide(self, request: Request) -> Iterator[Reply]:
        """For another worker. Raises LookupError if it is not here."""
        if request.subject == "votes":
            yield [msgspec.msgpack.encode(self.votes[request.step])]
            return
        key = request.step, request.owner
        with self._changed:
            if request.subject == "snapshot":
                self._changed.wait_for(lambda: key in self.snapshots, _OFFER_S)
            elif key not in self.snapshots and key[1] == self._rank and (capture := self.live(request.step)):
                with self._reading(capture):
                    header = msgspec.msgpack.encode(Header.of(capture.packed, self._meshes))
                    yield itertools.chain([header], chunks(capture.packed))
                return
            snapshot = self.snapshots[key]
        yield msgspec.msgpack.encode(snapshot.header), memory(snapshot.block.data)

    def fetch(self, peers: Peers, address: Address, request: Request) -> Snapshot:
        with peers.fetch(address, request) as (header, read):
            snapshot = self._memory.new(msgspec.msgpack.decode(header, type=Header))
            read(memory(snapshot.block.data))
        return snapshot
