"""Entries in mesh time, as columns."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from huygens.core.arrays import Ints

# The rows of a batch's table. Entries sort by the first three.
NS, SOURCE, LINE, BOUND, RESOLUTION, TIMESCALE, SYSTEM = range(7)
NO_BOUND = -1
_ENTRY_BYTES = 200  # beside its text


class Batch(NamedTuple):
    table: Ints
    texts: list[str]

    @property
    def size_bytes(self) -> int:
        return _ENTRY_BYTES * len(self.texts) + sum(map(len, self.texts))

    def part(self, start: int, end: int | None = None) -> "Batch":
        return Batch(self.table[:, start:end], self.texts[start:end])

    def key(self, index: int) -> list[int]:
        found: list[int] = self.table[:BOUND, index].tolist()
        return found


def in_order(batches: Sequence[Batch]) -> Batch:
    table = np.concatenate([each.table for each in batches], axis=1)
    texts = np.fromiter(itertools.chain.from_iterable(each.texts for each in batches), object, table.shape[1])
    order = np.lexsort(table[LINE::-1])
    return Batch(table[:, order], texts[order].tolist())
