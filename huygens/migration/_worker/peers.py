"""Serves what this worker holds to the job's other workers, and fetches from them.

Both ends of a connection prove that they know the job's secret. Unlike a collective, a transfer can come from
a process that has no rank in the generation, and it stops at once when its socket is shut down.
"""

import contextlib
import os
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Literal

import ifaddr
import msgspec

from huygens.migration import _secret
from huygens.migration._errors import MigrationError
from huygens.migration._protocol import Address
from huygens.migration._worker.controller_client import sockets

_HANDSHAKE_S, _SILENCE_S = 20.0, 120.0
_LENGTH_BYTES = 8


class Request(msgspec.Struct, frozen=True, array_like=True):
    subject: Literal["setup", "votes", "state", "snapshot"]  # the last waits until one is taken
    step: int = 0
    owner: int = 0


Reply = Iterable[bytes | memoryview]  # a header, and then the parts of a body whose length that gives
Provider = Callable[[Request], AbstractContextManager[Reply]]


def job_network_ip(uses_gpu: bool) -> str | None:
    """This host's address on the interface that the job's collectives are told to use, if they are."""
    adapters = {
        each.name: min(each.ips, key=lambda ip: not ip.is_IPv4) for each in ifaddr.get_adapters() if each.ips
    }
    names = os.environ.get("GLOO_SOCKET_IFNAME", "").split(",")
    if uses_gpu and (patterns := os.environ.get("NCCL_SOCKET_IFNAME", "")) and not patterns.startswith("^"):
        matches: Callable[[str, str], bool] = str.__eq__ if patterns.startswith("=") else str.startswith
        names += [
            name
            for each in patterns.lstrip("=").split(",")
            for name in sorted(adapters)
            if matches(name, each)
        ]
    found = next((adapters[each].ip for each in names if each in adapters), None)
    return found[0] if isinstance(found, tuple) else found


def _family(ip: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in ip else socket.AF_INET


def _receive_into(sock: socket.socket, buffer: memoryview) -> None:
    while buffer:
        if not (count := sock.recv_into(buffer)):
            raise ConnectionError("the other process closed the connection")
        buffer = buffer[count:]


def _receive(sock: socket.socket, length: int | None = None) -> bytes:
    if length is None:
        length = int.from_bytes(_receive(sock, _LENGTH_BYTES))
    _receive_into(sock, memoryview(data := bytearray(length)))
    return bytes(data)


def _send(sock: socket.socket, data: bytes | memoryview) -> None:
    sock.sendall(len(data).to_bytes(_LENGTH_BYTES) + data, socket.MSG_NOSIGNAL)


class Peers:
    def __init__(self, ip: str, secret: bytes, provide: Provider) -> None:
        self._secret, self._provide = secret, provide
        try:
            self._listener = socket.create_server((ip, 0), family=_family(ip))
        except OSError as error:
            raise MigrationError(f"cannot listen at {ip}: {error.strerror}") from None
        sockets.add(self._listener)
        self.address: Address = ip, self._listener.getsockname()[1]
        self._open: set[socket.socket] = set()
        self._idle: dict[Address, socket.socket] = {}
        threading.Thread(target=self._accept, name="huygens-peers", daemon=True).start()

    def _adopt(self, sock: socket.socket) -> socket.socket:
        sock.settimeout(_HANDSHAKE_S)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sockets.add(sock)
        self._open.add(sock)
        return sock

    def _accept(self) -> None:
        while self._listener.fileno() >= 0:
            with contextlib.suppress(OSError):
                sock = self._adopt(self._listener.accept()[0])
                threading.Thread(target=self._serve, args=(sock,), name="huygens-peer", daemon=True).start()

    def _serve(self, sock: socket.socket) -> None:
        with sock, contextlib.suppress(OSError, LookupError):
            nonces = _receive(sock, _secret.NONCE_BYTES) + (own := _secret.nonce())
            sock.sendall(own + _secret.proof(self._secret, "holder", nonces), socket.MSG_NOSIGNAL)
            if _secret.is_proof(_receive(sock, _secret.PROOF_BYTES), self._secret, "fetcher", nonces):
                sock.settimeout(None)
                while True:
                    with self._provide(msgspec.msgpack.decode(_receive(sock), type=Request)) as reply:
                        _send(sock, next(parts := iter(reply)))
                        for each in filter(None, parts):
                            sock.sendall(each, socket.MSG_NOSIGNAL)
        self._open.discard(sock)

    def _connect(self, address: Address) -> socket.socket:
        sock = self._adopt(
            socket.socket(_family(address[0]))
        )  # first, so that `disconnect` ends a connect too
        sock.connect(address)
        sock.sendall(own := _secret.nonce(), socket.MSG_NOSIGNAL)
        nonces = own + _receive(sock, _secret.NONCE_BYTES)
        if not _secret.is_proof(_receive(sock, _secret.PROOF_BYTES), self._secret, "holder", nonces):
            raise ConnectionError("it does not know the job's secret")
        sock.sendall(_secret.proof(self._secret, "fetcher", nonces), socket.MSG_NOSIGNAL)
        sock.settimeout(_SILENCE_S)
        return sock

    @contextlib.contextmanager
    def fetch(
        self, address: Address, request: Request
    ) -> Iterator[tuple[bytes, Callable[[memoryview], None]]]:
        """Gives the header, and a function that reads the body. Raises OSError."""
        try:
            sock = self._idle.pop(address, None)
            sock = sock if sock and sock in self._open else self._connect(address)
            _send(sock, msgspec.msgpack.encode(request))
            yield _receive(sock), lambda buffer: _receive_into(sock, buffer)
        except OSError as error:
            raise ConnectionError(
                f"fetching {request.subject} from {address[0]}, port {address[1]}: {error}"
            ) from None
        self._idle[address] = sock

    def disconnect(self) -> None:
        """Ends every transfer."""
        self._idle, (opened, self._open) = {}, (self._open, set())
        for each in list(opened):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        with self._listener, contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self.disconnect()
