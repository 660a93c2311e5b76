"""Finds each line's own stamp in a text or JSON log.

A file's first stamp gives its format. A line in another format or spelling may come from a second logger, or
be part of a message. It is an entry if only a logger would write it, or if its time is near the entry above.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from huygens._units import MINUTE, SECOND
from huygens.analysis.logs import records
from huygens.analysis.logs.entries import UNTIMED, Notes, ParsedLine
from huygens.analysis.logs.errors import Ambiguous
from huygens.analysis.logs.formats import FORMATS, LEVEL_AFTER, LEVEL_BEFORE, UNDATED, Format
from huygens.analysis.logs.lines import Line
from huygens.analysis.logs.pattern import UserPattern
from huygens.analysis.logs.stamps import TAIL, UNITS_NS, Stamp, StampReader
from huygens.analysis.logs.zones import COMMON_WORD

_NEAR_NS = range(-2 * SECOND, MINUTE)  # from the entry above
_NEAR_TO_ADOPT = 3  # such lines show that a second logger writes this spelling
_SEARCHED_CHARS = 4000
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_AFTER_MINUTE = re.compile(rf":([0-5]\d)[.,](\d{{1,9}})(?!\d)({TAIL})[ \t]*", re.ASCII).match
_SPACED_ZONE = re.compile(r"(?! [AaPp][Mm]| 20\d\d) [-+\w]")
_DOUBTFUL = "lines with a time in another format stay with the entry above, unless --pattern matches them"
_ZONE_AS_TEXT = "most lines have no zone, so what looks like one is taken as text"


class Spelling(NamedTuple):
    format: str
    layout: str = ""
    has_zone: bool = False
    has_fraction: bool = True


_JSON = Spelling("json")


def _spelling(name: str, match: re.Match[str]) -> Spelling:
    minute, second, epoch, fraction, tail = match.groups()
    if epoch:
        return Spelling(name, f"epoch {len(epoch)}", True, bool(fraction))
    layout = re.sub(r"[^\W\d_]{2,}", "a", re.sub(r"\d+", "0", re.sub(" +", " ", minute))).upper()
    return Spelling(name, layout + ":0" * bool(second), bool(tail), bool(fraction))


def _key(match: re.Match[str]) -> tuple[str | int, str, bool]:
    return match[1] or len(match[3]), match[5], not match[4]


def uncoloured(line: str) -> str:
    return _COLOUR.sub("", line) if "\x1b" in line else line


class TextParser:
    def __init__(self, reader: StampReader, field: str | None, kind: str | None, notes: Notes) -> None:
        self._reader, self._notes = reader, notes
        self._formats = [(each, each.compiled()) for each in FORMATS if kind in (None, "text", each.name)]
        self._records = records.RecordReader(reader, field) if kind in (None, "json") else None
        self._own: set[Spelling] = set()
        self._near = Counter[Spelling]()
        self._zoned, self._unzoned = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
        self._has_seconds = False
        self._last_ns: int | None = None
        # For the first format: minutes and zones that were seen in its own spelling.
        self._known: set[tuple[str | int, str, bool]] = set()

    def _matches(self, line: str) -> tuple[Format, re.Match[str]] | None:
        for each, regex in self._formats:
            if match := regex.match(line, 0, _SEARCHED_CHARS):
                return each, match
        return None

    def begins_above(self, sample: Sequence[str], count: int) -> bool:
        """Whether the first lines hold an entry, so that a table below them is part of a message."""
        found = [self._matches(uncoloured(each)) for each in sample[:count]]
        is_stamped = any(each and (each[1][2] or each[1][3]) for each in found)
        return is_stamped or any(map(records.parse, sample[: count + 1]))

    def survey(self, sample: Sequence[str]) -> None:
        """Learns from the first lines what a single line cannot show."""
        sample = list(map(uncoloured, sample))
        found = list(filter(None, map(self._matches, sample)))
        objects = list(filter(None, map(records.parse, sample)))
        for regex, cause in UNDATED.items():
            undated = [bool(regex.match(each)) for each in sample if each.strip()]
            if sum(undated) > len(found) + len(objects) or (
                undated[:1] == [True] and len(found) < 2 * sum(undated)
            ):
                raise Ambiguous(cause)
        for each, match in found:
            (self._zoned if match[5] else self._unzoned)[_spelling(each.name, match)[:2]] += 1
            self._has_seconds |= bool(match[2] or match[3])
        senders = {
            re.findall(r"(?:[\x01|;]|\^A)49=([\w.-]+)|$", match.string)[0]
            for each, match in found
            if each.name == "fix"
        }
        if len(senders) > 1:
            self._notes.remarks.append(
                "it has messages of several senders. Each stamped them by its own clock"
            )
        first = next((each for each in sample if self._matches(each) or records.parse(each)), "")
        if self._records and (records.parse(first) or not self._formats or len(objects) > 4 * len(found)):
            self._records.choose(objects)
            self._own.add(_JSON)

    def parse(self, lines: Iterable[Line]) -> Iterator[ParsedLine]:
        number = 0
        quick = self._records.quick_reader() if self._records and _JSON in self._own else None
        # Most lines begin as the one above does, up to the minute, and only the rest of their stamp is read.
        prefix, place, tail, start_ns, again_ns, is_first = "\n", 0, "", 0, 0, False
        try:
            for number, line in lines:
                if "\x1b" in line:
                    line = uncoloured(line)
                if line.startswith(prefix) and (rest := _AFTER_MINUTE(line, place)):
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
                stamp = self._reader.from_parts(match.groups(), self._formats[0][0].zone)
                self._last_ns, begins = stamp[0], line.startswith(match[1] or match[3])
                yield number, stamp, line[match.end() :].lstrip(" \t") if begins else line
                if match[2] and match[4] and match[2] < "60":
                    place, tail, is_first = match.end(1), match[5], begins
                    prefix, start_ns, again_ns = line[:place], stamp[0] - stamp[0] % MINUTE, stamp[2]
        except Ambiguous as error:
            raise Ambiguous(str(error), error.line or number) from None

    def _as_before(self, line: str) -> re.Match[str] | None:
        """A match of the first format, in a minute and a spelling that were already accepted."""
        match = self._formats[0][1].match(line, 0, _SEARCHED_CHARS) if self._known else None
        return match if match and _key(match) in self._known else None

    def _line(self, number: int, line: str) -> ParsedLine:
        stamp, text = None, line
        if self._records and "{" in line and (record := records.parse(line)):
            stamp, text = self._record(number, record, line, self._records)
        elif found := self._matches(line):
            stamp, text = self._stamped(number, *found)
        elif self._own == {_JSON} and self._last_ns and line.strip():
            self._notes.count(UNTIMED, number)
        if not stamp:
            return number, None, line
        self._last_ns = stamp[0]
        return number, stamp, text

    def _record(
        self, number: int, record: records.Record, line: str, reader: records.RecordReader
    ) -> tuple[Stamp | None, str]:
        is_own = _JSON in self._own
        try:
            stamp, text = reader.read(record, line)
        except Ambiguous:
            if is_own:
                raise
            return None, line
        if not stamp:
            if is_own and self._last_ns:
                self._notes.count(UNTIMED, number)
        elif is_own or self._is_near(_JSON, stamp, number):
            self._notes.formats[reader.name] = None
            return stamp, text
        return None, line

    def _stamped(self, number: int, found: Format, match: re.Match[str]) -> tuple[Stamp | None, str]:
        line, parts, end = match.string, match.groups(), match.end()
        spelling = _spelling(found.name, match)
        if is_text := self._is_text(spelling, parts[4]):
            parts, end, spelling = (*parts[:4], ""), match.start(5), spelling._replace(has_zone=False)
        start = match.start(1 if parts[0] else 3)
        is_logged = found.is_distinct or LEVEL_BEFORE.search(line, 0, start) or LEVEL_AFTER.match(line, end)
        is_title = self._has_seconds and not (parts[1] or parts[2])
        if not is_title and (
            is_logged or not self._own or spelling._replace(has_fraction=False) in self._own
        ):
            self._own.add(spelling)
            if spelling.has_zone and "T" in spelling.layout and not is_logged:
                self._own.add(spelling._replace(has_fraction=False))  # Go and Java leave out one that is 0
        is_own = spelling in self._own
        is_number = parts[2] and found.name == "time-first"
        if is_number and not any(each.layout.startswith("epoch") for each in self._own):
            return None, line
        if self._last_ns:
            self._reader.dates.latest_ns = self._last_ns
        try:
            stamp = self._reader.from_parts(parts, found.zone)
        except Ambiguous:
            if is_own:
                raise
            self._notes.count(_DOUBTFUL, number)
            return None, line
        if not is_own and not self._is_near(spelling, stamp, number):
            return None, line
        self._notes.formats[found.name] = None
        if is_text:
            self._notes.count(_ZONE_AS_TEXT, number)
        elif is_own:
            self._remember(found, match)
        return stamp, line if start else line[end:].lstrip(" \t")

    def _is_text(self, spelling: Spelling, tail: str) -> bool:
        """Whether what looks like a zone begins the message, as in `WEST gateway is down`."""
        lead = self._zoned[spelling[:2]] - self._unzoned[spelling[:2]]
        is_rare = lead < 0 or (lead == 0 and spelling[:2] in self._zoned and COMMON_WORD.fullmatch(tail))
        return bool(is_rare and _SPACED_ZONE.match(tail) and not re.search(r"20\d\d", tail))

    def _is_near(self, spelling: Spelling, stamp: Stamp, number: int) -> bool:
        if not self._last_ns:
            return False
        if stamp[0] - self._last_ns not in _NEAR_NS:
            self._notes.count(_DOUBTFUL, number)
            return False
        self._near[spelling] += 1
        if self._near[spelling] >= _NEAR_TO_ADOPT:
            self._own.add(spelling)
        return True

    def _remember(self, found: Format, match: re.Match[str]) -> None:
        if not self._known:
            self._formats.sort(key=lambda each: each[0] is not found)
        if found is self._formats[0][0]:
            if len(self._known) > 4096:
                self._known.clear()
            self._known.add(_key(match))


def by_pattern(lines: Iterable[Line], pattern: UserPattern, reader: StampReader) -> Iterator[ParsedLine]:
    for number, line in lines:
        try:
            stamp = pattern.read(line := uncoloured(line), reader)
        except Ambiguous as error:
            raise Ambiguous(str(error), number) from None
        if stamp:
            reader.dates.latest_ns = stamp[0]
        yield number, stamp, line
