"""Matches the two timestamps of each probe in one direction, however late either comes."""

from typing import NamedTuple

import numpy as np

from huygens.core.arrays import Ints, fast_max, fast_min
from huygens.core.protocol.messages import STAMP, Column
from huygens.core.protocol.wire import STREAM_SPAN, TRAIN_LENGTH

_SIZE = 320 * TRAIN_LENGTH  # probes; at least half of them, three seconds' worth, are always kept
UNKNOWN = -1  # arrived, but a step of the system clock hid when


class Pairs(NamedTuple):
    """Coded pairs in one direction: each time on the clock that took it."""

    first_sent_ns: Ints
    first_arrived_ns: Ints
    sent_ns: Ints  # of the second probe, which stands for the pair
    arrived_ns: Ints
    lead_sent_ns: Ints  # of the probe before the pair, or else of the pair's first
    lead_arrived_ns: Ints


class Probes(NamedTuple):
    """Single probes in one direction: each time on the clock that took it."""

    sent_ns: Ints
    arrived_ns: Ints
    places: Ints  # consecutive, but for the probes that are missing


def pack_column(batches: list[tuple[Ints, Ints]]) -> Column:
    """Drops stamps that are unknown, or too far behind the newest to fit."""
    if not batches:
        return Column()
    sequences, times_ns = batches[0] if len(batches) == 1 else map(np.concatenate, zip(*batches, strict=True))
    if not len(sequences):
        return Column()
    first, base_ns = max(fast_max(sequences) - _SIZE, 0), max(fast_max(times_ns) - 0xFFFFFFFF, 1)
    if fast_min(sequences) < first or fast_min(times_ns) < base_ns or len(sequences) > _SIZE:
        fits = ((sequences >= first) & (times_ns >= base_ns)).nonzero()[0][:_SIZE]
        sequences, times_ns = sequences[fits], times_ns[fits]
    rows = np.empty(len(sequences), STAMP)
    rows["sequence"], rows["time_ns"] = sequences - first, times_ns - base_ns
    return Column(first, base_ns, rows.tobytes())


def unpack_column(column: Column) -> tuple[Ints, Ints]:
    rows = np.frombuffer(column.rows, STAMP, len(column.rows) // STAMP.itemsize)
    return rows["sequence"] + np.int64(column.sequence), rows["time_ns"] + np.int64(column.time_ns)


class TimestampBuffer:
    def __init__(self, first_sequence: int) -> None:
        self.stream = first_sequence // STREAM_SPAN
        self.first = self._base = first_sequence - first_sequence % TRAIN_LENGTH
        self.next = first_sequence  # all before it have been sent
        self._sent_ns, self._arrived_ns = np.zeros((2, _SIZE), np.int64)
        self._timed, self._paired = np.zeros((2, _SIZE), np.bool_)

    def reach(self, next_sequence: int) -> None:
        self.next = max(self.next, next_sequence)
        if self.next > self._base + _SIZE:
            shift = self.next - self._base - _SIZE // 2
            shift -= shift % TRAIN_LENGTH
            self._base += shift
            kept = max(_SIZE - shift, 0)
            for column in (self._sent_ns, self._arrived_ns, self._timed, self._paired):
                column[:kept] = column[_SIZE - kept :].copy()
                column[kept:] = 0

    def _within(self, sequences: Ints, times_ns: Ints) -> tuple[Ints, Ints]:
        if len(sequences) and (fast_min(sequences) < self._base or fast_max(sequences) >= self.next):
            inside = (sequences >= self._base) & (sequences < self.next)
            return sequences[inside], times_ns[inside]
        return sequences, times_ns

    def note_sent(self, sequences: Ints, times_ns: Ints) -> None:
        sequences, times_ns = self._within(sequences, times_ns)
        self._sent_ns[sequences - self._base] = times_ns

    def note_arrived(self, sequences: Ints, times_ns: Ints) -> tuple[Ints, Ints]:
        """Returns the arrivals that are new. Of two with one number, the first counts."""
        sequences, times_ns = self._within(sequences, times_ns)
        if not len(sequences):
            return sequences, times_ns
        if len(sequences) > 1 and fast_min(sequences[1:] - sequences[:-1]) <= 0:
            sequences, first = np.unique(sequences, return_index=True)
            times_ns = times_ns[first]
        places = sequences - self._base
        if len((before_ns := self._arrived_ns[places]).nonzero()[0]):
            is_new = before_ns == 0
            places, sequences, times_ns = places[is_new], sequences[is_new], times_ns[is_new]
        are_known = not len(places) or fast_min(times_ns) > 0
        self._arrived_ns[places] = times_ns if are_known else np.where(times_ns > 0, times_ns, UNKNOWN)
        return sequences, times_ns

    def arrivals_from(self, sequence: int) -> int:
        return len(self._arrived_ns[max(sequence - self._base, 0) :].nonzero()[0])

    def take_probes(self) -> Probes:
        """The send and arrival times of every probe completed since the last call."""
        fresh = ((np.minimum(self._sent_ns, self._arrived_ns) > 0) > self._timed).nonzero()[0]
        self._timed[fresh] = True
        return Probes(self._sent_ns[fresh], self._arrived_ns[fresh], fresh)

    def take_pairs(self) -> Pairs:
        """The coded pairs among the probes taken since the last call."""
        paired = self._paired[::TRAIN_LENGTH]
        trains = ((self._timed[1::TRAIN_LENGTH] & self._timed[2::TRAIN_LENGTH]) > paired).nonzero()[0]
        paired[trains] = True
        sent_ns, arrived_ns = self._sent_ns, self._arrived_ns
        first, second = trains * TRAIN_LENGTH + 1, trains * TRAIN_LENGTH + 2
        lead = first - self._timed[first - 1]
        return Pairs(
            *(times_ns[each] for each in (first, second, lead) for times_ns in (sent_ns, arrived_ns))
        )

    def discard(self) -> None:
        """Nothing sent so far will be taken: one of the clocks has jumped."""
        self._paired[: self.next - self._base] = self._timed[: self.next - self._base] = True
