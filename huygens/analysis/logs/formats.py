"""Splits a log into entries: text, JSON Lines, the journal's JSON, or CSV."""

import csv
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from huygens.analysis.logs import fields, tables
from huygens.analysis.logs.stamps import CALENDAR, EPOCH, Ambiguous, Stamp, StampReader, from_epoch

FORMATS = "text", "json", "csv"
MAX_ENTRY_CHARS = 4 << 20
_SAMPLE_LINES = 200
_SEARCHED_CHARS = 160
_OPENING = re.compile(r"""[\["'<(]?(?:@?(?:time|timestamp|ts)="?)?""")
_JOURNAL_TIMES = "_SOURCE_REALTIME_TIMESTAMP", "__REALTIME_TIMESTAMP"
_decode_exactly = json.JSONDecoder(parse_float=str, parse_int=str).decode  # a float would round the stamp


class LogLine(NamedTuple):
    """Without a stamp, it belongs to the entry before."""

    number: int
    stamp: Stamp | None
    text: str


class LogParser:
    def __init__(self, reader: StampReader, field: str | None) -> None:
        self._reader, self._field = reader, field
        self._chosen: str | None = None
        self.number = 0  # of the line being read
        self.is_text = False  # in which an entry of several lines needs no warning
        self.titles: list[str] = []  # rows above a CSV file's header

    def parse(self, lines: Iterator[str], kind: str | None, is_named_csv: bool) -> Iterator[LogLine]:
        sample = list(itertools.islice(lines, _SAMPLE_LINES))
        numbered = self._numbered(itertools.chain(sample, lines))
        filled = [each for each in sample if each.strip()]
        layout = tables.find_layout(sample, self._field) if kind in (None, "csv") else None
        objects = sum(_object(each) is not None for each in filled)
        if kind == "json" or (not kind and objects and objects >= sum(map(_opens_entry, filled))):
            return self._json(numbered)
        if layout and (layout.is_sure or kind or is_named_csv):
            return self._csv(numbered, layout)
        if kind == "csv" and filled:
            raise Ambiguous("no row near the top has a time in a cell of its own. Try --format text")
        self.is_text = True
        return self._text(numbered, sample)

    def _numbered(self, lines: Iterable[str]) -> Iterator[str]:
        for self.number, line in enumerate(lines, 1):
            yield line

    def _text(self, lines: Iterator[str], sample: list[str]) -> Iterator[LogLine]:
        """If entries begin with their time, then one further into a line is only part of a message."""
        inner = sum(
            bool(CALENDAR.search(each, 0, _SEARCHED_CHARS)) for each in sample if not each[:1].isspace()
        )
        is_at_start = 4 * sum(map(_opens_entry, sample)) >= max(inner, 1)
        for line in lines:
            line, stamp = line.rstrip("\n"), None
            if is_at_start:
                start = _start(line)
                if match := CALENDAR.match(line, start) or EPOCH.match(line, start):
                    stamp = from_epoch(match) if match.re is EPOCH else self._reader.from_calendar(match)
                    line = line if start else line[match.end() :].lstrip(" \t")
            elif not line[:1].isspace() and (match := CALENDAR.search(line, 0, _SEARCHED_CHARS + 40)):
                stamp = self._reader.from_calendar(match) if match.start() < _SEARCHED_CHARS else None
            yield LogLine(self.number, stamp, line)

    def _json(self, lines: Iterator[str]) -> Iterator[LogLine]:
        for line in lines:
            line, stamp = line.rstrip("\n"), None
            if (record := _object(line)) and "__REALTIME_TIMESTAMP" in record:
                names = [self._field] if self._field else _JOURNAL_TIMES
                stamp = next(filter(None, (self._reader.read(str(record.get(each))) for each in names)), None)
                line = _journal_text(record) if stamp else line
            elif record:
                name = self._field or (self._chosen if self._chosen in record else fields.choose(record))
                if name and (value := _dig(record, name)) is not None:
                    self._chosen, stamp = name, fields.read(self._reader, name, str(value))
            yield LogLine(self.number, stamp, line)

    def _csv(self, lines: Iterator[str], layout: tables.Layout) -> Iterator[LogLine]:
        above = [each.rstrip("\n") for each in itertools.islice(lines, layout.lines_above)]
        self.titles = [
            each for each in above[: -1 if layout.names else None] if each.strip(f"{layout.delimiter} ")
        ]
        csv.field_size_limit(MAX_ENTRY_CHARS)
        rows, number = None, layout.lines_above + 1
        try:
            for row in csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True):
                if any(each.strip() for each in row):
                    rows = rows or tables.Rows(layout.names, row, self._reader, self._field)
                    yield LogLine(number, *rows.read(row))
                number = self.number + 1
        except csv.Error as error:
            raise Ambiguous(f"this is not CSV: {error}. Try --format text") from None


def _start(line: str) -> int:
    open_incidents = _OPENING.match(line)
    return open_incidents.end() if open_incidents else 0


def _opens_entry(line: str) -> bool:
    return bool(CALENDAR.match(line, _start(line)) or EPOCH.match(line, _start(line)))


def _object(line: str) -> dict[str, Any] | None:
    try:
        return _decode_exactly(text) if (text := line.strip("\x1e \t\n")).startswith("{") else None
    except (ValueError, RecursionError):
        return None


def _dig(record: dict[str, Any], name: str) -> Any:
    """Dots lead into nested objects."""
    if name in record:
        return record[name]
    outer, _, inner = name.partition(".")
    return _dig(record[outer], inner) if isinstance(record.get(outer), dict) else None


def _journal_text(record: dict[str, Any]) -> str:
    message = record.get("MESSAGE")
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
    who, pid = record.get("SYSLOG_IDENTIFIER") or record.get("_COMM"), record.get("_PID")
    prefix = f"{who}[{pid}]: " if who and pid else f"{who}: " if who else ""
    return prefix + ("(no message; export with journalctl --all)" if message is None else str(message))
