"""Turns systemd-timesyncd's NTP exchanges into estimates of UTC.

An exchange is a measurement whether or not timesyncd acted on it. timesyncd has no bound on the clock's
rate, so that is measured here, between exchanges.
"""

from collections import deque

from huygens._units import MS, SECOND, TOLERANCE
from huygens.linux.clocks import Instant, KernelDiscipline
from huygens.linux.timesyncd import NtpExchange, TimesyncdReport
from huygensd.utc.estimate import UtcEstimate

_STEPPED_FROM_NS = 400 * MS  # timesyncd gives a smaller offset to the kernel's loop
_FASTEST_LOOP_NS = 4 * SECOND  # which takes at most a quarter of it each second
_RATE_SAMPLES = 4  # exchanges, between which the rate is measured
_NOT_LAST_WRITER = (
    "the kernel does not show that systemd-timesyncd was the last to set the clock: wait for its next poll, "
    "and check that no other time daemon runs"
)


def _step_ns(exchange: NtpExchange) -> int:
    return exchange.offset_ns if not exchange.is_spike and abs(exchange.offset_ns) >= _STEPPED_FROM_NS else 0


def _from_new_exchange(
    exchange: NtpExchange, before: Instant, after: Instant, kernel: KernelDiscipline | None
) -> UtcEstimate:
    """For an exchange that ended between two instants. All that the clock did between them is error."""
    span_ns, step_ns = after.raw_ns - before.raw_ns, _step_ns(exchange)
    moved_ns = abs(after.gap_ns - before.gap_ns - step_ns) + before.width_ns + after.width_ns
    # What timesyncd began to slew could have hidden as much of that.
    slewed_ns = abs(exchange.offset_ns - step_ns) * min(span_ns / _FASTEST_LOOP_NS, 1)
    drifted_ns = (TOLERANCE + (abs(kernel.rate) if kernel else TOLERANCE)) * span_ns
    error_ns = exchange.error_ns + moved_ns + round(slewed_ns + drifted_ns)
    utc_ns = before.system_ns + exchange.offset_ns
    return UtcEstimate(before.raw_ns, utc_ns, error_ns, 0.0, TOLERANCE, before.raw_ns)


def _from_old_exchange(
    exchange: NtpExchange, now: Instant, kernel: KernelDiscipline | None
) -> UtcEstimate | None:
    """For one that nobody watched. timesyncd zeroed `maxerror` then, and a later step would clear it."""
    step_ns = _step_ns(exchange)
    age_ns = now.system_ns - exchange.received_ns - step_ns
    if exchange.is_spike or not kernel or kernel.max_error_ns is None or age_ns < 0:
        return None
    if abs(kernel.max_error_ns - TOLERANCE * age_ns) > TOLERANCE * 3 * SECOND:
        return None
    drifted_ns = round((TOLERANCE + abs(kernel.rate)) * age_ns)
    error_ns = exchange.error_ns + abs(exchange.offset_ns - step_ns) + drifted_ns + now.width_ns
    return UtcEstimate(now.raw_ns, now.system_ns, error_ns, 0.0, TOLERANCE, now.raw_ns - age_ns - SECOND)


class TimesyncdMonitor:
    def __init__(self, max_drift: float) -> None:
        self._max_drift = max_drift
        self._last: TimesyncdReport | None = None
        self._estimate: UtcEstimate | None = None
        self._earlier: deque[UtcEstimate] = deque(maxlen=_RATE_SAMPLES)

    def take(self, report: TimesyncdReport, kernel: KernelDiscipline | None) -> UtcEstimate | str:
        """An estimate, or why there is none."""
        last, self._last, exchange = self._last, report, report.exchange
        if report.fault or not exchange:
            self._estimate = None
            return report.fault or ""
        if not last or exchange != last.exchange:
            found = [
                _from_old_exchange(exchange, report.after, kernel),
                _from_new_exchange(exchange, last.before, report.after, kernel) if last else None,
            ]
            best = min(filter(None, found), key=lambda each: each.error_at(report.after), default=None)
            self._estimate = self._with_rate(best) if best else None
        return self._estimate or _NOT_LAST_WRITER

    def forget_rate(self) -> None:
        self._earlier.clear()

    def _with_rate(self, new: UtcEstimate) -> UtcEstimate:
        best = new
        for old in self._earlier:
            if (span_ns := new.raw_ns - old.raw_ns) <= 0:
                continue
            rate = (new.utc_ns - old.utc_ns) / span_ns - 1
            uncertainty = (new.error_ns + old.error_ns) / span_ns
            # A rate past the tolerance shows that the oscillator or the server jumped in between.
            if abs(rate) <= TOLERANCE + uncertainty and uncertainty + self._max_drift < best.drift:
                best = new._replace(rate=rate, drift=uncertainty + self._max_drift)
        self._earlier.append(new)
        return best
