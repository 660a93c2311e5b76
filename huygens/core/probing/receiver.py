"""The probes that one peer sends us: which arrived, and which are lost."""

from typing import NamedTuple

import numpy as np

from huygens.core.arrays import Ints, fast_max, fast_min
from huygens.core.probing.path_stats import Delays, PathStats
from huygens.core.probing.timestamp_buffer import TimestampBuffer
from huygens.core.probing.tuning import PROBING
from huygens.core.protocol.wire import PROBES_PER_SECOND, STREAM_SPAN, TRAIN_LENGTH


class ProbeCount(NamedTuple):
    """One interval's probes."""

    lost: int
    arrived: int
    cut_short: int = 0  # how many more first probes of trains arrived than last ones


class Receiver:
    def __init__(self, now_ns: int) -> None:
        self.stats = PathStats(now_ns)
        self.heard = 0  # probes, without duplicates
        self.buffer: TimestampBuffer | None = None
        self.unreported: list[tuple[Ints, Ints]] = []  # arrivals that the peer has yet to hear of
        self._has_new, self._opened_ns = False, now_ns
        self._arrivals = self._cut_short = 0  # since the last interval
        self._counted = self._overdue = (
            0  # every probe before the first is counted; before the second, overdue
        )
        self._uncounted_arrivals = self._announced = 0

    def announce(self, now_ns: int, next_sequence: int) -> None:
        """The peer has sent everything before this number. Only this opens a stream: a probe could be old."""
        if not self.buffer or next_sequence // STREAM_SPAN > self.buffer.stream:
            self.buffer, self.unreported = TimestampBuffer(next_sequence), []
            self._counted = self._overdue = self.buffer.first
            self._uncounted_arrivals, self._opened_ns = 0, now_ns
        if next_sequence // STREAM_SPAN == self.buffer.stream:
            self.buffer.reach(next_sequence)
            self._has_new, self._announced = True, next_sequence

    def arrive(self, now_ns: int, sequences: Ints, times_ns: Ints) -> int:
        """Takes authenticated probes, and returns how many of them were replays."""
        if not self.buffer:
            return 0
        end = (self.buffer.stream + 1) * STREAM_SPAN
        if 0 <= now_ns - self._opened_ns < PROBING.silent_ns:
            # The peer's last daemon had the same stream, and its final probes may not have been read yet.
            end = min(end, self._announced + 2 * PROBES_PER_SECOND)
        if fast_min(sequences) < self.buffer.first or fast_max(sequences) >= end:
            ours = (sequences >= self.buffer.first) & (sequences < end)
            sequences, times_ns = sequences[ours], times_ns[ours]
            if not len(sequences):
                return 0
        self.buffer.reach(fast_max(sequences) + 1)
        fresh, fresh_ns = self.buffer.note_arrived(sequences, times_ns)
        if len(fresh):
            self.unreported.append((fresh, fresh_ns))
            self.heard += len(fresh)
            self._arrivals += len(fresh)
            firsts, *_, lasts = np.bincount(fresh % TRAIN_LENGTH, minlength=TRAIN_LENGTH).tolist()
            self._cut_short += firsts - lasts
            late = int(fresh.searchsorted(self._counted)) if fresh.item(0) < self._counted else 0
            self._uncounted_arrivals += len(fresh) - late
            self._has_new = True
        return len(sequences) - len(fresh)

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
