"""Whether one inbound path is slower than its own baseline, and how long its queue is.

A queue must show in the round trip, which no clock can fake. The clocks only say which direction it is in.
"""

import math
from collections import deque
from statistics import median_high
from typing import NamedTuple

from huygens._units import SECOND
from huygens.core import _native
from huygens.core.detector.loss import Gaps, count_gaps
from huygens.core.detector.tuning import DETECTOR
from huygens.core.protocol.messages import ClockState, Line, Signed


class Baseline(NamedTuple):
    """It outlives the daemon, or one that restarted behind a queue would take that for normal."""

    inbound_ns: Signed
    outbound_ns: Signed
    is_slow: bool


class _Clocks(NamedTuple):
    taken_ns: int
    own: Line
    theirs: Line
    error_ns: int


class Scale(NamedTuple):
    """For other probes from the same peer."""

    own: Line
    theirs: Line
    empty_ns: int  # this path's delay without its queue, by these clocks
    min_excess_ns: float = DETECTOR.min_excess_ns  # as `queue_limit_ns` has them
    excess_share: float = DETECTOR.excess_share


def queue_limit_ns(usual_ns: float) -> float:
    """The excess that makes a path slow."""
    return max(DETECTOR.min_excess_ns, DETECTOR.excess_share * usual_ns)


class DelayMonitor:
    def __init__(self, max_drift: float, baseline: Baseline | None) -> None:
        self.baseline = baseline
        self.error_ns: int | None = None
        self.is_queued = False  # either way, in the last interval
        self._round_trips_ns = deque([0], maxlen=DETECTOR.delay_intervals)
        self._delays_ns: deque[int] = deque(maxlen=DETECTOR.delay_intervals)
        self._max_drift = max_drift
        self._clocks: _Clocks | None = None
        self._intervals = DETECTOR.baseline_intervals if baseline else 0
        self._slow = deque(
            [bool(baseline and baseline.is_slow)] * DETECTOR.delay_intervals, maxlen=DETECTOR.delay_intervals
        )
        self._measured_ns = self._normal_ns = self._queue_ns = 0
        self._trial = 0  # intervals left, in which a new route may show that it is not slow

    @property
    def delay_ns(self) -> int | None:
        """The usual one of late."""
        return median_high(self._delays_ns) if self.error_ns is not None else None

    @property
    def round_trip_ns(self) -> int:
        """The longest of late."""
        return max(self._round_trips_ns)

    def is_slow(self, now_ns: int) -> bool:
        is_fresh = now_ns - self._measured_ns < DETECTOR.delay_fresh_ns
        return is_fresh and bool(self.baseline and self.baseline.is_slow)

    def least_ns(self, intervals: int) -> int | None:
        """The least delay of the last intervals."""
        is_known = self.error_ns is not None and len(self._delays_ns) >= intervals
        return min(list(self._delays_ns)[-intervals:]) if is_known else None

    def scale(self, now_ns: int) -> Scale | None:
        if not self._clocks or self.error_ns is None or now_ns - self._measured_ns > DETECTOR.delay_fresh_ns:
            return None
        return Scale(self._clocks.own, self._clocks.theirs, self._delays_ns[-1] - self._queue_ns)

    def note_move(self) -> None:
        """The probes are about to take another route."""
        self._trial = DETECTOR.trial_intervals

    def forget_clocks(self) -> None:
        self._clocks = None

    def _error_ns(self, now_ns: int) -> float:
        clocks = self._clocks
        return clocks.error_ns + self._max_drift * abs(now_ns - clocks.taken_ns) if clocks else math.inf

    def compare_clocks(self, now_ns: int, own: ClockState, theirs: ClockState) -> None:
        """Keeps the best pair, since a standing queue can soon make both ends unsynced."""
        error_ns = round(DETECTOR.clock_sigmas * math.hypot(own.error_ns, theirs.error_ns))
        if error_ns <= self._error_ns(now_ns):
            self._clocks = _Clocks(now_ns, own.line, theirs.line, error_ns)

    def add(
        self, now_ns: int, inward: _native.Probes, outward: _native.Probes, waits_ns: tuple[int, int]
    ) -> Gaps:
        """`waits_ns`: in the peer's own queue and in ours, which come before the transmit stamps."""
        (left_ns, arrived_ns), (sent_ns, delivered_ns) = (
            _native.median_probe(inward),
            _native.median_probe(outward),
        )
        skew = 0.0
        if clocks := self._clocks:
            arrived_ns, sent_ns = clocks.own.at(arrived_ns), clocks.own.at(sent_ns)
            left_ns, delivered_ns = clocks.theirs.at(left_ns), clocks.theirs.at(delivered_ns)
            skew = clocks.own.rate - clocks.theirs.rate
        in_ns, out_ns = arrived_ns - left_ns + waits_ns[0], delivered_ns - sent_ns + waits_ns[1]
        return count_gaps(inward, skew, *self.add_medians(now_ns, in_ns, out_ns))

    def add_medians(self, now_ns: int, in_ns: int, out_ns: int) -> tuple[float, float]:
        """Returns the inbound queue that the median probe may have met, and the least that can be full."""
        error_ns, self._measured_ns = self._error_ns(now_ns), now_ns
        self._round_trips_ns.append(max(in_ns + out_ns, 0))
        is_timed = error_ns < DETECTOR.max_clock_error_ns and max(abs(in_ns), abs(out_ns)) < 100 * SECOND
        self.error_ns = round(error_ns) if is_timed else None
        if is_timed:
            self._delays_ns.append(in_ns)
        if not self._normal_ns or not (self.baseline and self.baseline.is_slow):
            self._normal_ns = now_ns
        if is_timed and (not self.baseline or now_ns - self._normal_ns > DETECTOR.new_baseline_ns):
            self.baseline, self._intervals = Baseline(in_ns, out_ns, False), 0
            self._slow.extend([False] * DETECTOR.delay_intervals)
        if not self.baseline:
            return 0, DETECTOR.min_excess_ns * DETECTOR.full_queue_share
        return self._compare(self.baseline, in_ns, out_ns, error_ns if is_timed else math.inf)

    def _compare(self, usual: Baseline, in_ns: int, out_ns: int, error_ns: float) -> tuple[float, float]:
        limit_ns = queue_limit_ns(usual.inbound_ns)
        excess_ns = in_ns - usual.inbound_ns
        queued_ns = excess_ns + out_ns - usual.outbound_ns
        inbound_ns, min_full_ns = min(queued_ns, excess_ns + error_ns), limit_ns * DETECTOR.full_queue_share
        self._intervals, self.is_queued = self._intervals + 1, queued_ns > min_full_ns
        if usual.is_slow:
            self._slow.append(inbound_ns > limit_ns / 2)
        else:
            is_settled = self._intervals > DETECTOR.baseline_intervals
            self._slow.append(is_settled and min(queued_ns, excess_ns - error_ns) > limit_ns)
        self._trial, self._queue_ns = self._trial - 1, round(max(inbound_ns, 0))
        if self._trial >= 0 and not self._slow[-1] and not self._slow[-2]:
            self._slow.extend([False] * DETECTOR.delay_intervals)
        usual_in_ns, usual_out_ns, was_slow = usual
        if error_ns < limit_ns / 4:
            usual_in_ns = _follow(usual_in_ns, in_ns, limit_ns)
            usual_out_ns = _follow(usual_out_ns, out_ns, limit_ns)
        is_slow = sum(self._slow) >= (DETECTOR.still_slow_intervals if was_slow else DETECTOR.slow_intervals)
        self.baseline = Baseline(usual_in_ns, usual_out_ns, is_slow)
        return max(inbound_ns, 0), min_full_ns


def _follow(baseline_ns: int, delay_ns: int, limit_ns: float) -> int:
    """A baseline falls fast, rises slowly, and does not rise to meet a queue."""
    if (excess_ns := delay_ns - baseline_ns) > limit_ns / 2:
        return baseline_ns
    return baseline_ns + round(
        excess_ns * (DETECTOR.baseline_rise_gain if excess_ns > 0 else DETECTOR.baseline_fall_gain)
    )
