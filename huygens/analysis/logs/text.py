"""Finds each line's own stamp in a text or JSON log."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence

from huygens._units import MINUTE
from huygens.analysis.logs import records
from huygens.analysis.logs.entries import UNTIMED, Notes, ParsedLine
from huygens.analysis.logs.errors import Ambiguous
from huygens.analysis.logs.formats import FORMATS, LEVEL_AFTER, UNDATED
from huygens.analysis.logs.lines import Line
from huygens.analysis.logs.pattern import UserPattern
from huygens.analysis.logs.spellings import JSON, NEAR_NS, Candidate, Spelling, Spellings
from huygens.analysis.logs.stamps import TAIL, UNITS_NS, WITH_YEAR, Stamp, StampReader, stamp_pattern

_SEARCHED_CHARS, _LABEL_CHARS = 4000, 300
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_REST_OF_STAMP = re.compile(rf":([0-5]\d)[.,](\d{{1,9}})(?!\d)({TAIL})[ \t]*", re.ASCII).match
_HAS_CLOCK = re.compile(r"\d:\d\d:\d\d").search
_INNER_STAMP = re.compile(r"(?<!\d)" + stamp_pattern(WITH_YEAR), re.ASCII).search
_FIX_SENDER = re.compile(r"(?:[\x01|;]|\^A)49=([\w.-]+)")
_DOUBTFUL = "lines with a time in another format stay with the entry above, unless --pattern matches them"
_ZONE_AS_TEXT = "most lines have no zone, so what looks like one is taken as text"


def _key(match: re.Match[str]) -> tuple[str | int, str, bool]:
    minute, _, epoch, fraction, tail = match.groups()
    return minute or len(epoch), tail, not fraction


def uncoloured(line: str) -> str:
    return _COLOUR.sub("", line) if "\x1b" in line else line


class TextParser:
    def __init__(self, reader: StampReader, field: str | None, kind: str | None, notes: Notes) -> None:
        self._reader, self._notes = reader, notes
        self._formats = [(each, each.compiled()) for each in FORMATS if kind in (None, "text", each.name)]
        self._records = records.RecordReader(reader, field) if kind in (None, "json") else None
        self._spellings, self._last_ns = Spellings([]), 0
        self._known: set[tuple[str | int, str, bool]] = (
            set()
        )  # minutes in which the first format was accepted

    def _candidate(self, line: str) -> Candidate | None:
        for each, regex in self._formats:
            if match := regex.match(line, 0, _SEARCHED_CHARS):
                return Candidate(each, match)
        return None

    def begins_above(self, sample: Sequence[str], count: int) -> bool:
        """Whether the first lines hold an entry, so that a table below them is part of a message."""
        found = filter(None, (self._candidate(uncoloured(each)) for each in sample[:count]))
        return any(each.has_seconds for each in found) or any(map(records.parse, sample[: count + 1]))

    def survey(self, sample: Sequence[str]) -> None:
        """Learns from the first lines what a single line cannot show."""
        sample = [uncoloured(each) for each in sample if each.strip()]
        found = list(filter(None, map(self._candidate, sample)))
        objects = list(filter(None, map(records.parse, sample)))
        for regex, cause in UNDATED.items():
            undated = sum(bool(regex.match(each)) for each in sample)
            if undated > len(found) + len(objects) or (
                undated and regex.match(sample[0]) and len(found) < 2 * undated
            ):
                raise Ambiguous(cause)
        self._spellings = Spellings(found)
        if (
            len(
                {
                    name
                    for each in found
                    if each.format.name == "fix"
                    for name in _FIX_SENDER.findall(each.line)
                }
            )
            > 1
        ):
            self._notes.remarks.append(
                "it has messages of several senders. Each stamped them by its own clock"
            )
        first = records.parse(
            next((each for each in sample if self._candidate(each) or records.parse(each)), "")
        )
        if self._records and (
            not found or len(objects) > 4 * len(found) or (first and records.names_its_time(first))
        ):
            self._records.choose(objects)
            self._spellings.own |= {JSON} if objects or not self._formats else set()

    def parse(self, lines: Iterable[Line]) -> Iterator[ParsedLine]:
        number = 0
        quick = self._records.quick_reader() if self._records and JSON in self._spellings.own else None
        # Most lines begin as the one above does, up to the minute, and only the rest of their stamp is read.
        prefix, place, tail, start_ns, again_ns, is_first = "\n", 0, "", 0, 0, False
        try:
            for number, line in lines:
                if "\x1b" in line:
                    line = uncoloured(line)
                if line.startswith(prefix) and (rest := _REST_OF_STAMP(line, place)):
                    second, fraction, its_tail = rest.groups()
                    if its_tail == tail:
                        unit_ns = UNITS_NS[len(fraction)]
                        self._last_ns = ns = start_ns + int(second + fraction) * unit_ns
                        yield number, (ns, unit_ns, again_ns), line[rest.end() :] if is_first else line
                        continue
                if quick and self._last_ns and (stamp := quick(line)):
                    self._last_ns = stamp[0]
                    yield number, stamp, line
                    continue
                if not (match := self._as_before(line)):
                    yield self._line(number, line)
                    continue
                minute, second, epoch, fraction, its_tail = parts = match.groups()
                stamp = self._reader.from_parts(parts, self._formats[0][0].zone)
                self._last_ns, begins = stamp[0], line.startswith(minute or epoch)
                yield number, stamp, line[match.end() :].lstrip(" \t") if begins else line
                if second and fraction and second < "60":
                    place, tail, is_first = match.end(1), its_tail, begins
                    prefix, start_ns, again_ns = line[:place], stamp[0] - stamp[0] % MINUTE, stamp[2]
        except Ambiguous as error:
            raise Ambiguous(str(error), error.line or number) from None

    def _as_before(self, line: str) -> re.Match[str] | None:
        """A match of the first format, in a minute and a spelling that were already accepted."""
        match = self._formats[0][1].match(line, 0, _SEARCHED_CHARS) if self._known else None
        return match if match and _key(match) in self._known else None

    def _line(self, number: int, line: str) -> ParsedLine:
        text, self._reader.dates.latest_ns = line, self._last_ns
        if self._records and "{" in line and (record := records.parse(line)):
            stamp, text = self._record(number, record, line, self._records)
        elif found := self._candidate(line):
            stamp = self._stamp(number, found)
            text = line if found.start else line[found.end :].lstrip(" \t")
        else:
            stamp = self._inner_stamp(number, line) if self._last_ns and line.strip() else None
        if not stamp:
            return number, None, line
        self._last_ns = stamp[0]
        return number, stamp, text

    def _record(
        self, number: int, record: records.Record, line: str, reader: records.RecordReader
    ) -> tuple[Stamp | None, str]:
        is_own = JSON in self._spellings.own
        try:
            stamp, text = reader.read(record, line)
        except Ambiguous:
            if is_own:
                raise
            return None, line
        if not stamp:
            if is_own and self._last_ns:
                self._notes.count(UNTIMED, number)
        elif is_own or self._is_near(JSON, stamp, number):
            self._notes.formats[reader.name] = None
            return stamp, text
        return None, line

    def _stamp(self, number: int, found: Candidate) -> Stamp | None:
        if self._spellings.is_only_a_number(found):
            return None
        if is_zone_text := self._spellings.is_zone_text(found):
            found.drop_zone()
        is_own = self._spellings.is_own(found)
        try:
            stamp = self._reader.from_parts(found.parts, found.format.zone)
        except Ambiguous:
            if is_own:
                raise
            self._notes.count(_DOUBTFUL, number)
            return None
        if not is_own and not self._is_near(found.spelling, stamp, number):
            return None
        self._notes.formats[found.format.name] = None
        if is_zone_text:
            self._notes.count(_ZONE_AS_TEXT, number)
        elif is_own:
            self._remember(found)
        return stamp

    def _inner_stamp(self, number: int, line: str) -> Stamp | None:
        """After an unknown label, or a progress bar: it must be near the entry above, and have a level."""
        if self._spellings.own == {JSON}:
            self._notes.count(UNTIMED, number)
        elif _HAS_CLOCK(line, 0, _LABEL_CHARS) and (match := _INNER_STAMP(line, 0, _LABEL_CHARS)):
            with contextlib.suppress(Ambiguous):
                stamp = self._reader.from_parts(match.groups())
                has_level, is_near = LEVEL_AFTER.match(line, match.end()), stamp[0] - self._last_ns in NEAR_NS
                if (
                    has_level
                    and is_near
                    and '"' not in line[: match.start()]
                    and "'" not in line[: match.start()]
                ):
                    return stamp
                if has_level or is_near or re.fullmatch(r"[a-z][\w-]*: ", line[: match.start()]):
                    self._notes.count(_DOUBTFUL, number)
        return None

    def _is_near(self, spelling: Spelling, stamp: Stamp, number: int) -> bool:
        if is_near := stamp[0] - self._last_ns in NEAR_NS:
            self._spellings.count_near(spelling)
        elif self._last_ns:
            self._notes.count(_DOUBTFUL, number)
        return is_near

    def _remember(self, found: Candidate) -> None:
        if not self._known:
            self._formats.sort(key=lambda each: each[0] is not found.format)
        if found.format is self._formats[0][0]:
            if len(self._known) > 4096:
                self._known.clear()
            self._known.add(_key(found.match))


def by_pattern(lines: Iterable[Line], pattern: UserPattern, reader: StampReader) -> Iterator[ParsedLine]:
    for number, line in lines:
        try:
            stamp = pattern.read(line := uncoloured(line), reader)
        except Ambiguous as error:
            raise Ambiguous(str(error), number) from None
        if stamp:
            reader.dates.latest_ns = stamp[0]
        yield number, stamp, line
