"""The daemon's TCP port, and the TCP probes that test whether other hosts' kernels are alive."""

import contextlib
import errno
import select
import socket
import struct
import time

from huygens._config import Endpoint
from huygens.core.detector.link_monitor import TcpProbe
from huygens.core.detector.link_state import TcpResult
from huygens.linux.sockets import bound_socket, socket_toward

_MAX_OPEN = 512
_OPEN_FOR_S = 1.3  # the kernel repeats a SYN after a second
RESET_ON_CLOSE = struct.pack("@ii", 1, 0)
_BACKLOG = 4096
_DEFERRED_S = 30
_OUTCOMES = {0: TcpResult.OPENED, errno.ECONNREFUSED: TcpResult.REFUSED, errno.ECONNRESET: TcpResult.REFUSED}


class TcpListener:
    """A connection that sends nothing is never queued for this process. So the queue of a daemon that stays
    frozen cannot fill, which would make its kernel drop the next ones as a dead host's does."""

    def __init__(self, listen: Endpoint) -> None:
        self._socket = bound_socket(listen, socket.SOCK_STREAM)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, _DEFERRED_S)
        self._socket.listen(_BACKLOG)

    def close_connections(self) -> None:
        """Closes other programs' connections without reading them."""
        with contextlib.suppress(OSError):
            for _ in range(256):
                self._socket.accept()[0].close()

    def close(self) -> None:
        self._socket.close()


class TcpProber:
    def __init__(self) -> None:
        self._poll = select.poll()
        self._open: dict[int, tuple[int, socket.socket, float]] = {}
        self._answers: list[tuple[int, TcpResult]] = []

    def probe(self, probe: TcpProbe) -> None:
        try:
            if len(self._open) >= _MAX_OPEN:
                raise OSError(errno.EMFILE, "")
            sock = socket_toward(probe.route, socket.SOCK_STREAM)
        except OSError as error:
            if error.errno != errno.EHOSTUNREACH:
                self._answers.append((probe.number, _OUTCOMES.get(error.errno or -1, TcpResult.UNABLE)))
            return
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
        self._open[sock.fileno()] = probe.number, sock, time.monotonic()
        self._poll.register(sock, select.POLLOUT)

    def take_answers(self) -> list[tuple[int, TcpResult]]:
        """A router's "host unreachable" does not count as an answer from the host."""
        if self._open:
            for descriptor, _ in self._poll.poll(0):
                number, sock, _ = self._open[descriptor]
                if outcome := _OUTCOMES.get(sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)):
                    self._answers.append((number, outcome))
                self._drop(descriptor)
            limit = time.monotonic() - _OPEN_FOR_S
            for descriptor in [key for key, (_, _, opened) in self._open.items() if opened < limit]:
                self._drop(descriptor)
        answers, self._answers = self._answers, []
        return answers

    def _drop(self, descriptor: int) -> None:
        self._poll.unregister(descriptor)
        self._open.pop(descriptor)[1].close()

    def close(self) -> None:
        for descriptor in list(self._open):
            self._drop(descriptor)
