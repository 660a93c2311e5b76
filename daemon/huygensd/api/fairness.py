"""Chooses the connection that a full server closes, so that no user or program can keep out another."""

import fcntl
import select
import socket
import struct
import termios
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from huygensd.api.tuning import API

_CREDENTIALS = struct.Struct("iII")  # struct ucred
_INT = struct.Struct("i")
_SIOCOUTQ = termios.TIOCOUTQ  # the same request, as linux/sockios.h defines it


class Caller(NamedTuple):
    """Over TCP the kernel names nobody, so all callers are the same process and user."""

    pid: int
    uid: int
    sock: socket.socket

    @classmethod
    def of(cls, sock: socket.socket) -> "Caller":
        credentials = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        pid, uid, _ = _CREDENTIALS.unpack(credentials)
        return cls(pid, uid, sock)

    def has_gone(self) -> bool:
        if self.sock.fileno() < 0:
            return True
        poll = select.poll()
        poll.register(self.sock, select.POLLHUP)
        return bool(poll.poll(0))

    def has_stopped_reading(self) -> bool:
        unread_bytes: int = _INT.unpack(fcntl.ioctl(self.sock, _SIOCOUTQ, bytes(_INT.size)))[0]
        return unread_bytes > API.max_unread_bytes


def request_to_close(callers: Sequence[Caller]) -> int:
    """The index of the oldest request of the busiest process of the busiest user. The oldest come first."""
    users, processes = Counter(each.uid for each in callers), Counter(each.pid for each in callers)
    shares = [(users[each.uid], processes[each.pid]) for each in callers]
    return shares.index(max(shares))


def stream_to_close(callers: Sequence[Caller]) -> int:
    """As for requests, but first any stream that was hung up, and then that user's that are not read."""
    users, processes = Counter(each.uid for each in callers), Counter(each.pid for each in callers)
    shares = [
        (True,)
        if each.has_gone()
        else (False, users[each.uid], each.has_stopped_reading(), processes[each.pid])
        for each in callers
    ]
    return shares.index(max(shares))
