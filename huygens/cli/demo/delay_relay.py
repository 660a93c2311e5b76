"""A UDP relay that delays each datagram by a fixed time."""

import select
import socket
import threading
import time
from collections import deque

from huygens.cli.demo.blackhole import LOOPBACK


class DelayRelay:
    def __init__(self, to_port: int, hold_s: float) -> None:
        self._to_port, self._hold_s = to_port, hold_s
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind((LOOPBACK, 0))
        self.port: int = self._socket.getsockname()[1]
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._socket.close()

    def _run(self) -> None:
        held: deque[tuple[float, bytes]] = deque(maxlen=1000)
        while not self._closing.is_set():
            wait_s = max(held[0][0] - time.monotonic(), 0) if held else 0.1
            if select.select([self._socket], [], [], wait_s)[0]:
                held.append((time.monotonic() + self._hold_s, self._socket.recv(2048)))
            while held and held[0][0] <= time.monotonic():
                self._socket.sendto(held.popleft()[1], (LOOPBACK, self._to_port))
