"""Sums up what a host published as stretches of about a second, for its history.

Summing only widens bounds.
"""

import itertools
from collections import deque
from typing import Literal, NamedTuple

from huygens._history import Context, Stretch, line
from huygens.core.clock.segment import Segment
from huygens.core.clock.system_clock import Knot
from huygens.core.clock.tuning import CLOCK
from huygens.core.protocol.messages import MAX_RATE, MAX_VALUE

_STATES: tuple[Literal["synced", "holdover", "unsynced", "starting"], ...] = (
    "synced",
    "holdover",
    "unsynced",
    "starting",
)


class _Interval(NamedTuple):
    """Both clocks ran straight in it."""

    raw_ns: int  # at its start
    system_ns: tuple[int, int]
    offset_ns: tuple[int, int]
    state: int  # the higher, the worse
    timescale: int | None
    bound_ns: int
    utc_bound_ns: int | None
    uncertainty_ns: int
    step_ns: int = 0


def _clip(ns: int, low: int = 0) -> int:
    return min(max(ns, low), MAX_VALUE)


def _interval(
    segment: Segment | None, raws_ns: tuple[int, int], system_ns: tuple[int, int], uncertainty_ns: int
) -> _Interval:
    """Within a segment a bound is convex, so it is widest at an end."""
    if not segment:
        return _Interval(raws_ns[0], system_ns, (0, 0), _STATES.index("starting"), None, 0, None, 0)
    utc_ns = [segment.utc_bound_at(each) for each in raws_ns]
    return _Interval(
        raws_ns[0],
        system_ns,
        (segment.ns_at(raws_ns[0]) - system_ns[0], segment.ns_at(raws_ns[1]) - system_ns[1]),
        max(_STATES.index(segment.state_at(each).value) for each in raws_ns),
        segment.timescale,
        max(map(segment.bound_at, raws_ns)),
        None if None in utc_ns else max(filter(None, utc_ns)),
        uncertainty_ns,
    )


def _joined(intervals: list[_Interval]) -> Stretch:
    points = [point for each in intervals for point in zip(each.system_ns, each.offset_ns, strict=True)]
    (first_ns, offset_ns), (last_ns, end_ns) = min(points), max(points)
    span_ns, gain_ns = last_ns - first_ns, end_ns - offset_ns
    deviation_ns = max(
        abs(own - offset_ns - (at - first_ns) * gain_ns // max(span_ns, 1)) for at, own in points
    )
    is_broken = len({each.timescale for each in intervals}) > 1
    utc_ns = [each.utc_bound_ns for each in intervals]
    return Stretch(
        _clip(first_ns),
        _clip(span_ns),
        _STATES[max(_STATES.index("unsynced") * is_broken, *(each.state for each in intervals))],
        _clip(offset_ns, -MAX_VALUE),
        _clip(gain_ns, -MAX_VALUE),
        _clip(max(each.bound_ns for each in intervals)),
        _clip(deviation_ns + max(each.uncertainty_ns for each in intervals)),
        None if None in utc_ns else _clip(max(filter(None, utc_ns))),
        _clip(sum(each.step_ns for each in intervals), -MAX_VALUE),
    )


def _kind(interval: _Interval) -> object:
    is_stepped = interval.uncertainty_ns > CLOCK.min_step_ns
    return interval.state, interval.timescale, interval.utc_bound_ns is None, is_stepped


class HistoryRecorder:
    def __init__(self, restored: Segment | None) -> None:
        self.reference: str | None = None
        self.mode = ""
        self.records: list[Context | Stretch] = []  # for the caller to take
        self._segments = deque([restored] if restored else [])
        self._knot: Knot | None = None
        self._open: list[_Interval] = []
        self._context: Context | None = None
        self._budget_bytes = float(CLOCK.history_burst_bytes)

    def add_segment(self, segment: Segment) -> None:
        self._segments.append(segment)

    def add_knot(self, knot: Knot) -> None:
        """Every segment that starts before it has been added, since segments are published ahead."""
        last, self._knot = self._knot, knot
        if not last or knot.uncertainty_ns < 0 or (span_ns := knot.raw_ns - last.raw_ns) <= 0:
            self.close()
            return
        self._budget_bytes = min(
            self._budget_bytes + span_ns * CLOCK.history_bytes_per_ns, CLOCK.history_burst_bytes
        )
        moved_ns = knot.system_ns - last.system_ns
        step_ns = (
            moved_ns - round(span_ns * (1 + last.rate)) if knot.uncertainty_ns > CLOCK.min_step_ns else 0
        )
        if abs(step_ns) > (slewed_ns := round(MAX_RATE * span_ns)):
            # No slew is so fast. The step came between the two readings, so both lines cover all of it.
            self._record_span(last.raw_ns, span_ns, last.system_ns, span_ns, slewed_ns, 0)
            self._close_if_able()
            self._record_span(last.raw_ns, span_ns, knot.system_ns - span_ns, span_ns, slewed_ns, step_ns)
        else:
            self._record_span(last.raw_ns, span_ns, last.system_ns, moved_ns, knot.uncertainty_ns, step_ns)
        while len(self._segments) > 1 and self._segments[1].start_ns <= knot.raw_ns:
            self._segments.popleft()
        if self._open and (step_ns or knot.raw_ns - self._open[0].raw_ns >= CLOCK.stretch_ns):
            self._close_if_able()

    def _record_span(
        self, raw_ns: int, span_ns: int, system_ns: int, moved_ns: int, uncertainty_ns: int, step_ns: int
    ) -> None:
        kinks = {edge for each in self._segments for edge in (each.start_ns, each.start_ns + each.slew_ns)}
        inner = sorted(each for each in kinks if raw_ns < each < raw_ns + span_ns)
        for ends in itertools.pairwise([raw_ns, *inner, raw_ns + span_ns]):
            segment = next((each for each in reversed(self._segments) if each.start_ns <= ends[0]), None)
            first_ns, last_ns = (system_ns + (each - raw_ns) * moved_ns // span_ns for each in ends)
            interval = _interval(segment, ends, (first_ns, last_ns), uncertainty_ns)._replace(step_ns=step_ns)
            step_ns = 0
            if self._open and _kind(interval) != _kind(self._open[-1]):
                self._close_if_able()
            self._open.append(interval)

    def _close_if_able(self) -> None:
        """A clock that is stepped without end would fill the disk. Past the budget, stretches grow longer."""
        if self._budget_bytes >= 0:
            self.close()

    def keep_last(self, count: int) -> None:
        dropped, self.records = self.records[:-count], self.records[-count:]
        self.records[:0] = [each for each in dropped if isinstance(each, Context)][-1:]

    def close(self) -> None:
        if not self._open:
            return
        timescale = self._open[-1].timescale
        context = Context(None if timescale is None else f"{timescale:016x}", self.reference, self.mode)
        new_records: list[Context | Stretch] = [context] * (context != self._context)
        new_records.append(_joined(self._open))
        self._budget_bytes -= sum(len(line("", each)[1]) for each in new_records)
        self._context, self._open = context, []
        self.records += new_records
