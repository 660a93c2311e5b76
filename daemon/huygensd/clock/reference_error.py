"""How far this host's system clock may be from UTC, which matters if it is a reference.

The kernel's `maxerror` is never taken as the answer, since most daemons write zero there.
"""

import asyncio
import contextlib
import os

from huygens._config import Config
from huygens._units import DAY, SECOND
from huygens.core.clock.segment import Segment
from huygens.linux import chronyd, clocks, timesyncd
from huygensd.threads import in_thread
from huygensd.tuning import DAEMON
from huygensd.utc.assessment import Assessment, Assessor, ClockFacts
from huygensd.utc.chronyd import ChronydMonitor
from huygensd.utc.estimate import UtcEstimate
from huygensd.utc.timesyncd import TimesyncdMonitor

_PTP_SOCKET = "/var/run/ptp4l"
_JUMPED = "probes show that this host may have been paused since {} last measured it: wait for its next poll"


def _kernel() -> clocks.KernelDiscipline | None:
    with contextlib.suppress(OSError):
        return clocks.discipline()
    return None


class ReferenceClockError:
    def __init__(self, config: Config, restored: Segment | None, *, is_simulated: bool = False) -> None:
        """`is_simulated`: the kernel and the NTP daemons then know nothing of this clock."""
        self.configured_ns = config.reference_error_ns
        self.assessment: Assessment | None = None  # None until the NTP daemons have been asked
        self._is_simulated, self._port = is_simulated, chronyd.port()
        drift = config.max_drift_ppm / 1e6
        self._assessor = Assessor(drift)
        self._chronyd, self._timesyncd = ChronydMonitor(drift), TimesyncdMonitor(drift)
        # By daemon, each with when it was given.
        self._estimates: dict[str, tuple[int, UtcEstimate]] = {}
        self._faults: dict[str, tuple[int, str]] = {}
        self._wanted, self._needs_timesyncd = asyncio.Event(), asyncio.Event()
        self._has_asked, self._has_ptp = is_simulated, False
        self._leap, self._midnight_ns = 0, 0  # the last announcement, and when it takes effect
        self._leapt_ns: int | None = None
        now, self._segment = clocks.instant(), restored
        self._jumped_ns = now.raw_ns if restored and restored.void else None
        # An earlier daemon may have seen a pause. If so, the system clock is that far from its mesh time.
        self._started_ns = now.raw_ns
        self._start_gap_ns = abs(restored.line.at(now.raw_ns) - now.system_ns) if restored else 0

    @property
    def leap(self) -> int:
        """1 if a second is to be inserted at the coming UTC midnight, -1 if one is to be deleted, else 0."""
        kernel = _kernel()
        announced = self._leap if clocks.instant().system_ns < self._midnight_ns else 0
        return (kernel and kernel.leap) or announced

    def take_segment(self, segment: Segment) -> None:
        """A pause stops the oscillator with the system clock, so only the mesh can show one."""
        last, self._segment, at_ns = self._segment, segment, segment.start_ns
        has_jumped = segment.void or (
            last is not None
            and last.timescale == segment.timescale
            and abs(segment.mesh_ns - last.line.at(at_ns)) > segment.bound_at(at_ns) + last.bound_at(at_ns)
        )
        if has_jumped:
            self._jumped_ns = clocks.raw_ns()
            self._timesyncd.forget_rate()

    def now_ns(self) -> int | None:
        """The NTP daemons are asked only while this is being called."""
        self._wanted.set()
        if not self._has_asked:
            return None
        self.assessment = self._assessor.assess(self._facts(), self.configured_ns)
        return self.assessment.error_ns

    async def run(self) -> None:
        if not self._is_simulated:
            await asyncio.gather(self._poll_chronyd(), self._poll_timesyncd())

    async def _poll_chronyd(self) -> None:
        while await self._wanted.wait():
            self._wanted.clear()
            self._has_ptp |= os.path.exists(_PTP_SOCKET)
            report = await in_thread(lambda: chronyd.ask(self._port))
            if report and not report.fault:
                self._expect_leap(report.tracking.leap, report.before)
            if report and self._take("chronyd", self._chronyd.take(report, _kernel())):
                self._has_asked = True
            else:
                self._needs_timesyncd.set()
            await asyncio.sleep(DAEMON.ntp_poll_s)
            self._has_asked = True  # even if the bus hangs

    async def _poll_timesyncd(self) -> None:
        """On its own, so that a bus that hangs cannot hold up the queries to chronyd."""
        client = timesyncd.TimesyncdClient()
        while await self._needs_timesyncd.wait():
            self._needs_timesyncd.clear()
            if report := await in_thread(client.ask):
                self._take("systemd-timesyncd", self._timesyncd.take(report, _kernel()))
            self._has_asked = True

    def _take(self, daemon: str, result: UtcEstimate | str) -> bool:
        if isinstance(result, str):
            self._faults[daemon] = clocks.raw_ns(), result
            return False
        self._estimates[daemon] = clocks.raw_ns(), result
        self._faults.pop(daemon, None)
        return True

    def _expect_leap(self, leap: int, now: clocks.Instant) -> None:
        self._pass_midnight(now)
        self._leap, self._midnight_ns = leap, (now.system_ns // DAY + 1) * DAY

    def _pass_midnight(self, now: clocks.Instant) -> None:
        if self._leap and now.system_ns >= self._midnight_ns:
            self._leap, self._leapt_ns = 0, now.raw_ns

    def _facts(self) -> ClockFacts:
        now, kernel = clocks.instant(), None if self._is_simulated else _kernel()
        self._pass_midnight(now)
        facts = ClockFacts(now, kernel, None, None, None, self._has_ptp)
        for daemon, (at_ns, fault) in self._faults.items():
            if abs(now.raw_ns - at_ns) < DAEMON.ntp_answer_kept_ns:
                facts = facts._replace(daemon=daemon, fault=fault)
        if not self._estimates:
            return facts
        daemon, (at_ns, estimate) = max(self._estimates.items(), key=lambda item: item[1][0])
        if abs(now.raw_ns - at_ns) >= DAEMON.ntp_answer_kept_ns:
            return facts
        if self._jumped_ns is not None and estimate.sampled_ns < self._jumped_ns:
            return facts._replace(daemon=daemon, fault=_JUMPED.format(daemon))
        error_ns = estimate.error_ns + self._start_gap_ns * (estimate.sampled_ns < self._started_ns)
        # chronyd can be told to ignore a leap second, and then finds it only by measuring.
        error_ns += SECOND * (self._leapt_ns is not None and estimate.sampled_ns < self._leapt_ns)
        return facts._replace(daemon=daemon, estimate=estimate._replace(error_ns=error_ns), fault=None)
