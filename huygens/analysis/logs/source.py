"""Reads one log as entries in mesh time, and counts what needs a warning."""

import codecs
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path
from typing import IO, NamedTuple

from huygens._json import rfc3339
from huygens.analysis.files import GZIP_ERRORS, InputError, reading
from huygens.analysis.logs.clock_map import ClockMap, Converted
from huygens.analysis.logs.formats import MAX_ENTRY_CHARS, LogLine, LogParser
from huygens.analysis.logs.stamps import Ambiguous, Stamp, StampReader

_PROGRESS_LINES = 20_000
_JITTER_NS = 1_000_000  # by which lines in order may still go backward


class LogEntry(NamedTuple):
    """Entries sort as they are to be printed."""

    ns: int
    source: int
    line: int
    bound_ns: int | None
    resolution_ns: int
    timescale: str | None
    system_ns: int
    text: str


@dataclass
class LogFile:
    host: str
    path: Path
    zone: tzinfo | None = None
    kind: str | None = None
    field: str | None = None
    date_order: str | None = None
    repeated: str | None = None


class LogReader:
    def __init__(self, index: int, source: LogFile, clock: ClockMap, advance: Callable[[int], None]) -> None:
        self._index, self._source, self._clock, self._advance = index, source, clock, advance
        self._parser = LogParser(StampReader(source.zone, source.date_order), source.field)
        self.count = self._unvouched = self._skipped = self._last_ns = 0
        self._first_skipped, self._first_unvouched = "", (0, 0)
        self._untimed = self._first_untimed = 0
        self._is_truncated = False

    def _lines(self, content: io.BufferedReader, raw_file: IO[bytes]) -> Iterator[str]:
        is_wide = content.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        file = io.TextIOWrapper(content, "utf-16" if is_wide else "utf-8-sig", "backslashreplace")
        count = 0
        try:
            while line := file.readline(MAX_ENTRY_CHARS + 1):
                if len(line) > MAX_ENTRY_CHARS:
                    raise InputError(
                        f"{self._source.path}, line {count + 1}: it is longer than 4 MB. Is this a log?"
                    )
                if (count := count + 1) % _PROGRESS_LINES == 0 and raw_file.seekable():
                    self._advance(raw_file.tell())
                yield line
        except GZIP_ERRORS:
            self._is_truncated = True

    def entries(self) -> Iterator[LogEntry]:
        source, head, rest, size = self._source, None, list[str](), 0
        is_named_csv = bool({".csv", ".tsv"} & {each.lower() for each in source.path.suffixes})
        with reading(source.path) as files:
            try:
                for line in self._parser.parse(self._lines(*files), source.kind, is_named_csv):
                    if line.stamp:
                        if head:
                            yield _whole(head, rest)
                        head, rest, size = self._entry(line, line.stamp), [], 0
                    elif head:
                        rest.append(line.text)
                        if not self._parser.is_text and line.text.strip():
                            self._untimed += 1
                            self._first_untimed = self._first_untimed or line.number
                        if (size := size + len(line.text) + 1) > MAX_ENTRY_CHARS:
                            raise Ambiguous(
                                f"no time has been found for 4 MB, since line {head.line}. Check --format"
                            )
                    elif line.text.strip():
                        self._skip(line.text)
            except Ambiguous as error:
                place = f", line {self._parser.number}" if self._parser.number else ""
                raise InputError(f"{source.path}{place}: {error}") from None
        if head:
            yield _whole(head, rest)
        for each in self._parser.titles:
            self._skip(each)
        self._check()

    def _skip(self, text: str) -> None:
        self._skipped, self._first_skipped = self._skipped + 1, self._first_skipped or text

    def _entry(self, line: LogLine, stamp: Stamp) -> LogEntry:
        options = [(each, ns) for ns in stamp.readings_ns for each in self._clock.convert(ns)]
        converted, system_ns = options[0] if len(options) == 1 else self._settle(options, stamp)
        self.count, self._last_ns = self.count + 1, converted.ns
        if converted.bound_ns is None:
            self._first_unvouched = self._first_unvouched if self._unvouched else (line.number, system_ns)
            self._unvouched += 1
        figures = converted.bound_ns, stamp.resolution_ns, converted.timescale, system_ns
        return LogEntry(converted.ns, self._index, line.number, *figures, line.text)

    def _settle(self, options: list[tuple[Converted, int]], stamp: Stamp) -> tuple[Converted, int]:
        match self._source.repeated:
            case "first":
                return options[0]
            case "last":
                return options[-1]
            case "in-order":
                min_ns = self._last_ns - stamp.resolution_ns - _JITTER_NS
                return next((each for each in options if each[0].ns >= min_ns), options[-1])
        stepped = f"the clock of {self._source.host} was stepped back"
        cause = "summer time ended" if len(stamp.readings_ns) > 1 else stepped
        raise Ambiguous(f"its time occurred twice, since {cause}. Add --repeated in-order, first or last")

    def _check(self) -> None:
        source = self._source
        if self._skipped and not self.count:
            raise InputError(
                f"{source.path}: no line has a time that can be read, such as 2026-03-01T12:00:00.123Z or "
                f"1772366400.123. It begins {self._first_skipped[:80]!r}. Check --format and --time-field"
            )
        if self.count and self._unvouched == self.count:
            raise InputError(
                f"{source.path}: the history of {source.host}, from {self._clock.dates[0]} to "
                f"{self._clock.dates[1]}, "
                f"vouches for none of its times, which begin at {rfc3339(self._first_unvouched[1])}. "
                "Check the host, --history and --timezone"
            )

    def warnings(self) -> Iterator[str]:
        if self._skipped:
            yield (
                f"left out {self._skipped:,} line{'s' * (self._skipped > 1)} above the first time: "
                f"{self._first_skipped[:80]!r}"
            )
        if self._unvouched:
            yield (
                f"the history has no bound for {self._unvouched:,} of {self.count:,} entries, from line "
                f"{self._first_unvouched[0]}. They are placed by the nearest offset, and marked ?"
            )
        if self._untimed:
            yield (
                f"records with no time that can be read stay with the entry above: {self._untimed:,}, "
                f"from line {self._first_untimed}"
            )
        if self._is_truncated:
            yield (
                f"its gzip data is damaged or truncated after line {self._parser.number}, "
                "and the rest is lost"
            )
        if not self.count:
            yield "it is empty"


def _whole(head: LogEntry, rest: list[str]) -> LogEntry:
    while rest and not rest[-1].strip():
        rest.pop()
    return head._replace(text="\n".join([head.text, *rest])) if rest else head
