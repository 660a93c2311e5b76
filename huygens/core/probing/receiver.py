"""The probes that one peer sends us: which arrived, and which are lost."""

from typing import NamedTuple

from huygens.core import _native
from huygens.core.probing.path_stats import Delays, PathStats
from huygens.core.probing.timestamp_mode import TimestampMode
from huygens.core.probing.tuning import PROBING
from huygens.core.protocol.messages import MAX_VALUE
from huygens.core.protocol.wire import PROBES_PER_SECOND, STREAM_SPAN


class ProbeCount(NamedTuple):
    """One interval's probes."""

    lost: int
    arrived: int
    cut_short: int = 0  # how many more first probes of trains arrived than last ones


class ArrivalCount(NamedTuple):
    replays: int = 0
    has_gaps: bool = False
    round: int | None = None  # that collected the last probe, if any is new


class Receiver:
    def __init__(self, now_ns: int, timestamp_mode: TimestampMode) -> None:
        self.stats, self._timestamp_mode = PathStats(now_ns), timestamp_mode
        self.buffer: _native.TimestampBuffer | None = None
        self._has_new, self._opened_ns = False, now_ns
        self._arrivals = self._cut_short = 0  # since the last interval
        self._counted = self._overdue = 0  # all probes before these are so
        self._uncounted_arrivals = self._announced = 0

    def announce(self, now_ns: int, next_sequence: int) -> None:
        """The peer has sent everything before this number. Only this opens a stream: a probe could be old."""
        stream = next_sequence // STREAM_SPAN
        if not self.buffer or stream > self.buffer.first // STREAM_SPAN:
            self.buffer = _native.TimestampBuffer(next_sequence, is_outbound=False)
            self._counted = self._overdue = self.buffer.first
            self._uncounted_arrivals, self._opened_ns = 0, now_ns
        if stream == self.buffer.first // STREAM_SPAN:
            self.buffer.reach(next_sequence)
            self._has_new, self._announced = True, next_sequence

    def arrive(self, now_ns: int, arrivals: _native.Arrivals) -> ArrivalCount:
        """Takes authenticated probes."""
        if not self.buffer:
            return ArrivalCount()
        end = min((self.buffer.first // STREAM_SPAN + 1) * STREAM_SPAN, MAX_VALUE)
        if 0 <= now_ns - self._opened_ns < PROBING.silent_ns:
            # The peer's last daemon had the same stream, and its final probes may not have been read yet.
            end = min(end, self._announced + 2 * PROBES_PER_SECOND)
        fresh, replays, nic_stamps, late, cut_short, gaps, round_number = self.buffer.note_arrivals(
            arrivals, end, self._counted, self._timestamp_mode.by_nics
        )
        self._timestamp_mode.note_arrived(nic_stamps, len(arrivals) // _native.ARRIVAL_SIZE)
        self._arrivals += fresh
        self._cut_short += cut_short
        self._uncounted_arrivals += fresh - late
        self._has_new |= fresh > 0
        return ArrivalCount(replays, gaps > 0, round_number if fresh else None)

    def close_interval(self, now_ns: int, delays: Delays | None, *, excused: bool) -> ProbeCount | None:
        """None if what the path lost is not known.

        `excused`: what is missing now may be this host's doing, or the peer has stopped on purpose.
        """
        if not self._has_new and not delays and not excused:
            self.stats.add_silence(now_ns)
            return None
        lost = 0
        if self.buffer:
            # A probe has one more interval to arrive. After a silence, those older than that are overdue.
            due = self._overdue
            if self.stats.silence_ns:
                due = max(due, self.buffer.next - PROBES_PER_SECOND * 2 // (3 * self.stats.stride))
            later = self.buffer.arrivals_from(due)
            lost = max(due - self._counted - (self._uncounted_arrivals - later), 0)
            self._counted, self._overdue, self._uncounted_arrivals = due, self.buffer.next, later
        # The first probes of a stream may have been made for the daemon that ran here before.
        excused = excused or now_ns - self._opened_ns < PROBING.silent_ns
        count = ProbeCount(lost, self._arrivals, self._cut_short)
        self._arrivals, self._cut_short, self._has_new = 0, 0, False
        self.stats.add(now_ns, count.arrived, 0 if excused else lost, delays)
        return None if excused else count
