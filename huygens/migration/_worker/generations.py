"""A worker's generations: the current one, and those whose threads have yet to end."""

from collections.abc import Callable

import torch

from huygens.migration._backend.generation import CONTROL, Generation, GroupSpec
from huygens.migration._backend.lifetime import Lifetime
from huygens.migration._backend.nccl import NcclGroups
from huygens.migration._backend.rendezvous import Rendezvous
from huygens.migration._protocol import Entry, printable
from huygens.migration._worker.controller_client import ControllerClient

_DRAIN_S = 5.0


class Generations:
    def __init__(self, controller: ControllerClient, gpu: torch.device | None) -> None:
        self.current: Generation | None = None
        self.groups: list[GroupSpec] = []  # the trainer's, which each generation forms
        self.before_abort: Callable[[], None] = lambda: None
        self.failures = 0  # since the job last trained
        self._controller, self._gpu, self._broken = controller, gpu, 0
        self._earlier: list[Generation] = []
        self._stores: dict[int, Rendezvous] = {}

    def _store(self, number: int) -> Rendezvous:
        store = Rendezvous(lambda key, value: self._controller.publish(Entry(number, key, value)))
        return self._stores.setdefault(number, store)

    def receive(self, entry: Entry) -> None:
        """It may come before this worker has joined its generation."""
        self._store(entry.generation).receive(entry.key, entry.value)

    def end_up_to(self, number: int) -> bool:
        """Returns whether that is news. Call it with the controller's lock held."""
        is_news, self._broken = number > self._broken, max(number, self._broken)
        if self.current and self.current.number <= number:
            self.current.lifetime.end()
        return is_news

    def form(self, number: int, rank: int, size: int, ip: str, *, sums_on_gpu: bool) -> None:
        """Raises Interrupted."""

        def report(error: str) -> None:
            self.failures += 1
            self._controller.report_now(failed=number, error=printable(error)[:300])

        self._earlier = [each for each in (*self._earlier, self.current) if each and each.running_threads()]
        with self._controller.changed:
            self._stores = {key: each for key, each in self._stores.items() if key >= number}
            generation = Generation(number, rank, size, self._store(number), ip, lifetime := Lifetime(report))
            generation.nccl = (
                NcclGroups(self._gpu, lifetime, lambda: self.before_abort()) if self._gpu else None
            )
            ended, self.current = self.current, generation
            self.end_up_to(self._broken)
        del ended  # only now, since dropping a group takes time
        generation.form(GroupSpec(CONTROL, tuple(range(size)), sums_on_gpu), *self.groups)

    def close(self) -> None:
        if self.current:
            if self.current.nccl:
                self.current.nccl.drain(_DRAIN_S)
            self.current.close()
            for each in (*self._earlier, self.current):
                each.join()
