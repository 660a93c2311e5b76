"""Mode "chrony": gives chronyd mesh time as a SOCK reference clock."""

import os
import socket
import struct

from huygens._config import Config
from huygens._types import State
from huygens._units import SECOND, US
from huygens.core.piece import Piece
from huygens.linux import clocks
from huygensd.helm import absurdity

# The system clock as a timeval, the offset in seconds, a pulse flag, a leap warning, padding and the magic.
_SAMPLE = struct.Struct("@lldiiii")
_MAGIC = int.from_bytes(b"SOCK")


class ChronyFeed:
    def __init__(self, config: Config) -> None:
        self.is_working = False
        self._path, self._max_offset_ns = config.chrony_socket, config.max_offset_ns
        self._line = config.refclock_line

    def turn(self, piece: Piece | None) -> str | None:
        """SOCK cannot say that a sample is doubtful, so in holdover chronyd is left to its other sources."""
        now, self.is_working = clocks.instant(), False
        if not piece or piece.state_at(now.raw_ns) != State.SYNCED:
            return None
        offset_ns = piece.ns_at(now.raw_ns) - now.system_ns
        if abs(offset_ns) > self._max_offset_ns:
            return absurdity(offset_ns, self._max_offset_ns)
        # Mesh time smears a leap second, so chronyd is never warned of one.
        sample = _SAMPLE.pack(
            now.system_ns // SECOND, now.system_ns % SECOND // US, offset_ns / SECOND, 0, 0, 0, _MAGIC
        )
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as sock:
                sock.sendto(sample, os.fspath(self._path))
        except OSError as error:
            return f"chronyd cannot be fed at {self._path}: {self._mend(error)}"
        self.is_working = True
        return None

    def release(self, piece: Piece | None) -> None:
        self.is_working = False

    def _mend(self, error: OSError) -> str:
        if isinstance(error, FileNotFoundError | ConnectionRefusedError):
            return f"add `{self._line}` to chrony.conf, and restart chronyd"
        if isinstance(error, PermissionError):
            return "it makes that socket for root alone. Run `huygens install` again, and restart chronyd"
        if isinstance(error, BlockingIOError):
            return "it has stopped reading, and may be frozen"
        return error.strerror or str(error)
