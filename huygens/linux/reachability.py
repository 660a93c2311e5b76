"""Checks that another daemon is reachable and shares a key, by a handshake from a separate port."""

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
_TRIES = 3  # before giving up


class Reachability(Enum):
    """Best first."""

    OPEN = auto()
    TCP_BLOCKED = auto()  # it answers on UDP alone
    OTHER_KEY = auto()
    CLOSED = auto()  # its kernel or a firewall says that nothing listens
    UDP_BLOCKED = auto()  # its kernel answers on TCP alone
    SILENT = auto()


def _handshake(sock: socket.socket, key: Key) -> Reachability:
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
            return Reachability.OPEN
        if transport.rejections.counts[wire.Reject.UNKNOWN_KEY]:
            return Reachability.OTHER_KEY
    return Reachability.SILENT


def _try_tcp(remote: Remote) -> Reachability:
    for _ in range(_TRIES):
        try:
            with connect(remote, socket.SOCK_STREAM, _WAIT_S) as sock:
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
            return Reachability.OPEN
        except ConnectionRefusedError:
            return Reachability.CLOSED
        except OSError:
            continue
    return Reachability.SILENT


def check_reachability(remote: Remote, keys: tuple[Key, ...]) -> Reachability:
    result = Reachability.OTHER_KEY
    try:
        for key in keys:
            if result == Reachability.OTHER_KEY:
                with connect(remote, socket.SOCK_DGRAM, _WAIT_S) as sock:
                    result = _handshake(sock, key)
    except ConnectionRefusedError:
        return Reachability.CLOSED
    except OSError:
        result = Reachability.SILENT
    if result == Reachability.OPEN and _try_tcp(remote) != Reachability.OPEN:
        return Reachability.TCP_BLOCKED
    return (
        Reachability.UDP_BLOCKED
        if result == Reachability.SILENT and _try_tcp(remote) != Reachability.SILENT
        else result
    )
