"""Finds the table in a CSV file, under any titles, and reads its rows."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from huygens.analysis.logs import fields
from huygens.analysis.logs.stamps import DATE, Ambiguous, Stamp, StampReader

_DAY = re.compile(DATE)


class Layout(NamedTuple):
    delimiter: str
    lines_above: int  # the first row of data
    names: list[str]  # none, if there is no header
    is_sure: bool  # a header names a time
    width: int


def _paired(row: Sequence[str]) -> list[str]:
    """A date in one cell takes the time of day from the next."""
    return [
        f"{cell.strip()} {after.strip()}" if _DAY.fullmatch(cell.strip()) else cell
        for cell, after in itertools.pairwise([*row, ""])
    ]


def _layout(sample: list[str], delimiter: str, field: str | None) -> Layout | None:
    reader = csv.reader(sample, delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [each.strip() for each in row]) for row in reader]
    except csv.Error:
        return None
    rows = [(end, row) for end, row in rows if any(row)]
    timed = [index for index, (_, row) in enumerate(rows) if any(map(fields.looks_timed, _paired(row)))]
    if not timed or (width := Counter(len(rows[each][1]) for each in timed).most_common(1)[0][0]) < 2:
        return None
    for index in filter(None, timed):
        end, above = rows[index - 1]
        is_header = index - 1 not in timed and any(
            fields.is_time_name(each) or each == field for each in above
        )
        if is_header and len(above) >= max(len(rows[index][1]) - 1, 2):
            return Layout(delimiter, end, above, True, min(len(above), width))
    first = next(each for each in timed if len(rows[each][1]) == width)
    end, above = rows[first - 1] if first else (0, [])
    return Layout(delimiter, end, above if all(above) and len(above) == width else [], False, width)


def find_layout(sample: list[str], field: str | None) -> Layout | None:
    found = filter(None, (_layout(sample, each, field) for each in ";\t|,"))
    return max(found, key=lambda each: (each.is_sure, each.width), default=None)


class Rows:
    def __init__(self, names: list[str], first: list[str], reader: StampReader, field: str | None) -> None:
        self._names, self._reader = names, reader
        labels = self._labels(first)
        name = field or fields.choose(dict(zip(labels, _paired(first), strict=False)))
        if name not in labels:
            known = ", ".join(map(repr, labels[:20]))
            raise Ambiguous(f"it has no column {name!r}, but {known}. Check --time-field")
        self._column = labels.index(name)
        self._may_split = self._is_split(first)  # or a stray comma later on would make a number a fraction

    def _labels(self, row: list[str]) -> list[str]:
        return self._names + [str(each + 1) for each in range(len(self._names), len(row))]

    def _is_split(self, row: list[str]) -> bool:
        """Whether a comma before the fraction has made two cells of the time."""
        halves = row[self._column : self._column + 2]
        return 0 < len(self._names) < len(row) and fields.looks_timed(",".join(halves))

    def read(self, row: list[str]) -> tuple[Stamp | None, str]:
        """Its time, and its other cells as text."""
        row, column, stamp = [each.strip() for each in row], self._column, None
        if self._may_split and self._is_split(row):
            row[column : column + 2] = [",".join(row[column : column + 2])]
        labels = self._labels(row)
        if column < len(row) and row != self._names:
            taken = slice(column, column + 1 + bool(_DAY.fullmatch(row[column])))
            stamp = fields.read(self._reader, labels[column], " ".join(row[taken]))
            del row[taken], labels[taken]
        cells = [(label, cell) for label, cell in zip(labels, row, strict=False) if cell]
        return stamp, " ".join(f"{label}={cell}" if self._names else cell for label, cell in cells)
