"""Finds the table in a CSV file, under any titles, and reads its rows."""

import csv
import itertools
import operator
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from huygens.analysis.logs import fields
from huygens.analysis.logs.dates import DATE
from huygens.analysis.logs.entries import UNTIMED, Notes, ParsedLine
from huygens.analysis.logs.errors import Ambiguous
from huygens.analysis.logs.lines import MAX_ENTRY_CHARS, Line
from huygens.analysis.logs.stamps import CLOCK, Stamp, StampReader

_DAY, _TIME_OF_DAY = re.compile(DATE), re.compile(CLOCK)


class Layout(NamedTuple):
    delimiter: str
    lines_above: int  # the first row of data
    names: list[str]  # none, if there is no header
    is_sure: bool  # a header names a time
    width: int
    rows: list[list[str]]  # the first ones


def _partner(row: Sequence[str], column: int) -> int | None:
    """The cell with the time of day, if this one holds only a date: the next, or the row's only one."""
    if not _DAY.fullmatch(row[column]):
        return None
    times = [index for index, cell in enumerate(row) if _TIME_OF_DAY.match(cell)]
    return column + 1 if column + 1 in times else times[0] if len(times) == 1 else None


def _paired(row: Sequence[str]) -> list[str]:
    cells = list(row)
    for column in range(len(row)):
        if (other := _partner(row, column)) is not None:
            cells[column], cells[other] = f"{row[column]} {row[other]}", ""
    return cells


def _layout(sample: list[str], delimiter: str, field: str | None) -> Layout | None:
    reader = csv.reader((f"{each}\n" for each in sample), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [each.strip() for each in row]) for row in reader]
    except csv.Error:
        return None
    rows = [(end, row) for end, row in rows if any(row)]
    timed = [index for index, (_, row) in enumerate(rows) if any(map(fields.looks_timed, _paired(row)))]
    if not timed or (width := Counter(len(rows[each][1]) for each in timed).most_common(1)[0][0]) < 2:
        return None
    for index in filter(None, timed):
        # Rows with a bad time may come between.
        untimed = itertools.takewhile(lambda each: each not in timed, range(index - 1, -1, -1))
        headers = [
            rows[each]
            for each in untimed
            if any(_is_heading(cell) or cell == field for cell in rows[each][1])
        ]
        end, above = headers[0] if headers else (0, [])
        if len(above) >= max(len(rows[index][1]) - 1, 2):
            return Layout(
                delimiter,
                end,
                above,
                True,
                min(len(above), width),
                [rows[each][1] for each in timed if each >= index],
            )
    first = next(each for each in timed if len(rows[each][1]) == width)
    end, above = rows[first - 1] if first else (0, [])
    names = above if all(above) and len(above) == width else []
    return Layout(delimiter, end, names, False, width, [rows[each][1] for each in timed if each >= first])


def _is_heading(cell: str) -> bool:
    return fields.is_time_name(cell) and not re.search(CLOCK, cell)


def find_layout(sample: list[str], field: str | None) -> Layout | None:
    found = filter(None, (_layout(sample, each, field) for each in ";\t|,"))
    return max(found, key=lambda each: (each.is_sure, each.width), default=None)


class _Rows:
    def __init__(self, layout: Layout, reader: StampReader, field: str | None) -> None:
        self._names, self._reader, first = layout.names, reader, layout.rows[0]
        labels, self._prefixes = self._labels(first), [f"{each}=" for each in layout.names]
        alike = [
            dict(zip(labels, _paired(each), strict=False)) for each in layout.rows if len(each) == len(first)
        ]
        self.name = field or fields.choose(alike, is_table=True)
        matching = [index for index, each in enumerate(labels) if each.lower() == str(self.name).lower()]
        if len(matching) != 1:
            problem = "several columns" if matching else "no column"
            known = ", ".join(map(repr, labels[:20]))
            raise Ambiguous(f"it has {problem} {self.name!r} among {known}. Check --time-field")
        self._column = matching[0]
        if dates := [each for each in range(len(first)) if _partner(first, each) == self._column]:
            self._column = dates[0]
        self._partner = _partner(first, self._column) if self._column < len(first) else None
        self._last = self._column if self._partner is None else self._partner  # which has the fraction
        self._zone = fields.zone_in_name(labels[self._last])
        self._zone_column = labels.index(name) if (name := fields.zone_field(alike[0])) else None
        self._may_split = self._is_split(first)  # or a stray comma later on would make a number a fraction

    def _labels(self, row: list[str]) -> list[str]:
        return self._names + [str(each + 1) for each in range(len(self._names), len(row))]

    def _is_split(self, row: list[str]) -> bool:
        """Whether a comma before the fraction has made two cells of the time."""
        halves = ",".join(row[self._last : self._last + 2])
        whole = halves if self._partner is None else f"{row[self._column]} {halves}"
        return 0 < len(self._names) < len(row) and fields.looks_timed(whole)

    def read(self, row: list[str]) -> tuple[Stamp | None, str]:
        """Its time, and its other cells as text."""
        column, last, at, stamp = self._column, self._last, self._zone_column, None
        if column < len(row) > last:
            if self._may_split and self._is_split(row):
                row[last : last + 2] = [",".join(row[last : last + 2])]
            value = row[column] if last == column else f"{row[column]} {row[last]}"
            zone = row[at] if at is not None and at < len(row) else self._zone
            stamp = self._reader.read(value, zone) or fields.read(self._reader, str(self.name), value, zone)
            row[column] = row[last] = ""
        prefixes = self._prefixes
        while len(prefixes) < len(row):
            prefixes.append(f"{len(prefixes) + 1}=" * bool(self._names))
        return stamp, " ".join(itertools.compress(map(operator.add, prefixes, row), row))


def _quoted(line: str, lines: Iterator[Line], delimiter: str) -> list[str]:
    def texts() -> Iterator[str]:
        yield from (f"{each}\n" for _, each in itertools.chain([(0, line)], lines))
        raise Ambiguous("a quote here is never closed")

    return next(csv.reader(texts(), delimiter=delimiter, skipinitialspace=True))


def parse(
    lines: Iterator[Line], layout: Layout, reader: StampReader, field: str | None, notes: Notes
) -> Iterator[ParsedLine]:
    above = [each for _, each in itertools.islice(lines, layout.lines_above)]
    for each in above[: -1 if layout.names else None]:
        if each.strip(f"{layout.delimiter} "):
            notes.skip(each)
    csv.field_size_limit(MAX_ENTRY_CHARS)
    number, delimiter = layout.lines_above + 1, layout.delimiter
    try:
        rows = _Rows(layout, reader, field)
        notes.formats[f"csv, column {rows.name!r}"] = None
        for number, line in lines:
            # Only a quoted cell needs the csv module, which is slower, and may take further lines.
            row = _quoted(line, lines, delimiter) if '"' in line else line.split(delimiter)
            row = list(map(str.strip, row))
            if any(row) and row != layout.names:
                stamp, text = rows.read(row)
                if not stamp:
                    notes.count(UNTIMED, number)
                yield number, stamp, text
    except csv.Error as error:
        raise Ambiguous(f"this is not CSV: {error}. Try --format text", number) from None
    except Ambiguous as error:
        raise Ambiguous(str(error), error.line or number) from None
