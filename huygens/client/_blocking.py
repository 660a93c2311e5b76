"""The client for ordinary code."""

import socket
import struct
import time
from typing import Self

from huygens._types import Delay, HostClock, Peer, Status, Time
from huygens.client import _requests
from huygens.client._base import BaseClient
from huygens.client._requests import Request, T
from huygens.linux.run_dir import socket_path


class Client(BaseClient):
    """Reads mesh time and asks the local daemon. One instance serves any threads, and survives fork."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait_sync(self, timeout: float | None = None) -> Time:
        """Waits until this host is synced, even if the daemon has yet to start. Raises Timeout."""
        for pause_s in self._pauses_until_synced(timeout):
            time.sleep(pause_s)
        return self.now()

    def delay(
        self, src: str, dst: str, network: str | None = None, window: float = 10, timeout: float = 3
    ) -> Delay:
        """The one-way delay from any host to any other, over the last `window` seconds."""
        return self._fetch(_requests.delay(src, dst, network, window, timeout))

    def delays(self) -> list[Delay]:
        """Every path that is being probed in the mesh, over the last ten seconds."""
        return self._fetch(_requests.delays())

    def status(self) -> Status:
        """What this host's daemon knows of itself and of the mesh."""
        return self._fetch(_requests.status())

    def _peers(self) -> list[Peer]:
        return self._fetch(_requests.peers())

    def _clocks(self) -> list[HostClock]:
        return self._fetch(_requests.clocks())

    def _fetch(self, request: Request[T]) -> T:
        """A connection for each call: there is then nothing for threads or a forked child to share."""
        try:
            with socket.socket(socket.AF_UNIX) as sock, socket_path(self._run_dir) as path:
                # Only a blocking connect waits for room in a busy daemon's backlog.
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("@ll", 2, 0))
                sock.connect(path)
                sock.settimeout(request.timeout_s)
                sock.sendall(request.message, socket.MSG_NOSIGNAL)
                response = b"".join(iter(lambda: sock.recv(1 << 16), b""))
        except OSError as error:
            raise request.failure(error, self._run_dir) from None
        return request.result(response)
