"""Greets another daemon from a port of its own, to learn whether it can be reached and shares a key."""

import os
import socket
from enum import Enum, auto

from huygens._keys import Key
from huygens._units import SECOND
from huygens.core.protocol import wire
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import Query
from huygens.core.protocol.transport import Send, Transport
from huygens.linux.addresses import Remote, connect
from huygens.linux.tcp_probe import RESET_ON_CLOSE

_WAIT_S = 0.7
_TRIES = 3  # that go unanswered


class Door(Enum):
    OPEN = auto()
    TCP_BLOCKED = auto()  # it answers on UDP alone
    OTHER_KEY = auto()
    CLOSED = auto()  # its kernel or a firewall says that nothing listens
    UDP_BLOCKED = auto()  # its kernel answers on TCP alone
    SILENT = auto()


def _greet(sock: socket.socket, key: Key) -> Door:
    """Stops at the welcome, so the other end never takes the session into use."""
    out: list[Send] = []
    transport, route = Transport((key,), os.urandom, out.append), Route("", "", 0)
    for attempt in range(1, _TRIES + 1):
        out.clear()
        transport.send(attempt * SECOND, route, Query(0, "hosts"))
        sock.send(out[0].datagram)
        try:
            transport.receive(attempt * SECOND, route, sock.recv(wire.MAX_DATAGRAM))
        except TimeoutError:
            continue
        if transport.session_to(route):
            return Door.OPEN
        if transport.rejections.counts[wire.Reject.UNKNOWN_KEY]:
            return Door.OTHER_KEY
    return Door.SILENT


def _try_tcp(remote: Remote) -> Door:
    for _ in range(_TRIES):
        try:
            with connect(remote, socket.SOCK_STREAM, _WAIT_S) as sock:
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
            return Door.OPEN
        except ConnectionRefusedError:
            return Door.CLOSED
        except OSError:
            continue
    return Door.SILENT


def knock(remote: Remote, keys: tuple[Key, ...]) -> Door:
    door = Door.OTHER_KEY
    try:
        for key in keys:
            if door == Door.OTHER_KEY:
                with connect(remote, socket.SOCK_DGRAM, _WAIT_S) as sock:
                    door = _greet(sock, key)
    except ConnectionRefusedError:
        return Door.CLOSED
    except OSError:
        door = Door.SILENT
    if door == Door.OPEN and _try_tcp(remote) != Door.OPEN:
        return Door.TCP_BLOCKED
    return Door.UDP_BLOCKED if door == Door.SILENT and _try_tcp(remote) != Door.SILENT else door
