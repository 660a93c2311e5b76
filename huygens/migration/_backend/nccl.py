"""One generation's NCCL communicators, which are aborted together.

Collectives run on the GPU's streams as usual. When they are aborted, their kernels return with wrong results.
So nothing that they wrote counts until `confirm` has returned.
"""

import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from huygens.migration._backend.lifetime import Lifetime
from huygens.migration._backend.operations import Call, wrap

_TIMEOUT = timedelta(minutes=30)
# After an error torch's watchdog would end the process, or hold the group for a minute to write a dump.
_ENVIRONMENT = {
    "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0",
    "TORCH_NCCL_BLOCKING_WAIT": "0",
    "TORCH_NCCL_DUMP_ON_TIMEOUT": "0",
    "TORCH_NCCL_ENABLE_MONITORING": "0",
    "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "1",
}


def _event() -> torch.cuda.Event:
    (event := torch.cuda.Event(enable_timing=True)).record()
    return event


class _Started:
    """It keeps torch's work only until the trainer waits for that, since the work keeps its outputs."""

    def __init__(self, name: str) -> None:
        self.name, self.at = name, time.monotonic()
        self.reached = _event()  # by the GPU, which then only waits for the other ranks
        self.end: Any = None  # the work, or the events before and after the stream's wait

    def is_completed(self) -> bool:
        end = self.end
        return bool(end[1].query() if isinstance(end, tuple) else end.is_completed())

    def waited_s(self) -> float:
        end = self.end
        return float(end[0].elapsed_time(end[1]) if isinstance(end, tuple) else end._get_duration()) / 1000


class Collective(dist.Work):
    def __init__(self, lifetime: Lifetime, work: Any, started: _Started) -> None:
        """`work` is None for one that ran on the current stream."""
        super().__init__()
        self._lifetime, self._work, self._started = lifetime, work, started

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def wait(self, timeout: timedelta | None = None) -> bool:
        """Only the current stream waits."""
        if not self._lifetime.ignores_waits:
            self._lifetime.check()
            if self._work is not None:
                before = _event()
                self._work.wait()
                self._started.end = before, _event()
        return True

    def is_completed(self) -> bool:
        is_completed = self._started.is_completed()
        self._lifetime.check()
        return is_completed

    def get_future(self) -> Any:
        return self._work.get_future()


class NcclGroups:
    def __init__(self, device: torch.device, lifetime: Lifetime, before_abort: Callable[[], None]) -> None:
        """`before_abort` is called if the trainer could otherwise read a wrong result."""
        os.environ.update(_ENVIRONMENT)
        self._device, self._lifetime, self._before_abort = device, lifetime, before_abort
        self._backends: list[Any] = []
        self._groups: dict[str, dist.ProcessGroup] = {}
        self._started, self._is_unconfirmed, self._waited_s = deque[_Started](), False, 0.0
        self._aborting = threading.Lock()

    def form(self, name: str, store: dist.Store, rank: int, size: int) -> None:
        """At once, and not in the first collective, which some rank may reach minutes after the others."""
        torch.cuda.set_device(self._device)
        nccl: Any = dist.ProcessGroupNCCL
        options = nccl.Options()
        options._timeout = _TIMEOUT
        options.config.blocking = 0  # or a call that waits for a dead rank could not be aborted
        self._backends.append(backend := nccl(store, rank, size, options))
        try:
            backend._enable_collectives_timing()
            backend.eager_connect_single_device(self._device)
            self._groups[name] = wrap(backend, dist.ProcessGroup.BackendType.NCCL, self._device)
            self._groups[name].allreduce([torch.zeros(1, device=self._device)]).wait()
            torch.cuda.current_stream().synchronize()
        finally:
            if self._lifetime.is_over:
                self.abort()

    def start(self, group: str, call: Call, name: str) -> Collective:
        self._is_unconfirmed = True
        self._lifetime.check()
        self._forget_completed()
        started = _Started(name)
        self._lifetime.begin(
            call.operation, name, lambda: None
        )  # the first of its kind connects, and so waits
        try:
            work = call.start(self._groups[group])
        except RuntimeError as error:
            if isinstance(error, dist.DistError):
                self._lifetime.fail(error)
            self._lifetime.check()
            raise
        finally:
            with self._lifetime.lock:
                self._lifetime.finish(call.operation)
        started.end = (started.reached, _event()) if work is None else work
        self._started.append(started)
        return Collective(self._lifetime, work, started)

    def _forget_completed(self) -> None:
        with contextlib.suppress(RuntimeError, IndexError):  # after an error, or beside autograd's thread
            while self._started and self._started[0].is_completed():
                self._waited_s += self._started.popleft().waited_s()

    def drain(self, timeout_s: float) -> None:
        """Before the process ends, since the other ranks need its last collectives."""
        deadline = time.monotonic() + timeout_s
        while self._started and not self._lifetime.is_over and time.monotonic() < deadline:
            self._forget_completed()
            time.sleep(0.001)

    def confirm(self) -> None:
        if self._is_unconfirmed:
            torch.cuda.synchronize(self._device)
            self.look_for_errors()
            self._lifetime.check()
            self._is_unconfirmed = False
            self._forget_completed()

    def look_for_errors(self) -> None:
        if any(each.get_error() != type(each.get_error()).SUCCESS for each in self._backends):
            self._lifetime.fail(RuntimeError("NCCL reports an error"))

    def oldest(self) -> tuple[str, float] | None:
        """A rank whose own GPU hangs never reaches the collective, and so does not seem to wait."""
        try:
            self.look_for_errors()
            waiting = (
                each for each in list(self._started) if each.reached.query() and not each.is_completed()
            )
            return next(((each.name, each.at) for each in waiting), None)
        except RuntimeError:  # a CUDA error, which the trainer's thread raises too
            return None

    def take_waited_s(self) -> float:
        waited_s, self._waited_s = self._waited_s, 0.0
        return waited_s

    def abort(self) -> None:
        """It blocks. Aborts of several communicators would wait for each other, outside of one NCCL group."""
        if self._is_unconfirmed:
            self._is_unconfirmed, self._lifetime.has_interrupted = False, True
            self._before_abort()
        with self._aborting:
            torch.cuda.set_device(self._device)
            if backends := list(self._backends):
                backends[0]._group_start()
                for each in reversed(backends):
                    each.abort()
                backends[0]._group_end()
