"""Whether one inbound path is lossy, or slower than its own baseline.

A queue must show in the round trip, which no clock can fake. The clocks only say which direction it is in.
"""

import math
from collections import deque
from typing import NamedTuple

from huygens._units import DAY, MS, SECOND, US
from huygens.core.arrays import Ints
from huygens.core.probing.timestamp_buffer import Probes
from huygens.core.protocol.messages import ClockState, Line, Signed

# Counts are of tallies, which come twice a second.
_LOSS_WINDOW, _OUTAGES_IGNORED = 10, 2
_LOSSY, _STILL_LOSSY, _MIN_LOST = 0.02, 0.012, 6
_DELAY_WINDOW, _SLOW_AT, _STILL_SLOW_AT = 8, 6, 3
_MIN_EXCESS_NS, _EXCESS_SHARE = 300 * US, 0.5  # of the baseline, if that is more
_SIGMAS = 5
_SETTLED_AFTER = 4
_BASELINE_FALLS, _BASELINE_RISES = 0.25, 1 / 1200  # of the difference, in each tally
_NEW_NORMAL_NS = DAY
_FRESH_NS = 3 * SECOND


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


def _middle(sent_ns: Ints, arrived_ns: Ints) -> tuple[int, int]:
    """The stamps of the probe with the median delay."""
    half = len(sent_ns) // 2
    index = (arrived_ns - sent_ns).argpartition(half).item(half)
    return sent_ns.item(index), arrived_ns.item(index)


class LossMonitor:
    def __init__(self) -> None:
        self.share, self.is_high = 0.0, False
        self._intervals: deque[tuple[int, int]] = deque(maxlen=_LOSS_WINDOW)

    def add(self, arrivals: int, lost: int) -> None:
        """The worst tallies are left out: one outage is not loss."""
        self._intervals.append((lost, arrivals))
        usual = sorted(self._intervals)[:-_OUTAGES_IGNORED]
        lost, sent = sum(each[0] for each in usual), sum(map(sum, usual))
        self.is_high = lost >= _MIN_LOST and (
            lost >= (_STILL_LOSSY * sent if self.is_high else max(_LOSSY * sent, 2 * _MIN_LOST))
        )
        if self.is_high:
            self.share = sum(each[0] for each in self._intervals) / sum(map(sum, self._intervals))


class DelayMonitor:
    def __init__(self, max_drift: float, baseline: Baseline | None) -> None:
        self.baseline = baseline
        self.delay_ns: int | None = None
        self.error_ns: int | None = None
        self.round_trip_ns = 0
        self._max_drift = max_drift
        self._clocks: _Clocks | None = None
        self._intervals = _SETTLED_AFTER if baseline else 0
        self._slow = deque([bool(baseline and baseline.is_slow)] * _DELAY_WINDOW, maxlen=_DELAY_WINDOW)
        self._measured_ns = self._normal_ns = 0

    def is_slow(self, now_ns: int) -> bool:
        return bool(self.baseline and self.baseline.is_slow) and now_ns - self._measured_ns < _FRESH_NS

    def forget_clocks(self) -> None:
        self._clocks = None

    def _error_ns(self, now_ns: int) -> float:
        clocks = self._clocks
        return clocks.error_ns + self._max_drift * abs(now_ns - clocks.taken_ns) if clocks else math.inf

    def compare_clocks(self, now_ns: int, own: ClockState, theirs: ClockState) -> None:
        """Keeps the best pair, since a standing queue can soon make both ends unsynced."""
        error_ns = round(_SIGMAS * math.hypot(own.error_ns, theirs.error_ns))
        if error_ns <= self._error_ns(now_ns):
            self._clocks = _Clocks(now_ns, own.line, theirs.line, error_ns)

    def add(self, now_ns: int, inward: Probes, outward: Probes) -> None:
        (left_ns, arrived_ns), (sent_ns, delivered_ns) = _middle(*inward), _middle(*outward)
        if clocks := self._clocks:
            arrived_ns, sent_ns = clocks.own.at(arrived_ns), clocks.own.at(sent_ns)
            left_ns, delivered_ns = clocks.theirs.at(left_ns), clocks.theirs.at(delivered_ns)
        in_ns, out_ns, error_ns = arrived_ns - left_ns, delivered_ns - sent_ns, self._error_ns(now_ns)
        self.round_trip_ns, self._measured_ns = max(in_ns + out_ns, 0), now_ns
        is_timed = error_ns < 100 * MS and max(abs(in_ns), abs(out_ns)) < 100 * SECOND
        self.delay_ns, self.error_ns = (in_ns, round(error_ns)) if is_timed else (None, None)
        if not self._normal_ns or not (self.baseline and self.baseline.is_slow):
            self._normal_ns = now_ns
        if is_timed and (not self.baseline or now_ns - self._normal_ns > _NEW_NORMAL_NS):
            self.baseline, self._intervals = Baseline(in_ns, out_ns, False), 0
            self._slow.extend([False] * _DELAY_WINDOW)
        if self.baseline:
            self._compare(self.baseline, in_ns, out_ns, error_ns if is_timed else math.inf)

    def _compare(self, usual: Baseline, in_ns: int, out_ns: int, error_ns: float) -> None:
        limit_ns = max(_MIN_EXCESS_NS, _EXCESS_SHARE * usual.inbound_ns)
        excess_ns = in_ns - usual.inbound_ns
        queued_ns = excess_ns + out_ns - usual.outbound_ns
        self._intervals += 1
        if usual.is_slow:
            self._slow.append(min(queued_ns, excess_ns + error_ns) > limit_ns / 2)
        else:
            self._slow.append(
                min(queued_ns, excess_ns - error_ns) > limit_ns and self._intervals > _SETTLED_AFTER
            )
        usual_in_ns, usual_out_ns, was_slow = usual
        if error_ns < limit_ns / 4:
            usual_in_ns = _follow(usual_in_ns, in_ns, limit_ns)
            usual_out_ns = _follow(usual_out_ns, out_ns, limit_ns)
        is_slow = sum(self._slow) >= (_STILL_SLOW_AT if was_slow else _SLOW_AT)
        self.baseline = Baseline(usual_in_ns, usual_out_ns, is_slow)


def _follow(baseline_ns: int, delay_ns: int, limit_ns: float) -> int:
    """A baseline falls fast, rises slowly, and does not rise to meet a queue."""
    if (excess_ns := delay_ns - baseline_ns) > limit_ns / 2:
        return baseline_ns
    return baseline_ns + round(excess_ns * (_BASELINE_RISES if excess_ns > 0 else _BASELINE_FALLS))
