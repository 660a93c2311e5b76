"""One generation's process group, run in a thread that the trainer can abandon.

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

_FORM_TIMEOUT = timedelta(seconds=20)
_COLLECTIVE_TIMEOUT = timedelta(minutes=30)  # a stalled rank is waited for
_JOIN_AFTER_CLOSE_S = 0.5
_MAX_ALL_TO_ALL_RANKS = 8  # up to this size, sending to each rank is faster than a ring
_UNUSED_TAG = 1
_HEADER_BYTES, _FIRST_SLOT_BYTES = 8, 12 << 10
_T = TypeVar("_T")


def as_tensor(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def as_bytes(tensor: torch.Tensor) -> bytes:
    return tensor.cpu().numpy().tobytes()


def _gloo(store: dist.Store, rank: int, size: int, address: str) -> Any:
    """By default gloo binds to whatever the host's name resolves to, which is often loopback."""
    gloo: Any = dist.ProcessGroupGloo
    options = gloo._Options()
    interfaces = filter(None, os.environ.get("GLOO_SOCKET_IFNAME", "").split(","))
    options._devices = [gloo.create_device(interface=each) for each in interfaces]
    options._devices = options._devices or [gloo.create_device(hostname=address)]
    options._timeout = _FORM_TIMEOUT
    return gloo(store, rank, size, options)


class Group:
    """Call `form` and the collectives only from tasks given to `submit`."""

    def __init__(self, rank: int, size: int, backend: str, device: torch.device) -> None:
        self.rank, self.size, self.device, self._backend = rank, size, device, backend
        self._group: Any = None
        self._slot_bytes = _FIRST_SLOT_BYTES
        self._tasks: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._is_shut_down = False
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
        self._close_connections()
        self._group = None

    def shutdown(self) -> None:
        """Returns at once. The thread ends when its task does."""
        if not self._is_shut_down:
            self._is_shut_down = True
            self._close_connections()
            self._tasks.put(None)

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def join(self) -> None:
        """Waits for the thread, which would abort the process if it returned from torch while Python exits.

        A thread that was cut off in the middle of a message is not waited for: gloo wakes it only at the
        collective's timeout.
        """
        self._thread.join(_JOIN_AFTER_CLOSE_S if self._group else 2 * _FORM_TIMEOUT.total_seconds())

    def _close_connections(self) -> None:
        """A receive that times out makes gloo close all of the group's connections, which fails its work."""
        if (group := self._group) and self._backend == "gloo":
            for peer in set(range(self.size)) - {self.rank}:
                with contextlib.suppress(RuntimeError):
                    group.recv([torch.empty(1)], peer, _UNUSED_TAG).wait(timedelta(milliseconds=1))
        elif group:
            group.abort()

    def form(self, addresses: tuple[str, str], port: int, prefix: str) -> None:
        store = dist.PrefixStore(prefix, dist.TCPStore(addresses[1], port, timeout=_FORM_TIMEOUT))
        if self._backend == "gloo":
            group = _gloo(store, self.rank, self.size, addresses[0])
        else:
            group = dist.ProcessGroupNCCL(store, self.rank, self.size, dist.ProcessGroupNCCL.Options())
        group.set_timeout(_COLLECTIVE_TIMEOUT)
        self._group = group

    def _wait(self, work: Any) -> None:
        work.wait(_COLLECTIVE_TIMEOUT)
        if self.device.type == "cuda":
            torch.cuda.current_stream().synchronize()

    def sum(self, tensor: torch.Tensor) -> None:
        self._wait(self._group.allreduce(tensor, timeout=_COLLECTIVE_TIMEOUT))

    def broadcast(self, tensor: torch.Tensor, root: int) -> None:
        self._wait(self._group.broadcast(tensor, root, timeout=_COLLECTIVE_TIMEOUT))

    def send(self, tensor: torch.Tensor, peer: int) -> None:
        self._wait(self._group.send([tensor], peer, 0))

    def receive(self, tensor: torch.Tensor, peer: int) -> None:
        self._wait(self._group.recv([tensor], peer, 0))

    def transfer_bytes(self, data: bytes | None, transfer: Callable[[torch.Tensor], None]) -> bytes:
        """`transfer` sends, receives or broadcasts. A receiver passes no data."""
        length = torch.tensor([len(data or b"")], device=self.device)
        transfer(length)
        body = as_tensor(data or bytes(int(length))).to(self.device)
        transfer(body)
        return as_bytes(body)

    def gather(self, data: bytes) -> list[bytes]:
        """One collective, unless a rank's data exceeds a slot. Then all ranks retry with larger slots."""
        data = len(data).to_bytes(_HEADER_BYTES) + data
        while True:
            size = self._slot_bytes
            slots = torch.empty(self.size, size, dtype=torch.uint8, device=self.device)
            own = as_tensor(data[:size].ljust(size, b"\0")).to(self.device)
            if self.size <= _MAX_ALL_TO_ALL_RANKS:
                self._wait(
                    self._group.alltoall_base(slots, own.repeat(self.size, 1), [], [], _COLLECTIVE_TIMEOUT)
                )
            else:
                self._wait(self._group.allgather(list(slots), own, timeout=_COLLECTIVE_TIMEOUT))
            rows = [each.tobytes() for each in slots.cpu().numpy()]
            ends = [_HEADER_BYTES + int.from_bytes(row[:_HEADER_BYTES]) for row in rows]
            if max(ends) <= size:
                return [row[_HEADER_BYTES:end] for row, end in zip(rows, ends, strict=True)]
            self._slot_bytes = max(ends) * 5 // 4
