"""Takes this rank's snapshots, and fetches those of the ranks that have no replica on another host.

A rank can go back only to a step of which every rank's state is held. So all ranks take their snapshots at
the same steps, and keep each until the next has reached every backup.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from queue import SimpleQueue

from huygens.migration._backend.generation import Generation
from huygens.migration._protocol import Replicas, StartPoint
from huygens.migration._worker.history import History
from huygens.migration._worker.peers import Peers, Request

_SHARE, _SHARE_WITH_BACKUPS = 0.005, 0.03  # of the time, that snapshots may take
_ALWAYS_BYTES = 1 << 20  # a state so small is copied in every step


def unreplicated(replicas: Replicas, hosts: Sequence[str]) -> list[int]:
    """The ranks whose state would be lost with their host. On a single host, with their process."""
    places: dict[int, set[object]] = defaultdict(set)
    is_one_host = len(set(hosts)) == 1
    for rank, lowest in enumerate(replicas):
        places[lowest].add(rank if is_one_host else hosts[rank])
    return [lowest for lowest, each in places.items() if len(each) == 1]


class Backups:
    """Lasts for one generation."""

    def __init__(
        self, generation: Generation, start: StartPoint, hosts: Sequence[str], history: History, peers: Peers
    ) -> None:
        self._generation, self._start, self._hosts = generation, start, hosts
        self._history, self._peers, self._replicas = history, peers, Replicas()
        self._unreplicated: list[int] = []
        self._due_at, self._is_idle = 0.0, threading.Event()
        self._requests: SimpleQueue[list[Request] | None] = SimpleQueue()
        self._is_idle.set()
        generation.lifetime.on_end += [self._is_idle.set, lambda: self._requests.put(None)]
        if not generation.lifetime.is_over:
            threading.Thread(target=self._fetch, name="huygens-backups", daemon=True).start()

    def are_needed(self, replicas: Replicas) -> bool:
        if replicas != self._replicas:
            self._replicas, self._unreplicated = replicas, unreplicated(replicas, self._hosts)
        return bool(self._unreplicated)

    @property
    def is_ready(self) -> bool:
        return self._is_idle.is_set() and time.monotonic() >= self._due_at

    def wait(self) -> None:
        self._is_idle.wait()

    def take(self, step: int, replicas: Replicas) -> None:
        history, rank, are_needed = self._history, self._generation.rank, self.are_needed(replicas)
        earlier = [each for each, owner in history.snapshots if owner == rank and each < step]
        history.forget(before=max(earlier) if are_needed and earlier else step)
        began_s = time.thread_time()
        snapshot = history.snapshot(step, rank, keeps=True)
        cost_s = (
            time.thread_time() - began_s if snapshot and snapshot.block.data.nbytes > _ALWAYS_BYTES else 0
        )
        self._due_at = time.monotonic() + cost_s / (_SHARE_WITH_BACKUPS if are_needed else _SHARE)
        owners = (each for each in self._unreplicated if self._start.backups[each] == rank)
        if requests := [
            Request("snapshot", step, each) for each in owners if (step, each) not in history.snapshots
        ]:
            with self._generation.lifetime.lock:
                self._generation.lifetime.check()
                self._is_idle.clear()
            self._requests.put(requests)

    def _fetch(self) -> None:
        lifetime = self._generation.lifetime
        while requests := self._requests.get():
            try:
                for each in requests:
                    snapshot = self._history.fetch(self._peers, self._start.addresses[each.owner], each)
                    with lifetime.lock:
                        if not lifetime.is_over:
                            self._history.add(each.step, each.owner, snapshot)
                    del snapshot
            except OSError as error:
                lifetime.fail(error)
            self._is_idle.set()
