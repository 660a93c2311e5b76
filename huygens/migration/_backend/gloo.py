"""A gloo group whose collectives the caller can abandon.

Gloo cannot abort a collective, and dropping its group blocks until that times out. So the trainer never waits
inside gloo, and gloo never writes to memory that the trainer keeps: a complete result is copied there.
"""

import contextlib
import os
import threading
from datetime import timedelta
from queue import SimpleQueue
from typing import Any

import torch
import torch.distributed as dist

from huygens.migration._backend.lifetime import Lifetime
from huygens.migration._backend.operations import Call, map_tensors, wrap
from huygens.migration._errors import MigrationError

TIMEOUT = timedelta(minutes=30)  # of a collective. The controller deals with a hung rank much sooner.
_UNUSED_TAG = 0x4875
_WAITER = "huygens-gloo"


class Collective(dist.Work):
    def __init__(self, lifetime: Lifetime, outputs: list[torch.Tensor]) -> None:
        super().__init__()
        self._lifetime, self._outputs = lifetime, outputs
        self._ended, self._has_succeeded = threading.Event(), False
        self._future: torch.futures.Future[Any] | None = None
        self._peer = -1

    def complete(self, work: Any, results: list[torch.Tensor], *, has_peer: bool) -> None:
        try:
            work.wait()
        except RuntimeError as error:
            self._lifetime.fail(error)
            return
        with self._lifetime.lock:
            if not self._lifetime.finish(self):
                return
            for output, result in zip(self._outputs, results, strict=True):
                if output is not result:
                    with torch.inference_mode():
                        output.data.copy_(result)  # through `data`: a collective is hidden from autograd
            self._has_succeeded, self._peer = True, work._source_rank() if has_peer else -1
        self.end()

    def end(self) -> None:
        with self._lifetime.lock:
            self._ended.set()
            future = self._future
        if future is not None:
            future.set_result(None)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def wait(self, timeout: timedelta | None = None) -> bool:
        self._ended.wait()
        if not self._has_succeeded and not self._lifetime.ignores_waits:
            self._lifetime.interrupt()
        return True

    def is_completed(self) -> bool:
        return self._ended.is_set() and self.wait()

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._outputs

    def _source_rank(self) -> int:
        return self._peer

    def get_future(self) -> torch.futures.Future[Any]:
        """Only a callback's exception becomes an error that DDP's C++ code sees."""
        with self._lifetime.lock:
            if self._future is None:
                self._future = torch.futures.Future()
                if self._ended.is_set():
                    self._future.set_result(None)
            future = self._future
        return future.then(lambda _: self.result())


class GlooGroup:
    def __init__(self, store: dist.Store, rank: int, size: int, address: str, lifetime: Lifetime) -> None:
        """By default gloo binds to whatever the host's name resolves to, which is often loopback."""
        gloo: Any = dist.ProcessGroupGloo
        options = gloo._Options()
        interfaces = filter(None, os.environ.get("GLOO_SOCKET_IFNAME", "").split(","))
        options._devices = [gloo.create_device(interface=each) for each in interfaces]
        options._devices = options._devices or [gloo.create_device(hostname=address)]
        options._timeout = TIMEOUT
        self._backend, self._lifetime = gloo(store, rank, size, options), lifetime
        self._group = wrap(self._backend, dist.ProcessGroup.BackendType.GLOO, torch.device("cpu"))
        self._started: SimpleQueue[tuple[Collective, Any, list[torch.Tensor]] | None] = SimpleQueue()
        self.threads = [threading.Thread(target=self._complete_in_order, name=_WAITER, daemon=True)]
        self.threads[0].start()

    def start(self, call: Call, name: str, *, is_private: bool = False) -> Collective:
        """`is_private`: the caller drops its outputs if it is interrupted, so gloo may write to them."""
        outputs = call.outputs
        if any(each.is_sparse for each in outputs):
            raise MigrationError("sparse tensors cannot be reduced: make the embedding dense")
        if outputs and not is_private:
            like = torch.empty_like if call.operation.overwrites else lambda each: each.detach().clone()
            call = call._replace(arguments=(map_tensors(call.arguments[0], like), *call.arguments[1:]))
        collective = Collective(self._lifetime, outputs)
        with self._lifetime.lock:
            self._lifetime.begin(collective, name, collective.end)
            try:
                work = call.start(self._group)
            except BaseException as error:
                self._lifetime.finish(collective)
                if call.operation.is_paired and isinstance(error, RuntimeError):  # these connect at once
                    self._lifetime.fail(error)
                    self._lifetime.interrupt()
                raise
            # A callback that starts a collective, as in a DDP hook, may also wait for it.
            if call.operation.is_paired or threading.current_thread().name == _WAITER:
                self._complete_apart(collective, work, call)
            else:
                self._started.put((collective, work, call.outputs))
        return collective

    def _complete_apart(self, collective: Collective, work: Any, call: Call) -> None:
        def complete() -> None:
            collective.complete(work, call.outputs, has_peer=call.operation.method == "recv_anysource")
            del self.threads[self.threads.index(thread)]

        self.threads.append(thread := threading.Thread(target=complete, name=_WAITER, daemon=True))
        thread.start()

    def _complete_in_order(self) -> None:
        """It keeps the group alive for as long as gloo works in it."""
        while item := self._started.get():
            item[0].complete(item[1], item[2], has_peer=False)
            del item

    def close(self) -> None:
        """A receive that times out makes gloo close all of the group's connections, which fails its work.

        Work that was cut off in the middle of a message keeps its thread and buffers until the timeout.
        """
        for peer in set(range(self._backend.size())) - {self._backend.rank()}:
            with contextlib.suppress(RuntimeError):
                self._backend.recv([torch.empty(1)], peer, _UNUSED_TAG).wait(timedelta(milliseconds=1))
        self._started.put(None)
