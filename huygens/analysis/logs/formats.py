"""Cuts a log into entries: text, JSON Lines, the journal's JSON, or CSV."""

import csv
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from huygens.analysis.logs.stamps import CALENDAR, DATE, EPOCH, Ambiguous, Stamp, StampReader, from_epoch

FORMATS = "text", "json", "csv"
MOST_ENTRY_LETTERS = 4 << 20
_SAMPLE_LINES = 200
_SEARCHED_LETTERS = 160
_OPENING = re.compile(r"""[\["'<(]?(?:@?(?:time|timestamp|ts)="?)?""")
_TIME_NAMES = re.compile(
    r"[@_]?(t|ts|(event_?|log_?)?(date_?)?time(_?stamp)?|asctime|date|created(_at)?|epoch)(_?([mun]?s|utc))?"
)
_JOURNAL_TIMES = "_SOURCE_REALTIME_TIMESTAMP", "__REALTIME_TIMESTAMP"
_decode_exactly = json.JSONDecoder(parse_float=str, parse_int=str).decode  # a float would round the stamp


class Line(NamedTuple):
    """Without a stamp, it belongs to the entry before."""

    number: int
    stamp: Stamp | None
    text: str


class Cutter:
    def __init__(self, reader: StampReader, field: str | None) -> None:
        self._reader, self._field = reader, field
        self._chosen: str | None = None
        self.number = 0  # of the line being read
        self.is_text = False  # in which an entry of several lines is nothing to remark on
        self.titles: list[str] = []  # rows above a CSV file's header

    def cut(self, lines: Iterator[str], kind: str | None, is_named_csv: bool) -> Iterator[Line]:
        sample = list(itertools.islice(lines, _SAMPLE_LINES))
        numbered, filled = (
            self._numbered(itertools.chain(sample, lines)),
            [each for each in sample if each.strip()],
        )
        table = (
            self._find_table(sample, needs_header=kind != "csv" and not is_named_csv)
            if kind in (None, "csv")
            else None
        )
        objects = sum(_object(each) is not None for each in filled)
        if kind == "json" or (not kind and objects and objects >= sum(map(_opens_entry, filled))):
            return self._json(numbered)
        if table:
            return self._csv(numbered, *table)
        if kind == "csv" and filled:
            raise Ambiguous("no row near the top has a time in a cell of its own. Try --format text")
        self.is_text = True
        return self._text(numbered, sample)

    def _numbered(self, lines: Iterable[str]) -> Iterator[str]:
        for self.number, line in enumerate(lines, 1):
            yield line

    def _text(self, lines: Iterator[str], sample: list[str]) -> Iterator[Line]:
        """If entries begin with their time, then one further into a line is only part of a message."""
        inner = sum(
            bool(CALENDAR.search(each, 0, _SEARCHED_LETTERS)) for each in sample if not each[:1].isspace()
        )
        is_at_start = 4 * sum(map(_opens_entry, sample)) >= max(inner, 1)
        for line in lines:
            line, stamp = line.rstrip("\n"), None
            if is_at_start:
                start = _start(line)
                if match := CALENDAR.match(line, start) or EPOCH.match(line, start):
                    stamp = from_epoch(match) if match.re is EPOCH else self._reader.from_calendar(match)
                    line = line if start else line[match.end() :].lstrip(" \t")
            elif not line[:1].isspace() and (match := CALENDAR.search(line, 0, _SEARCHED_LETTERS + 40)):
                stamp = self._reader.from_calendar(match) if match.start() < _SEARCHED_LETTERS else None
            yield Line(self.number, stamp, line)

    def _choose(self, values: dict[str, Any]) -> str | None:
        """The field that holds the time."""
        if self._field:
            return self._field
        timed = [name for name, value in values.items() if isinstance(value, str) and _looks_timed(value)]
        named = [name for name in timed if _is_time_name(name)] or timed
        if len(named) > 1:
            raise Ambiguous(f"both {named[0]!r} and {named[1]!r} hold a time. Choose with --time-field")
        return named[0] if named else None

    def _json(self, lines: Iterator[str]) -> Iterator[Line]:
        for line in lines:
            line, stamp = line.rstrip("\n"), None
            if (fields := _object(line)) and "__REALTIME_TIMESTAMP" in fields:
                names = [self._field] if self._field else _JOURNAL_TIMES
                stamp = next(filter(None, (self._reader.read(str(fields.get(each))) for each in names)), None)
                line = _journal_text(fields) if stamp else line
            elif fields:
                name = self._chosen if self._chosen in fields else self._choose(fields)
                if name and (value := _dig(fields, name)) is not None:
                    self._chosen, stamp = name, self._cell(name, str(value))
            yield Line(self.number, stamp, line)

    def _cell(self, name: str, value: str) -> Stamp | None:
        if value.strip() and not (stamp := self._reader.read(value)):
            raise Ambiguous(
                f"{name!r} holds {value[:60]!r}, which is no date and time, nor an epoch "
                "time. Check --time-field"
            )
        return stamp if value.strip() else None

    def _find_table(self, sample: list[str], *, needs_header: bool) -> tuple[str, int, list[str]] | None:
        """The delimiter, how many lines come before the first row of data, and the columns' names."""
        tables: list[tuple[bool, int, int, str, int, list[str]]] = []
        for delimiter in ",;\t|":
            reader, above, before = (
                csv.reader(sample, delimiter=delimiter, skipinitialspace=True),
                list[str](),
                0,
            )
            try:
                rows = [(reader.line_num, row) for row in reader]
            except csv.Error:
                continue
            widths = Counter(len(row) for _, row in rows if any(map(_looks_timed, _paired(row))))
            width = widths.most_common(1)[0][0] if widths else 0
            for end, row in rows if width > 1 else ():
                names = [each.strip() for each in above]
                is_titled = 1 < len(names) >= len(row) - 1 and any(
                    _is_time_name(each) or each == self._field for each in names
                )
                if any(map(_looks_timed, _paired(row))) and (
                    is_titled or (len(row) == width and not needs_header)
                ):
                    names = names if is_titled or (all(names) and len(names) == width) else []
                    tables.append(
                        (is_titled, min(len(names) or width, width), -len(tables), delimiter, before, names)
                    )
                    if is_titled or not any(
                        any(map(_is_time_name, later)) for n, later in rows[:20] if n > end
                    ):
                        break
                above, before = row if any(each.strip() for each in row) else above, end
        return max(tables)[3:] if tables else None

    def _csv(self, lines: Iterator[str], delimiter: str, skipped: int, names: list[str]) -> Iterator[Line]:
        above = [
            each.rstrip("\n") for each in itertools.islice(lines, skipped) if each.strip(f"{delimiter} \n")
        ]
        self.titles = above[:-1] if names else above
        csv.field_size_limit(MOST_ENTRY_LETTERS)
        column, number = None, skipped + 1
        try:
            for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
                first, number = number, self.number + 1
                if not any(each.strip() for each in row):
                    continue
                labels = names + [str(each + 1) for each in range(len(names), len(row))]
                if column is None:
                    column = self._column(labels, row)
                stamp = None
                if column < len(row) and [each.strip() for each in row] != names:
                    labels = (
                        labels[: max(len(names), 1)]
                        if len(row) == len(names) + 1 and _is_split(row, column)
                        else labels
                    )
                    if names and len(row) > len(labels):
                        row[column : column + 2] = [",".join(row[column : column + 2])]
                    taken = 2 if _DAY.fullmatch(row[column].strip()) else 1
                    stamp = self._cell(
                        labels[column], " ".join(each.strip() for each in row[column : column + taken])
                    )
                    del row[column : column + taken], labels[column : column + taken]
                cells = [
                    f"{name}={cell.strip()}" if names else cell.strip()
                    for name, cell in zip(labels, row, strict=False)
                    if cell.strip()
                ]
                yield Line(first, stamp, " ".join(cells))
        except csv.Error as error:
            raise Ambiguous(f"this is not CSV: {error}. Try --format text") from None

    def _column(self, labels: list[str], row: list[str]) -> int:
        name = self._choose(dict(zip(labels, _paired(row), strict=False)))
        if name not in labels:
            raise Ambiguous(
                f"it has no column {name!r}, but {', '.join(map(repr, labels[:20]))}. Check --time-field"
            )
        return labels.index(name)


_DAY = re.compile(DATE)


def _start(line: str) -> int:
    opening = _OPENING.match(line)
    return opening.end() if opening else 0


def _opens_entry(line: str) -> bool:
    return bool(CALENDAR.match(line, _start(line)) or EPOCH.match(line, _start(line)))


def _is_time_name(name: str) -> bool:
    return bool(_TIME_NAMES.fullmatch(re.sub(r"\W*\(.*", "", name).strip().lower().replace(" ", "_")))


def _looks_timed(value: str) -> bool:
    try:
        return bool(_PLAIN.read(value))
    except Ambiguous:
        return True


_PLAIN = StampReader(None, None)


def _paired(row: Sequence[str]) -> list[str]:
    """A date in one cell takes the time of day from the next."""
    return [
        f"{cell.strip()} {after.strip()}" if _DAY.fullmatch(cell.strip()) else cell
        for cell, after in itertools.pairwise([*row, ""])
    ]


def _is_split(row: list[str], column: int) -> bool:
    """Whether a comma before the fraction has made two cells of a time."""
    return bool(re.match(r"\d", "".join(row[column + 1 : column + 2]))) and _looks_timed(
        ",".join(row[column : column + 2])
    )


def _object(line: str) -> dict[str, Any] | None:
    try:
        return _decode_exactly(text) if (text := line.strip("\x1e \t\n")).startswith("{") else None
    except (ValueError, RecursionError):
        return None


def _dig(fields: dict[str, Any], name: str) -> Any:
    """Dots lead into nested objects."""
    if name in fields:
        return fields[name]
    outer, _, inner = name.partition(".")
    return _dig(fields[outer], inner) if isinstance(fields.get(outer), dict) else None


def _journal_text(fields: dict[str, Any]) -> str:
    message = fields.get("MESSAGE")
    if isinstance(message, list):  # the bytes of what is not UTF-8, or several values
        is_bytes = all(
            isinstance(each, str) and re.fullmatch(r"1?\d?\d|2[0-4]\d|25[0-5]", each, re.ASCII)
            for each in message
        )
        message = (
            bytes(map(int, message)).decode(errors="backslashreplace")
            if is_bytes
            else "\n".join(map(str, message))
        )
    who, pid = fields.get("SYSLOG_IDENTIFIER") or fields.get("_COMM"), fields.get("_PID")
    prefix = f"{who}[{pid}]: " if who and pid else f"{who}: " if who else ""
    return prefix + ("(no message; export with journalctl --all)" if message is None else str(message))
