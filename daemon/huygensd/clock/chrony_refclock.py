"""Mode "chrony": gives chronyd mesh time as a SOCK reference clock."""

import os
import socket
import struct

from huygens._config import Config
from huygens._types import State
from huygens._units import SECOND, US, format_duration
from huygens.core.clock.leap import unsmeared
from huygens.core.clock.mesh_clock import MeshClock
from huygens.core.clock.segment import Segment
from huygens.core.clock.servo import PauseDetector
from huygens.linux import clocks
from huygensd.clock.steer import describe_offset, describe_refusal
from huygensd.storage.step_state import StepState

# The system clock as a timeval, the offset in seconds, a pulse flag, a leap warning, padding and the magic.
_SAMPLE = struct.Struct("@lldiiii")
_MAGIC = int.from_bytes(b"SOCK")
_LEAP_FLAGS = {0: 0, 1: 1, -1: 2}
_SLEW_TIME = 12  # as a multiple of the offset, at chronyd's default `maxslewrate`
_UNKNOWN = (
    "chronyd is given no samples, since mesh time's distance from UTC is unknown: "
    "`huygens status` on a reference says why"
)


class ChronyRefclock:
    def __init__(self, config: Config, mesh_clock: MeshClock) -> None:
        self.is_working, self._mesh_clock = False, mesh_clock
        self._path, self._max_offset_ns = config.refclock_socket, config.max_offset_ns
        self._line, self._allowance_ns = config.refclock_line, config.chrony_allowance_ns
        self._step_state = StepState(config.run_dir, config.state_dir)
        self._threshold_ns = config.step_threshold_ns
        self._pauses = PauseDetector(self._threshold_ns, self._step_state.baseline)

    def update(self, segment: Segment | None) -> str | None:
        """A sample carries no error, so only those within the refclock's allowance are sent."""
        now, self.is_working = clocks.instant(), False
        target = self._mesh_clock.target
        if not segment or not target or segment.state_at(now.raw_ns) != State.SYNCED:
            return None
        if not (utc := unsmeared(segment, target, now.raw_ns)):
            return None
        offset_ns = utc.ns - now.system_ns
        if abs(offset_ns - self._pauses.paused_ns(segment, now.raw_ns, offset_ns)) > self._max_offset_ns:
            return describe_refusal(offset_ns, self._max_offset_ns)
        if baseline := self._pauses.update(segment, now.raw_ns, offset_ns):
            self._step_state.keep(baseline)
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
            return f"chronyd cannot be fed at {self._path}: {self._fix(error)}"
        self.is_working = True
        if abs(offset_ns) > self._threshold_ns:
            return (
                f"{describe_offset(offset_ns)}, which takes chronyd "
                f"{format_duration(_SLEW_TIME * abs(offset_ns))} or more to slew away: "
                "`chronyc makestep` corrects it at once"
            )
        return None

    def release(self, segment: Segment | None) -> None:
        self.is_working = False

    def _fix(self, error: OSError) -> str:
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
