"""Sorts entries in bounded memory, and says where the evidence does not decide their order."""

import contextlib
import heapq
import marshal
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

from huygens.analysis.files import InputError
from huygens.analysis.logs.source import LogEntry

_HELD_BYTES, _BLOCK_BYTES, _ENTRY_BYTES = 40 << 20, 100 << 10, 400
_MAX_RUNS = 100


def _size(entry: LogEntry) -> int:
    return _ENTRY_BYTES + entry.text.__sizeof__()


def _replay(file: IO[bytes]) -> Iterator[LogEntry]:
    file.seek(0)
    while length := int.from_bytes(file.read(8)):
        yield from map(LogEntry._make, marshal.loads(file.read(length)))
    file.close()


class Sorter:
    """A log need not be in order, so all are read first. What does not fit goes to temporary files."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack, self._bytes = stack, 0
        self._held: list[LogEntry] = []
        self._runs: list[IO[bytes]] = []

    def add(self, entry: LogEntry) -> None:
        self._held.append(entry)
        self._bytes += _size(entry)
        if self._bytes > _HELD_BYTES:
            self._held.sort()
            self._runs.append(self._spill(self._held))
            self._held, self._bytes = [], 0
            if len(self._runs) >= _MAX_RUNS:
                self._runs = [self._spill(self.in_order())]

    def _spill(self, entries: Iterable[LogEntry]) -> IO[bytes]:
        block: list[tuple[object, ...]] = []

        def flush() -> None:
            data = marshal.dumps(block)
            file.write(len(data).to_bytes(8) + data)
            block.clear()

        try:
            file, size = self._stack.enter_context(tempfile.TemporaryFile()), 0  # noqa: SIM115
            for each in entries:
                block.append(tuple(each))
                if (size := size + _size(each)) > _BLOCK_BYTES:
                    flush()
                    size = 0
            flush()
            file.flush()
        except OSError as error:
            raise InputError(f"a temporary file cannot be written: {error.strerror}. Set TMPDIR") from None
        return file

    def in_order(self) -> Iterator[LogEntry]:
        self._held.sort()
        return heapq.merge(self._held, *map(_replay, self._runs))


def interval_ns(entry: LogEntry, bound_ns: int) -> tuple[int, int]:
    """A logger may have truncated or rounded its reading."""
    return entry.ns - entry.resolution_ns // 2 - bound_ns, entry.ns + entry.resolution_ns + bound_ns


def is_undecided(before: LogEntry, after: LogEntry, hosts: Sequence[str]) -> bool:
    """A file's own order settles its lines, and one host's bound does not come between its files."""
    if before.source == after.source and before.line < after.line:
        return False
    if before.timescale != after.timescale:
        return True
    if hosts[before.source] == hosts[after.source]:
        return interval_ns(before, 0)[1] > interval_ns(after, 0)[0]
    if before.bound_ns is None or after.bound_ns is None:
        return True
    return interval_ns(before, before.bound_ns)[1] > interval_ns(after, after.bound_ns)[0]
