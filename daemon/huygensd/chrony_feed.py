"""Mode "chrony": gives chronyd mesh time as a SOCK reference clock."""

import os
import socket
import struct

from huygens._config import Config
from huygens._types import State
from huygens._units import SECOND, US, format_duration
from huygens.core.leap import unsmeared
from huygens.core.piece import Piece
from huygens.core.servo import PauseDetector
from huygens.core.timekeeper import Timekeeper
from huygens.linux import clocks
from huygensd.helm import absurdity, describe_offset
from huygensd.joined import Joined

# The system clock as a timeval, the offset in seconds, a pulse flag, a leap warning, padding and the magic.
_SAMPLE = struct.Struct("@lldiiii")
_MAGIC = int.from_bytes(b"SOCK")
_LEAP_FLAGS = {0: 0, 1: 1, -1: 2}
_SLEW_TIME = 12  # as a multiple of the offset, at chronyd's default `maxslewrate`
_UNKNOWN = (
    "chronyd is given no samples, since mesh time's distance from UTC is unknown: "
    "`huygens status` on a reference says why"
)


class ChronyFeed:
    def __init__(self, config: Config, timekeeper: Timekeeper) -> None:
        self.is_working, self._timekeeper = False, timekeeper
        self._path, self._max_offset_ns = config.refclock_socket, config.max_offset_ns
        self._line, self._allowance_ns = config.refclock_line, config.chrony_allowance_ns
        self._joined, self._threshold_ns = Joined(config.run_dir, config.state_dir), config.step_threshold_ns
        self._pauses = PauseDetector(self._threshold_ns, self._joined.baseline)

    def turn(self, piece: Piece | None) -> str | None:
        """A sample carries no error, so only those within the refclock's allowance are sent."""
        now, self.is_working = clocks.instant(), False
        target = self._timekeeper.target
        if not piece or not target or piece.state_at(now.raw_ns) != State.SYNCED:
            return None
        if not (utc := unsmeared(piece, target, now.raw_ns)):
            return None
        offset_ns = utc.ns - now.system_ns
        if abs(offset_ns - self._pauses.paused_ns(piece, now.raw_ns, offset_ns)) > self._max_offset_ns:
            return absurdity(offset_ns, self._max_offset_ns)
        if baseline := self._pauses.update(piece, now.raw_ns, offset_ns):
            self._joined.keep(baseline)
        if (bound_ns := utc.bound_ns) is None:
            return _UNKNOWN
        if bound_ns + now.width_ns > self._allowance_ns:
            return (
                f"chronyd is given no samples, since the UTC bound, {format_duration(bound_ns)}, is past "
                f"`chrony_allowance`, {format_duration(self._allowance_ns)}: give the references nearer "
                "servers, or raise that and run `huygens install`"
            )
        seconds, micros = divmod(now.system_ns // US, SECOND // US)
        sample = _SAMPLE.pack(seconds, micros, offset_ns / SECOND, 0, _LEAP_FLAGS[utc.leap], 0, _MAGIC)
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as sock:
                sock.sendto(sample, os.fspath(self._path))
        except OSError as error:
            return f"chronyd cannot be fed at {self._path}: {self._mend(error)}"
        self.is_working = True
        if abs(offset_ns) > self._threshold_ns:
            return (
                f"{describe_offset(offset_ns)}, which takes chronyd "
                f"{format_duration(_SLEW_TIME * abs(offset_ns))} or more to slew away: "
                "`chronyc makestep` corrects it at once"
            )
        return None

    def release(self, piece: Piece | None) -> None:
        self.is_working = False

    def _mend(self, error: OSError) -> str:
        if isinstance(error, FileNotFoundError | ConnectionRefusedError):
            return (
                f"run `huygens install`, or add `{self._line}` to chrony.conf in place of any other "
                "HUYG line, and restart chronyd"
            )
        if isinstance(error, PermissionError):
            return "it makes that socket for root alone. Run `huygens install` again, and restart chronyd"
        if isinstance(error, BlockingIOError):
            return "it has stopped reading, and may be frozen"
        return error.strerror or str(error)
