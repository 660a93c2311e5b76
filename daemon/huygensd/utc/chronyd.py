"""Turns chronyd's reports into estimates of UTC, allowing for what others have done to the clock.

chronyd reports a correction to the system clock, and does not know if another program has stepped or
slewed that clock since its last sample. Between updates the corrected clock is linear in the
oscillator, so whatever else it does is counted as error. Under `chronyd -x` that is all the discipline.
"""

from collections import deque

from huygens._units import SECOND, TOLERANCE, US
from huygens.linux.chronyd import ChronydReport, ChronydTracking
from huygens.linux.clocks import KernelDiscipline
from huygensd.utc.estimate import UtcEstimate

_CLOCK_ERROR = 1e-6  # chronyd's default `maxclockerror`
# A step back makes a sample look younger by its size. chronyd drops its samples at one of over about 10 s.
UNNOTICED_STEP_NS = 12 * SECOND
_LONGEST_GAP_NS = 30 * SECOND  # between two reports, over which the clock is still followed
_RESOLUTION_NS = US
_MAX_LEVELS = 4096  # past values of others' adjustments; bounds the memory
_NOT_LAST_WRITER = (
    "the kernel does not show that chronyd was the last to set the clock: wait for its next poll, and "
    "check that it runs without -x and that no other time daemon runs"
)


def _was_last_writer(tracking: ChronydTracking, system_ns: int, kernel: KernelDiscipline | None) -> bool:
    """Whether `maxerror` is what chronyd wrote at its last update, grown since. A step would clear it."""
    if not kernel or kernel.max_error_ns is None or kernel.has_loop:
        return False
    age_ns = system_ns + tracking.correction_ns - tracking.updated_ns
    written_ns, slack_ns = kernel.max_error_ns - TOLERANCE * age_ns, TOLERANCE * 3 * SECOND
    max_ns = tracking.distance_ns + abs(tracking.last_offset_ns) + abs(tracking.correction_ns)
    return -slack_ns <= written_ns <= max_ns + slack_ns


class ChronydMonitor:
    def __init__(self, max_drift: float) -> None:
        self._max_drift = max_drift
        self._last: ChronydReport | None = None
        self._watched_ns = 0  # since when all that was done to the clock is known
        self._moved_ns = 0  # by others, in all
        self._moving = 0.0  # their present rate
        self._level_ns = 0
        self._levels: deque[tuple[int, int]] = deque()  # until when `_moved_ns` had each earlier value

    def take(self, report: ChronydReport, kernel: KernelDiscipline | None) -> UtcEstimate | str:
        """An estimate, or why there is none."""
        self._watch(report)
        tracking, source, now = report.tracking, report.selected, report.before
        if report.fault or not source:
            return report.fault or ""
        age_ns = (max(source.age_s, 0) + 1) * SECOND
        earliest_ns = now.raw_ns - age_ns - UNNOTICED_STEP_NS
        if earliest_ns < self._watched_ns:
            if not _was_last_writer(tracking, now.system_ns, kernel):
                return _NOT_LAST_WRITER
            self._watched_ns = earliest_ns - 2 * SECOND  # the age is rounded differently each time
        levels = [level_ns for until_ns, level_ns in self._levels if until_ns >= earliest_ns]
        moved_ns = max(abs(self._moved_ns - each) for each in (self._level_ns, *levels)) + _RESOLUTION_NS
        # Until chronyd has measured the rate it gives a skew of 100 %, and a dispersion to match.
        skew = min(tracking.skew, TOLERANCE + abs(tracking.rate))
        rate_error = skew + tracking.residual
        # After a jump chronyd needs several samples to change its estimate, but the first one shows it.
        distance_ns = abs(source.offset_ns) + source.error_ns + round((rate_error + _CLOCK_ERROR) * age_ns)
        if skew == tracking.skew:
            distance_ns = max(distance_ns, tracking.distance_ns)
        reading_ns = abs(report.after.gap_ns - now.gap_ns) + now.width_ns + report.after.width_ns
        rounding_ns = abs(tracking.correction_ns) + distance_ns >> 22  # its floats have 24 bits
        return UtcEstimate(
            raw_ns=now.raw_ns,
            utc_ns=now.system_ns + tracking.correction_ns,
            error_ns=distance_ns + moved_ns + reading_ns + rounding_ns,
            rate=tracking.rate,
            drift=rate_error + self._max_drift + self._moving,
            sampled_ns=now.raw_ns - age_ns,
        )

    def _watch(self, report: ChronydReport) -> None:
        last, self._last, now = self._last, report, report.before
        span_ns = now.raw_ns - last.before.raw_ns if last else 0
        if not last or not 0 <= span_ns <= _LONGEST_GAP_NS:
            self._watched_ns = report.after.raw_ns
            self._levels.clear()
            return
        old, new = last.tracking, report.tracking
        moved_ns = now.gap_ns - last.before.gap_ns + new.correction_ns - old.correction_ns
        if new.update != old.update:
            moved_ns += new.last_offset_ns
        # An update may have changed the rate at any moment in between.
        min_ns, max_ns = sorted(round(each.rate * span_ns) for each in (old, new))
        moved_ns -= min(max(moved_ns, min_ns), max_ns)
        self._moved_ns += moved_ns
        self._moving = min(abs(moved_ns) / max(span_ns, 1), TOLERANCE)
        if abs(self._moved_ns - self._level_ns) > _RESOLUTION_NS:
            self._levels.append((report.after.raw_ns, self._level_ns))
            self._level_ns = self._moved_ns
        if len(self._levels) > _MAX_LEVELS:
            self._watched_ns = max(self._watched_ns, self._levels.popleft()[0])
