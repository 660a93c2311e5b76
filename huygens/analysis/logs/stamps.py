"""Reads the ways in which logs write a time. What could mean two instants is refused, never guessed."""

import re
from collections.abc import Sequence
from datetime import date, datetime, tzinfo
from decimal import Decimal
from typing import Any, NamedTuple

from huygens._units import MINUTE, SECOND
from huygens.analysis.logs.dates import DATE, MONTH, WEEKDAY, DateReader
from huygens.analysis.logs.errors import Ambiguous
from huygens.analysis.logs.zones import ZONE, zone_of

# Its nanoseconds, its resolution, and how much later the end of summer time repeated it, or 0.
Stamp = tuple[int, int, int]


class Parts(NamedTuple):
    """The groups of a `stamp_pattern`."""

    minute: str | None  # with its date
    second: str | None
    epoch: str | None
    fraction: str | None
    tail: str  # AM or PM, the zone, and ctime's year


CLOCK = r"\d\d?:\d\d"
WITH_YEAR = rf"{DATE}(?:(?:[Tt_:-]|,? {{1,2}}| - ){CLOCK}|T\d{{4}}(?=\d\d\b|\d\dZ))"
MONTH_DAY = rf"{WEEKDAY}?{MONTH} {{1,2}}\d\d? {CLOCK}"
_HALF = r"[ \u202f\xa0]?[AaPp](?:[Mm]\b|\.[Mm]\.)"
_EPOCH = r"[1-4]\d{9}(?:\d{3}){0,3}"
UNITS_NS = [10 ** (9 - digits) for digits in range(10)]
_CACHED = 4096


TAIL = rf"(?:{_HALF}|)(?:{ZONE}|)"  # an empty branch is faster than a group that is optional


def stamp_pattern(minute: str, tail: str = TAIL, *, has_epoch: bool = False) -> str:
    second = r"(?::|(?<=T\d{4}))(\d\d)"
    epoch = f"({_EPOCH})" if has_epoch else "((?!))"
    fraction = r"(?:(?:[.,]|:(?=(?:\d{3}){1,3}\b))(\d{1,9})\d{0,3})?"
    return rf"(?:({minute})(?:{second})?|{epoch}(?![a-zA-Z_])){fraction}(?!\d)({tail})"


DATED = stamp_pattern(WITH_YEAR, has_epoch=True)
CTIME = stamp_pattern(MONTH_DAY, rf"{TAIL} 20\d\d(?=$|[] :,|]){ZONE}?")
SYSLOG = stamp_pattern(MONTH_DAY, "")
_WHOLE, _WHOLE_CTIME = re.compile(DATED, re.ASCII), re.compile(CTIME, re.ASCII)
_AFTER_MINUTE = re.compile(r":([0-5]\d)[.,](\d{1,9})(.*)", re.ASCII | re.DOTALL).match
_YEAR_AFTER = re.compile(r" (20\d\d)\b")
_MINUTE = re.compile(r"(.*?)(?:[Tt_:-]|,? {1,2}| - )(\d\d?):?(\d\d)")
_SCIENTIFIC = re.compile(r"\d(?:[.,]\d{1,20})?[Ee]\+?(?:0?9|12|15|18)", re.ASCII)


def from_epoch(whole: str, fraction: str | None) -> Stamp:
    """The number of digits gives the unit, for any date from 2001 on."""
    digits = (whole + (fraction or ""))[:19]
    unit_ns = 10 ** (19 - len(digits))
    return int(digits) * unit_ns, unit_ns, 0


class StampReader:
    def __init__(self, zone: tzinfo | None, dates: DateReader) -> None:
        self._zone, self.dates = zone, dates
        self._minutes: dict[tuple[str, str], tuple[int, int]] = {}
        self._last = "\n", "", "", 0, 0  # a whole value's minute, which the next one is likely to share

    def read(self, text: str, zone: str = "") -> Stamp | None:
        """A whole value, such as a cell's. `zone` applies if it names none."""
        prefix, last_zone, tail, start_ns, again_ns = self._last
        if text.startswith(prefix) and zone == last_zone and (rest := _AFTER_MINUTE(text, len(prefix))):
            second, fraction, its_tail = rest.groups()
            if its_tail == tail:
                unit_ns = UNITS_NS[len(fraction)]
                return start_ns + int(second + fraction) * unit_ns, unit_ns, again_ns
        if match := _WHOLE.fullmatch(text := text.strip().replace("\xa0", " ")) or _WHOLE_CTIME.fullmatch(
            text
        ):
            stamp = self.from_parts(match.groups(), zone)
            if match[2] and match[2] < "60":
                self._last = match[1], zone, match[5], stamp[0] - stamp[0] % MINUTE, stamp[2]
            return stamp
        if _SCIENTIFIC.fullmatch(text) and (found := self.read(f"{Decimal(text.replace(',', '.')):f}")):
            return found[0], 10 ** max(18 - len(re.split("[Ee]", text)[0][2:]), 0), 0
        return None

    def from_parts(self, parts: Sequence[Any], zone: str = "") -> Stamp:
        minute, second, epoch, fraction, tail = parts
        if minute is None:
            return from_epoch(epoch or "", fraction)
        if not (start := self._minutes.get(key := (minute, f"{tail}\n{zone}"))):
            if len(self._minutes) > _CACHED:
                self._minutes.clear()
            start = self._minutes[key] = self._start(Parts(*parts), zone)
        if second is None:
            return start[0], MINUTE, start[1]
        if second > "60":
            raise Ambiguous(f"{_text(Parts(*parts))!r} is not a valid time: a minute has at most 61 seconds")
        unit_ns = UNITS_NS[len(fraction)] if fraction else SECOND
        return start[0] + int(second + (fraction or "")) * unit_ns, unit_ns, start[1]

    def _start(self, parts: Parts, zone: str) -> tuple[int, int]:
        minute, tail = _MINUTE.fullmatch(parts.minute or ""), parts.tail
        assert minute
        day, hour = minute[1], int(minute[2])
        if year := _YEAR_AFTER.search(tail):
            day, tail = f"{day} {year[1]}", tail.replace(year[0], "")
        if half := re.match(_HALF, tail):
            hour, tail = hour % 12 + 12 * ("p" in half[0].lower()) if hour <= 12 else hour, tail[half.end() :]
        try:
            return self.minute_ns(self.dates.read(day), hour, int(minute[3]), tail or zone)
        except ValueError as error:
            raise Ambiguous(f"{_text(parts)!r} is not a valid time: {error}") from None
        except Ambiguous as error:
            raise Ambiguous(f"{_text(parts)!r} {error}") from None

    def minute_ns(self, day: date, hour: int, minute: int, zone_text: str) -> tuple[int, int]:
        """When it began, and how much later it began again."""
        if not 1970 <= day.year < 2100:
            raise ValueError("its year is not from 1970 to 2099")
        local = datetime(day.year, day.month, day.day, hour, minute)
        zone = zone_of(zone_text, local, self._zone)
        early, late = (round(local.replace(tzinfo=zone, fold=fold).timestamp()) * SECOND for fold in (0, 1))
        if early > late:
            raise Ambiguous(f"never occurred in {zone}, whose clocks went forward then. Check --timezone")
        return early, late - early


def _text(parts: Parts) -> str:
    minute, second, _, fraction, tail = parts
    return f"{minute}{f':{second}' * bool(second)}{f'.{fraction}' * bool(fraction)}{tail}"
