"""Matches the two timestamps of each probe in one direction, however late either comes."""

import numpy as np

from huygens.core.messages import STAMP, Column
from huygens.core.sifter import Pairs
from huygens.core.wire import STREAM_SPAN, TRAIN_LENGTH, Flags, Ints

_SIZE = 320 * TRAIN_LENGTH  # probes; at least half of them, three seconds' worth, are always kept
UNKNOWN = -1  # arrived, but a step of the system clock hid when


def pack_column(batches: list[tuple[Ints, Ints]]) -> Column:
    """Drops stamps that are unknown, or too far behind the newest to fit."""
    if not batches:
        return Column()
    sequences, times_ns = batches[0] if len(batches) == 1 else map(np.concatenate, zip(*batches, strict=True))
    if not len(sequences):
        return Column()
    first, base_ns = max(int(sequences.max()) - _SIZE, 0), max(int(times_ns.max()) - 0xFFFFFFFF, 1)
    fits = (sequences >= first) & (times_ns >= base_ns)
    rows = np.empty(np.count_nonzero(fits), STAMP)
    rows["sequence"], rows["time_ns"] = sequences[fits] - first, times_ns[fits] - base_ns
    return Column(first, base_ns, rows[:_SIZE].tobytes())


def unpack_column(column: Column) -> tuple[Ints, Ints]:
    rows = np.frombuffer(column.rows, STAMP, len(column.rows) // STAMP.itemsize)
    return rows["sequence"] + np.int64(column.sequence), rows["time_ns"] + np.int64(column.time_ns)


class Ledger:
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

    def _places(self, sequences: Ints) -> tuple[Ints, Flags]:
        places = sequences - self._base
        inside = (places >= 0) & (places < self.next - self._base)
        return places[inside], inside

    def note_sent(self, sequences: Ints, times_ns: Ints) -> None:
        places, inside = self._places(sequences)
        self._sent_ns[places] = times_ns[inside]

    def note_arrived(self, sequences: Ints, times_ns: Ints) -> tuple[Ints, Ints]:
        """Returns the arrivals that were news. Of two with one number, the first counts."""
        places, inside = self._places(sequences)
        times_ns = times_ns[inside]
        if (places[1:] <= places[:-1]).any():
            places, first = np.unique(places, return_index=True)
            times_ns = times_ns[first]
        news = self._arrived_ns[places] == 0
        places, times_ns = places[news], times_ns[news]
        self._arrived_ns[places] = np.where(times_ns > 0, times_ns, UNKNOWN)
        return places + self._base, times_ns

    def arrivals_from(self, sequence: int) -> int:
        return int(np.count_nonzero(self._arrived_ns[max(sequence - self._base, 0) :]))

    def take_probes(self) -> tuple[Ints, Ints]:
        """The send and arrival times of every probe completed since the last call."""
        fresh = (self._sent_ns > 0) & (self._arrived_ns > 0) & ~self._timed
        self._timed |= fresh
        return self._sent_ns[fresh], self._arrived_ns[fresh]

    def take_pairs(self) -> Pairs:
        """The coded pairs among the probes taken since the last call."""
        second = np.flatnonzero(
            self._timed[1::TRAIN_LENGTH] & self._timed[2::TRAIN_LENGTH] & ~self._paired[::TRAIN_LENGTH]
        )
        self._paired[second * TRAIN_LENGTH] = True
        sent_ns, arrived_ns = (
            each.reshape(-1, TRAIN_LENGTH)[second, 1:] for each in (self._sent_ns, self._arrived_ns)
        )
        return Pairs(sent_ns, arrived_ns)

    def discard(self) -> None:
        """Nothing sent so far will be taken: one of the clocks has jumped."""
        self._paired[: self.next - self._base] = self._timed[: self.next - self._base] = True
