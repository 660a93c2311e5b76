"""A worker's connection to its controller, run by a thread. If it closes, the worker counts as dead."""

import contextlib
import fcntl
import logging
import os
import socket
import termios
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from huygens import HuygensError
from huygens.migration import _protocol, _secret
from huygens.migration._protocol import (
    HEARTBEAT_S,
    SILENCE_TIMEOUT_S,
    VERSION,
    Challenge,
    Dismissal,
    Entry,
    Hello,
    Plan,
    WorkerReport,
)

log = logging.getLogger("huygens.migration")

_RETRY_S = 0.2
sockets: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()


def _close_in_child() -> None:
    """Otherwise a data loader's workers would keep connections open after this process dies."""
    for each in sockets:
        each.close()


os.register_at_fork(after_in_child=_close_in_child)


def _has_unacknowledged(sock: socket.socket) -> bool:
    """If not, the controller is only stalled, and another connection would not help."""
    return any(fcntl.ioctl(sock, termios.TIOCOUTQ, bytes(4)))


class ControllerClient:
    def __init__(
        self,
        address: tuple[str, int],
        hello: Hello,
        status: Callable[[], dict[str, Any]],
        on_message: Callable[[Plan | Dismissal | Entry], None],
    ) -> None:
        """`status` gives the fields that each heartbeat brings up to date."""
        self.changed = threading.Condition()
        self.plan: Plan | None = None
        self.dismissal: Dismissal | None = None
        self.last_heard = time.monotonic()
        self.own_ip, self.secret = "", b""  # once a controller has answered
        self._address, self._hello, self._report = address, hello, WorkerReport()
        self._status, self._on_message, self._entries = status, on_message, list[Entry]()
        self._socket: socket.socket | None = None
        self._sending, self._updating, self._closed = threading.Lock(), threading.Lock(), threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._reconnect_loop, name="huygens-controller-client", daemon=True).start()

    def update_report(self, **fields: Any) -> None:
        """The fields are sent with the next heartbeat."""
        with self._updating:
            self._report = replace(self._report, **fields)

    def report_now(self, **fields: Any) -> None:
        self.update_report(**fields)
        with self._sending:
            self._send(self._report)

    def publish(self, entry: Entry) -> None:
        """It is sent again to a controller that takes over."""
        with self._sending:
            self._entries = [*(each for each in self._entries if each.generation == entry.generation), entry]
            self._send(entry)

    def close(self) -> None:
        self._closed.set()
        if self._socket:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def _send(self, message: WorkerReport | Entry) -> None:
        with contextlib.suppress(OSError):
            if self._socket:
                self._socket.sendall(_protocol.encode(message), socket.MSG_NOSIGNAL)

    def _reconnect_loop(self) -> None:
        """A connection that timed out stays open until the controller has answered on a newer one."""
        stale: list[socket.socket] = []
        is_lost = False
        while not self._closed.is_set() and not self.dismissal:
            before, sock = self.last_heard, None
            try:
                sock = socket.create_connection(self._address, SILENCE_TIMEOUT_S)
                sockets.add(sock)
                stale.append(sock)
                self._run_connection(sock, stale)
            except (OSError, *_protocol.DECODE_ERRORS) as error:
                is_lost &= self.last_heard == before
                if not is_lost and not self._closed.is_set() and not (self.plan and self.plan.is_over):
                    host, port = self._address
                    log.warning("huygens: no controller answers at %s:%d, retrying: %s", host, port, error)
                is_lost = True
                if sock and not (isinstance(error, TimeoutError) and sock is self._socket):
                    stale.pop().close()
                self._closed.wait(_RETRY_S)
        for each in stale:
            each.close()

    def _authenticate(self, sock: socket.socket) -> bytes | Dismissal:
        """Returns this end's proof."""
        try:
            secret, own = _secret.read(), _secret.nonce()
        except HuygensError as error:
            return Dismissal(str(error), is_refusal=True)
        sock.sendall(_protocol.encode(Challenge(VERSION, own)), socket.MSG_NOSIGNAL)
        with sock.makefile("rb") as file:
            if not (line := file.readline(_protocol.MAX_LINE_BYTES)):
                raise ConnectionError("it closed the connection")
        match _protocol.from_controller(line):
            case Challenge(_, nonce, proof) if _secret.is_proof(proof, secret, "controller", own + nonce):
                self.secret = secret
                return _secret.proof(secret, "worker", own + nonce)
            case Dismissal(why):
                return Dismissal(
                    f"{why}. The controller and the trainers need the same release", is_refusal=True
                )
        why = f"it has another secret. Give both the same ${_secret.VARIABLE}, or ~/.config/huygens/job-token"
        return Dismissal(why, is_refusal=True)

    def _run_connection(self, sock: socket.socket, stale: list[socket.socket]) -> None:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if isinstance(proof := self._authenticate(sock), Dismissal):
            if self.plan:  # a stranger at that address must not be able to end a running job
                raise ConnectionError(proof.why)
            self._handle(proof)
            return
        with self._sending:
            self._socket, self.own_ip = sock, sock.getsockname()[0]
            self._hello = replace(self._hello, plan=self.plan, attempt=self._hello.attempt + 1, proof=proof)
            sock.sendall(b"".join(map(_protocol.encode, (self._hello, *self._entries))), socket.MSG_NOSIGNAL)
        with self.changed:
            self.changed.notify_all()
        sock.settimeout(HEARTBEAT_S)
        pending, sent, unanswered = b"", 0.0, 0
        while not self.dismissal and not self._closed.is_set():
            if time.monotonic() - sent >= HEARTBEAT_S * 0.9:
                self.report_now(**self._status())
                sent, unanswered = time.monotonic(), unanswered + 1
            try:
                data = sock.recv(1 << 16)
            except TimeoutError:
                if unanswered * HEARTBEAT_S > SILENCE_TIMEOUT_S and _has_unacknowledged(sock):
                    raise
                continue
            if not data or len(pending) > _protocol.MAX_LINE_BYTES:
                raise ConnectionError("it closed the connection")
            *lines, pending = (pending + data).split(b"\n")
            for each in lines:
                self._handle(_protocol.from_controller(each))
            unanswered = 0
            while len(stale) > 1:
                stale.pop(0).close()

    def _handle(self, message: object) -> None:
        with self.changed:
            self.last_heard = time.monotonic()
            if isinstance(message, Dismissal):
                self.dismissal = message
            elif isinstance(message, Plan):
                self.plan = message
                if self._hello.worker in message.ranks:
                    self._hello = replace(self._hello, had_rank=True)
            elif not isinstance(message, Entry):
                return
            self._on_message(message)
            self.changed.notify_all()
