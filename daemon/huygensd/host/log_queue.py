"""Writes the log from a thread of its own, so that a reader that stalls or goes away holds up nothing."""

import io
import os
import select
import threading
from collections import deque
from collections.abc import Callable

from huygensd.host.tuning import HOST


class LogQueue(io.TextIOBase):
    """Stands in for `sys.stderr`. What does not fit, or cannot be written, is counted and reported later."""

    def __init__(self, descriptor: int, describe_loss: Callable[[int], str]) -> None:
        self._descriptor, self._describe_loss = descriptor, describe_loss
        self._waiting: deque[bytes | int] = deque()  # a number is a count of lines dropped at that place
        self._waiting_bytes, self._is_writing = 0, False
        self._changed = threading.Condition()
        threading.Thread(target=self._run, name="log", daemon=True).start()

    def write(self, text: str) -> int:
        self.put(text, is_essential=True)
        return len(text)

    def put(self, text: str, *, is_essential: bool) -> None:
        data = text.encode(errors="backslashreplace")
        with self._changed:
            if self._waiting_bytes + len(data) <= (
                HOST.log_queue_bytes if is_essential else HOST.log_queue_bytes // 4
            ):
                self._waiting.append(data)
                self._waiting_bytes += len(data)
            elif self._waiting and isinstance(dropped := self._waiting[-1], int):
                self._waiting[-1] = dropped + text.count("\n")
            else:
                self._waiting.append(text.count("\n"))
            self._changed.notify_all()

    def drain(self, timeout_s: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting and not self._is_writing, timeout_s)

    def _take(self) -> bytes | int:
        with self._changed:
            self._is_writing = False
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._waiting)
            item, self._is_writing = self._waiting.popleft(), True
            self._waiting_bytes -= len(item) if isinstance(item, bytes) else 0
            return item

    def _run(self) -> None:
        lost = 0
        while True:
            item = self._take()
            lost += item if isinstance(item, int) else 0
            if lost and self._send(self._describe_loss(lost).encode()):
                lost = 0
            if isinstance(item, bytes) and not self._send(item):
                lost += item.count(b"\n")

    def _send(self, data: bytes) -> bool:
        """Not through a buffered file: Python aborts at exit if a thread holds the lock of one."""
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:  # another process that shares the descriptor set O_NONBLOCK
                select.select([], [self._descriptor], [])
            except OSError:
                return False
        return True
