"""One generation's process group, behind a thread that the trainer can walk away from.

A gloo collective cannot be aborted, and dropping its group blocks until it times out. So the trainer never
waits inside one, and no collective writes to memory that the trainer will use if it is abandoned.
"""

import contextlib
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from datetime import timedelta
from queue import SimpleQueue
from typing import Any, TypeVar

import torch
import torch.distributed as dist

_FORMING = timedelta(seconds=20)
_COLLECTIVE = timedelta(minutes=30)  # a stalled rank is waited for
_SEVERED_S = 0.5
_MAX_DIRECT = 8  # ranks, for which sending to each is quicker than a ring
_UNUSED_TAG = 1
_HEAD_BYTES, _FIRST_SLOT_BYTES = 8, 12 << 10
_T = TypeVar("_T")


def as_tensor(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def as_bytes(tensor: torch.Tensor) -> bytes:
    return tensor.cpu().numpy().tobytes()


def _gloo(store: dist.Store, rank: int, size: int, address: str) -> Any:
    """Left alone, gloo binds to whatever the host's name resolves to, which is often loopback."""
    gloo: Any = dist.ProcessGroupGloo
    options = gloo._Options()
    interfaces = filter(None, os.environ.get("GLOO_SOCKET_IFNAME", "").split(","))
    options._devices = [gloo.create_device(interface=each) for each in interfaces]
    options._devices = options._devices or [gloo.create_device(hostname=address)]
    options._timeout = _FORMING
    return gloo(store, rank, size, options)


class Group:
    """Call `form` and the collectives only from tasks given to `submit`."""

    def __init__(self, rank: int, size: int, backend: str, device: torch.device) -> None:
        self.rank, self.size, self.device, self._backend = rank, size, device, backend
        self._group: Any = None
        self._slot_bytes = _FIRST_SLOT_BYTES
        self._tasks: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._is_parked = False
        self._thread = threading.Thread(target=self._work, name="huygens-group", daemon=True)
        self._thread.start()

    def submit(self, task: Callable[[], _T]) -> Future[_T]:
        future: Future[_T] = Future()
        self._tasks.put((task, future))
        return future

    def _work(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        while item := self._tasks.get():
            try:
                item[1].set_result(item[0]())
            except Exception as error:
                item[1].set_exception(error.with_traceback(None))
            del item
        self._sever()
        self._group = None

    def park(self) -> None:
        """Returns at once. The thread ends when its task does."""
        if not self._is_parked:
            self._is_parked = True
            self._sever()
            self._tasks.put(None)

    @property
    def is_working(self) -> bool:
        return self._thread.is_alive()

    def join(self) -> None:
        """A thread that left torch while Python was exiting would abort the process.

        So one that is about to is waited for. One that was cut off half way through a message is not: gloo
        wakes it only at the collective's timeout.
        """
        self._thread.join(_SEVERED_S if self._group else 2 * _FORMING.total_seconds())

    def _sever(self) -> None:
        """A receive that times out makes gloo close all of the group's connections, which fails its work."""
        if (group := self._group) and self._backend == "gloo":
            for peer in set(range(self.size)) - {self.rank}:
                with contextlib.suppress(RuntimeError):
                    group.recv([torch.empty(1)], peer, _UNUSED_TAG).wait(timedelta(milliseconds=1))
        elif group:
            group.abort()

    def form(self, addresses: tuple[str, str], port: int, prefix: str) -> None:
        store = dist.PrefixStore(prefix, dist.TCPStore(addresses[1], port, timeout=_FORMING))
        if self._backend == "gloo":
            group = _gloo(store, self.rank, self.size, addresses[0])
        else:
            group = dist.ProcessGroupNCCL(store, self.rank, self.size, dist.ProcessGroupNCCL.Options())
        group.set_timeout(_COLLECTIVE)
        self._group = group

    def _finish(self, work: Any) -> None:
        work.wait(_COLLECTIVE)
        if self.device.type == "cuda":
            torch.cuda.current_stream().synchronize()

    def sum(self, tensor: torch.Tensor) -> None:
        self._finish(self._group.allreduce(tensor, timeout=_COLLECTIVE))

    def broadcast(self, tensor: torch.Tensor, root: int) -> None:
        self._finish(self._group.broadcast(tensor, root, timeout=_COLLECTIVE))

    def send(self, tensor: torch.Tensor, peer: int) -> None:
        self._finish(self._group.send([tensor], peer, 0))

    def receive(self, tensor: torch.Tensor, peer: int) -> None:
        self._finish(self._group.recv([tensor], peer, 0))

    def carry_bytes(self, data: bytes | None, carry: Callable[[torch.Tensor], None]) -> bytes:
        """`carry` sends, receives or broadcasts. A receiver passes no data."""
        length = torch.tensor([len(data or b"")], device=self.device)
        carry(length)
        body = as_tensor(data or bytes(int(length))).to(self.device)
        carry(body)
        return as_bytes(body)

    def gather(self, data: bytes) -> list[bytes]:
        """One collective, unless somebody's data has outgrown the slots. All then learn of it together."""
        data = len(data).to_bytes(_HEAD_BYTES) + data
        while True:
            size = self._slot_bytes
            slots = torch.empty(self.size, size, dtype=torch.uint8, device=self.device)
            own = as_tensor(data[:size].ljust(size, b"\0")).to(self.device)
            if self.size <= _MAX_DIRECT:
                self._finish(self._group.alltoall_base(slots, own.repeat(self.size, 1), [], [], _COLLECTIVE))
            else:
                self._finish(self._group.allgather(list(slots), own, timeout=_COLLECTIVE))
            rows = [each.tobytes() for each in slots.cpu().numpy()]
            ends = [_HEAD_BYTES + int.from_bytes(row[:_HEAD_BYTES]) for row in rows]
            if max(ends) <= size:
                return [row[_HEAD_BYTES:end] for row, end in zip(rows, ends, strict=True)]
            self._slot_bytes = max(ends) * 5 // 4
