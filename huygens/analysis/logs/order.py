"""Sorts entries in bounded memory, and says where the evidence does not decide their order."""

import bisect
import contextlib
import marshal
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

from huygens.analysis.files import InputError
from huygens.analysis.logs.batch import (
    BOUND,
    LINE,
    NO_BOUND,
    NS,
    RESOLUTION,
    SOURCE,
    TIMESCALE,
    Batch,
    in_order,
)
from huygens.core.arrays import Flags, Ints

_HELD_BYTES, _BLOCK_BYTES = 16 << 20, 300 << 10
_MAX_RUNS = 64


def _blocks(batch: Batch) -> Iterator[Batch]:
    step = max(len(batch.texts) * _BLOCK_BYTES // batch.size_bytes, 1)
    return (batch.part(start, start + step) for start in range(0, len(batch.texts), step))


def _replay(file: IO[bytes]) -> Iterator[Batch]:
    file.seek(0)
    while length := int.from_bytes(file.read(8)):
        table, texts = marshal.loads(file.read(length))
        yield Batch(np.frombuffer(table, np.int64).reshape(-1, len(texts)), texts)
    file.close()


def _merge(runs: list[Iterator[Batch]]) -> Iterator[Batch]:
    """Nothing that is yet to be read comes before the earliest end of the blocks in hand."""
    heads = {run: head for run in runs if (head := next(run, None))}
    while heads:
        limit, parts = min(each.key(-1) for each in heads.values()), []
        for run, head in list(heads.items()):
            if head.key(0) > limit:
                continue
            count = bisect.bisect_right(range(len(head.texts)), limit, key=head.key)
            parts.append(head.part(0, count))
            if rest := head.part(count) if count < len(head.texts) else next(run, None):
                heads[run] = rest
            else:
                del heads[run]
        yield in_order(parts) if len(parts) > 1 else parts[0]


class Sorter:
    """A log need not be in order, so all are read first. What does not fit goes to temporary files."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack, self._bytes = stack, 0
        self._held: list[Batch] = []
        self._runs: list[IO[bytes]] = []

    def add(self, batch: Batch) -> None:
        self._held.append(batch)
        self._bytes += batch.size_bytes
        if self._bytes > _HELD_BYTES:
            self._runs.append(self._spill([in_order(self._held)]))
            self._held, self._bytes = [], 0
            if len(self._runs) >= _MAX_RUNS:
                self._runs = [self._spill(self.in_order())]

    def _spill(self, batches: Iterable[Batch]) -> IO[bytes]:
        try:
            file = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            for block in (block for each in batches for block in _blocks(each)):
                data = marshal.dumps(
                    (block.table.tobytes(), block.texts), 2
                )  # later versions look for repeats
                file.write(len(data).to_bytes(8) + data)
            file.flush()
        except OSError as error:
            raise InputError(f"a temporary file cannot be written: {error.strerror}. Set TMPDIR") from None
        return file

    def in_order(self) -> Iterator[Batch]:
        held = [_blocks(in_order(self._held))] if self._held else []
        return _merge([*held, *map(_replay, self._runs)])


def undecided(before: Ints, after: Ints, host_of_source: Ints) -> Flags:
    """Whether each entry of `after` may have come before its counterpart.

    A file's own order settles its lines, and one host's bound does not come between its files.
    """
    is_one_host = host_of_source[before[SOURCE]] == host_of_source[after[SOURCE]]
    bounds_ns = np.where(
        is_one_host, 0, np.minimum(before[BOUND], 1 << 61) + np.minimum(after[BOUND], 1 << 61)
    )
    # A logger may have truncated or rounded its reading.
    overlaps = after[NS] - before[NS] < before[RESOLUTION] + after[RESOLUTION] // 2 + bounds_ns
    has_no_bound = ~is_one_host & ((before[BOUND] == NO_BOUND) | (after[BOUND] == NO_BOUND))
    is_settled = (before[SOURCE] == after[SOURCE]) & (before[LINE] <= after[LINE])
    found: Flags = ~is_settled & ((before[TIMESCALE] != after[TIMESCALE]) | has_no_bound | overlaps)
    return found
