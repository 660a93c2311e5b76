"""The real groups of one generation, and the job's own collectives among all its ranks."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from statistics import median_high
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist

from huygens.migration._backend.gloo import GlooGroup
from huygens.migration._backend.lifetime import Lifetime
from huygens.migration._backend.nccl import NcclGroups
from huygens.migration._backend.operations import OPERATIONS, Call, tensors_in
from huygens.migration._backend.rendezvous import Rendezvous
from huygens.migration._errors import MigrationError

CONTROL = "huygens"  # the group of the job's own collectives
_FORM_TIMEOUT_S = 120.0
_EXIT_S = 0.5
_HEADER_BYTES = 8
_MAX_ALL_TO_ALL_RANKS = 8  # up to this size, sending to each rank is faster than a ring
_T = TypeVar("_T")


class GroupSpec(NamedTuple):
    name: str
    ranks: tuple[int, ...]
    uses_gpu: bool


def as_tensor(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


class Generation:
    def __init__(
        self, number: int, rank: int, size: int, store: Rendezvous, address: str, lifetime: Lifetime
    ) -> None:
        self.number, self.rank, self.size, self.lifetime = number, rank, size, lifetime
        self.nccl: NcclGroups | None = None
        self._store, self._address, self._gloo = store, address, dict[str, GlooGroup]()
        self._slot_bytes = _HEADER_BYTES
        self._threads: list[threading.Thread] = []
        self._closer = threading.Thread(target=self._close, name="huygens-close", daemon=True)
        self._has_ended = threading.Event()
        lifetime.on_end += [store.close, self._has_ended.set]
        self._closer.start()  # now, since no thread can be started while Python exits

    def run(self, name: str, task: Callable[[], _T], timeout_s: float | None = None) -> _T:
        """Runs a task in a thread that can be abandoned. If its connections fail, so does the generation."""
        result, ended = Future[_T](), threading.Event()

        def work() -> None:
            try:
                result.set_result(task())
            except (OSError, RuntimeError) as error:
                self.lifetime.fail(error)
            except BaseException as error:
                result.set_exception(error)
            with self.lifetime.lock:
                self.lifetime.finish(result)
            ended.set()

        self.lifetime.begin(result, name, ended.set)
        self._threads = [each for each in self._threads if each.is_alive()]
        self._threads.append(thread := threading.Thread(target=work, name="huygens-task", daemon=True))
        thread.start()
        if not ended.wait(timeout_s):
            self.lifetime.fail(TimeoutError(f"{name} took over {timeout_s:.0f} s"))
        if not result.done():
            self.lifetime.interrupt()
        return result.result()

    def wait_until_over(self, name: str) -> None:
        self.lifetime.begin(ended := threading.Event(), name, ended.set)
        ended.wait()
        self.lifetime.interrupt()

    def meet(self, spec: GroupSpec) -> None:
        """Waits for the group's other ranks, for as long as they take."""
        keys = [f"{spec.name}/{spec.ranks[0]}/here/{each}" for each in spec.ranks]
        self._store.set(keys[spec.ranks.index(self.rank)], b"")
        self.run("new_group", lambda: self._store.wait(keys))

    def form(self, *specs: GroupSpec) -> None:
        def form() -> None:
            for name, ranks, uses_gpu in specs:
                rank, size, prefix = ranks.index(self.rank), len(ranks), f"{name}/{ranks[0]}"
                group = GlooGroup(
                    dist.PrefixStore(prefix, self._store), rank, size, self._address, self.lifetime
                )
                with self.lifetime.lock:
                    self._gloo[name] = group
                    if self.lifetime.is_over:
                        return group.close()
                if self.nccl and uses_gpu:
                    self.nccl.form(name, dist.PrefixStore(f"{prefix}/nccl", self._store), rank, size)
            return None

        self.run("forming the groups", form, _FORM_TIMEOUT_S)

    def start(self, group: str, call: Call, name: str, *, is_private: bool = False) -> dist.Work:
        if not any(each.is_cuda for each in tensors_in(call.arguments[:2])):
            if call.operation.method == "barrier":
                self.confirm()
                call = call._replace(arguments=(), keywords={})  # they may name a GPU
            return self._gloo[group].start(call, name, is_private=is_private)
        if not self.nccl:
            raise MigrationError('tensors on a GPU need backend="nccl"')
        return self.nccl.start(group, call, name)

    def confirm(self) -> None:
        """Returns once the GPU's collectives are known to have succeeded."""
        if self.nccl:
            self.nccl.confirm()

    def oldest_wait(self) -> tuple[str, float] | None:
        """Its name, and its length so far."""
        oldest = self.lifetime.oldest()
        if not oldest and self.nccl and not self.lifetime.is_over:
            oldest = self.nccl.oldest()
        return oldest and (oldest[0], time.monotonic() - oldest[1])

    def take_waited_s(self) -> float:
        return self.lifetime.take_waited_s() + (self.nccl.take_waited_s() if self.nccl else 0.0)

    def _control(self, name: str, method: str, *arguments: Any) -> dist.Work:
        return self.start(CONTROL, Call(OPERATIONS[method], arguments, {}), name, is_private=True)

    def sum(self, tensors: list[torch.Tensor], name: str) -> None:
        """If it is interrupted, the tensors must not be used again."""
        for each in [self._control(name, "allreduce", [each]) for each in tensors]:
            each.wait()
        self.confirm()

    def broadcast(self, tensor: torch.Tensor, root: int, name: str) -> None:
        self._control(name, "broadcast", tensor, root).wait()

    def gather(self, data: bytes, name: str) -> list[bytes]:
        """One collective, with a slot that fits most ranks' last data. The rest is broadcast after it."""
        data, size = len(data).to_bytes(_HEADER_BYTES) + data, self._slot_bytes
        slots, own = torch.empty(self.size, size, dtype=torch.uint8), data[:size].ljust(size, b"\0")
        if self.size <= _MAX_ALL_TO_ALL_RANKS:
            inputs = as_tensor(own * self.size).view_as(slots)
            self._control(name, "all_to_all_single", slots, inputs, [], [], dist.AllToAllOptions()).wait()
        else:
            self._control(name, "allgather", [list(slots)], [as_tensor(own)]).wait()
        rows = [each.tobytes() for each in slots.numpy()]
        ends = [_HEADER_BYTES + int.from_bytes(row[:_HEADER_BYTES]) for row in rows]
        rests = {
            rank: as_tensor(data[size:]) if rank == self.rank else torch.empty(end - size, dtype=torch.uint8)
            for rank, end in enumerate(ends)
            if end > size
        }
        for each in [self._control(name, "broadcast", rest, rank) for rank, rest in rests.items()]:
            each.wait()
        for rank, rest in rests.items():
            rows[rank] += rest.numpy().tobytes()
        self._slot_bytes = max(size * 3 // 4, median_high(ends) * 17 // 16)
        return [row[_HEADER_BYTES:end] for row, end in zip(rows, ends, strict=True)]

    def _close(self) -> None:
        self._has_ended.wait()
        if self.nccl:
            self.nccl.abort()
        for each in list(self._gloo.values()):
            each.close()

    def close(self) -> None:
        """Returns once no collective can write to the trainer's memory any more."""
        self.lifetime.end()
        self._closer.join()
        if self.nccl:
            torch.cuda.synchronize()

    def running_threads(self) -> list[threading.Thread]:
        threads = [*self._threads, *(thread for each in self._gloo.values() for thread in each.threads)]
        return [each for each in threads if each.is_alive()]

    def join(self) -> None:
        """A thread that returned from torch while Python exits would abort the process."""
        deadline = time.monotonic() + _EXIT_S
        for each in self.running_threads():
            each.join(max(deadline - time.monotonic(), 0))
