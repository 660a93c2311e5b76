"""Reads one log as entries in mesh time."""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from huygens._json import rfc3339
from huygens.analysis.files import InputError, reading
from huygens.analysis.logs import tables, text
from huygens.analysis.logs.batch import BOUND, LINE, NO_BOUND, NS, SYSTEM, Batch
from huygens.analysis.logs.clock_map import ClockMap, Converted
from huygens.analysis.logs.dates import DateReader
from huygens.analysis.logs.entries import Entry, Notes, ParsedLine, assemble
from huygens.analysis.logs.errors import Ambiguous
from huygens.analysis.logs.lines import Line, LineReader
from huygens.analysis.logs.log_file import LogFile
from huygens.analysis.logs.stamps import Stamp, StampReader

_SAMPLE_LINES = 200
_BATCH_ENTRIES, _BATCH_BYTES = 4000, 4 << 20
_JITTER_NS = 1_000_000  # by which lines in order may still go backward


class LogReader:
    def __init__(self, index: int, source: LogFile, clock: ClockMap) -> None:
        self._index, self.source, self._clock = index, source, clock
        self._stamps = StampReader(source.zone, DateReader(source.date_order, source.year, clock.days))
        self.notes = Notes()
        self.count = self._unvouched = self._last_ns = 0
        self._first_unvouched = 0, 0

    def batches(self, advance: Callable[[int], None]) -> Iterator[Batch]:
        path, notes = self.source.path, self.notes
        with reading(path) as (content, raw_file):
            lines = LineReader(content, lambda: advance(raw_file.tell() if raw_file.seekable() else 0))
            try:
                entries = assemble(self._parse(iter(lines)), notes)
                while batch := _take(entries, lines):
                    yield self._convert(batch)
            except Ambiguous as error:
                raise InputError(f"{path}{f', line {error.line}' * bool(error.line)}: {error}") from None
        if lines.is_damaged:
            if not self.count:
                raise InputError(f"{path}: its compressed data is damaged")
            notes.remarks.append(
                f"it is damaged or truncated after line {lines.count - 1}, and the rest is lost"
            )
        if notes.skipped and not self.count:
            raise InputError(
                f"{path}: no line has a time where a known format has it. It begins "
                f"{notes.first_skipped[:80]!r}. Say where it is, as in --pattern '\\S+ %t', "
                "or check --format and --time-field"
            )
        if not self.count:
            notes.remarks.append("it is empty")
        if self._unvouched:
            notes.remarks.append(
                f"the history has no bound for {self._unvouched:,} of {self.count:,} entries, from line "
                f"{self._first_unvouched[0]}. They are placed by the nearest offset, and marked ?"
            )

    def _parse(self, lines: Iterator[Line]) -> Iterator[ParsedLine]:
        source, kind = self.source, self.source.kind
        if source.pattern:
            self.notes.formats["--pattern"] = None
            return text.by_pattern(lines, source.pattern, self._stamps)
        first = list(itertools.islice(lines, _SAMPLE_LINES))
        lines, sample = itertools.chain(first, lines), [each for _, each in first]
        is_named_csv = bool({".csv", ".tsv"} & {each.lower() for each in source.path.suffixes})
        layout = tables.find_layout(sample, source.field) if kind in (None, "csv") else None
        parser = text.TextParser(self._stamps, source.field, kind, self.notes)
        if layout and (
            kind or is_named_csv or (layout.is_sure and not parser.begins_above(sample, layout.lines_above))
        ):
            return tables.parse(lines, layout, self._stamps, source.field, self.notes)
        if kind == "csv" and any(map(str.strip, sample)):
            raise Ambiguous("no row near the top has a time in a cell of its own. Try --format text")
        parser.survey(sample)
        return parser.parse(lines)

    def _convert(self, entries: Sequence[Entry]) -> Batch:
        numbers, stamps, texts = (list(map(operator.itemgetter(each), entries)) for each in range(3))
        columns = np.fromiter(itertools.chain.from_iterable(stamps), np.int64, 3 * len(stamps))
        system_ns, resolution_ns, again_ns = columns.reshape(-1, 3).T
        converted, is_repeated = self._clock.convert(system_ns)
        for index in np.flatnonzero(is_repeated | (again_ns > 0)).tolist():
            last_ns = int(converted[0, index - 1]) if index else self._last_ns
            converted[:, index], system_ns[index] = self._settle(numbers[index], stamps[index], last_ns)
        ns, bound_ns, timescale = converted
        table = np.array(
            [ns, np.full_like(ns, self._index), numbers, bound_ns, resolution_ns, timescale, system_ns]
        )
        unvouched = table[:, table[BOUND] == NO_BOUND]
        if unvouched.size and not self._unvouched:
            self._first_unvouched = int(unvouched[LINE, 0]), int(unvouched[SYSTEM, 0])
        self._unvouched += unvouched.shape[1]
        self.count, self._last_ns = self.count + len(texts), int(table[NS, -1])
        return Batch(table, texts)

    def _settle(self, number: int, stamp: Stamp, last_ns: int) -> tuple[Converted, int]:
        first_ns, resolution_ns, again_ns = stamp
        options = [
            (each, ns) for ns in sorted({first_ns, first_ns + again_ns}) for each in self._clock.options(ns)
        ]
        match "first" if len(options) == 1 else self.source.repeated:
            case "first":
                return options[0]
            case "last":
                return options[-1]
            case "in-order":
                min_ns = last_ns - resolution_ns - _JITTER_NS
                return next((each for each in options if each[0].ns >= min_ns), options[-1])
        cause = "summer time ended" if again_ns else f"the clock of {self.source.host} was stepped back"
        raise Ambiguous(
            f"its time occurred twice, since {cause}. Add --repeated in-order, first or last", number
        )

    def why_unvouched(self) -> str | None:
        """A wrong host or zone usually shows like this."""
        if self._unvouched < self.count or not self.count:
            return None
        return (
            f"{self.source.path}: the history of {self.source.host}, from {self._clock.dates[0]} to "
            f"{self._clock.dates[1]}, vouches for none of its times, which begin at "
            f"{rfc3339(self._first_unvouched[1])}. Check the host, --history and --timezone"
        )


def _take(entries: Iterator[Entry], lines: LineReader) -> list[Entry]:
    """A batch ends early when its entries are long."""
    taken, limit = [], lines.bytes_read + _BATCH_BYTES
    for entry in itertools.islice(entries, _BATCH_ENTRIES):
        taken.append(entry)
        if lines.bytes_read > limit:
            break
    return taken
