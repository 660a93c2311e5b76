"""Reads the ways in which logs write a time. What could mean two instants is refused, never guessed."""

import functools
import re
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from huygens._units import MINUTE, SECOND

DATE = r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)|(\d\d?)([-/.])(\d\d?)[-/.](\d{4}|\d\d)"
CALENDAR = re.compile(
    rf"(?<![\d.])(?:{DATE})(?:[Tt_]|,?\s{{1,2}})(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{{1,12}}))?)?(?!\d)"
    r"(?:\s?([AaPp])[Mm]\b)?"
    r"(?:([Zz]|\s(?:Z|UTC|GMT)\b)?(?:([-+]\d\d(?::?\d\d)?|\s[-+]\d\d:?\d\d)(?![\d.:]))?)",
    re.ASCII,
)
EPOCH = re.compile(r"([1-4]\d{9}(?:\d{3}){0,3})(?:[.,](\d{1,12}))?(?![\w])", re.ASCII)
_SCIENTIFIC = re.compile(r"\d(?:[.,]\d{1,20})?[Ee]\+?(?:0?9|12|15|18)", re.ASCII)


class Ambiguous(Exception):
    """Why a time cannot be read, and how to fix that. The caller adds the place."""


class Stamp(NamedTuple):
    readings_ns: tuple[int, ...]  # two, in the hour that the end of summer time repeats
    resolution_ns: int


def parse_zone(text: str) -> tzinfo:
    if text.upper() in ("UTC", "Z", "GMT"):
        return UTC
    if match := re.fullmatch(r"([-+])([01]\d|2[0-3]):?([0-5]\d)?", text):
        return timezone(int(f"{match[1]}1") * timedelta(hours=int(match[2]), minutes=int(match[3] or 0)))
    try:
        return ZoneInfo(text)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(
            f"{text!r} is not a time zone: give one such as UTC, Europe/Berlin or +01:00"
        ) from None


def _fraction(digits: str | None, unit_ns: int) -> tuple[int, int]:
    """Its value and its resolution."""
    if not digits:
        return 0, unit_ns
    scale = 10 ** len(digits)
    return int(digits) * unit_ns // scale, max(unit_ns // scale, 1)


def from_epoch(match: re.Match[str]) -> Stamp:
    """The number of digits gives the unit, for any date from 2001 on."""
    unit_ns = 10 ** (19 - len(match[1]))
    part_ns, resolution_ns = _fraction(match[2], unit_ns)
    return Stamp((int(match[1]) * unit_ns + part_ns,), resolution_ns)


class StampReader:
    def __init__(self, zone: tzinfo | None, date_order: str | None) -> None:
        self._zone, self._date_order = zone, date_order
        self._minute = functools.lru_cache(256)(self._minute_ns)

    def read(self, text: str) -> Stamp | None:
        """A whole value, such as a cell's."""
        text = text.strip()
        if match := EPOCH.fullmatch(text):
            return from_epoch(match)
        if (match := CALENDAR.match(text)) and re.fullmatch(
            r"(\s?[A-Z]{2,5}|\[[\w/+-]+\])?", text[match.end() :]
        ):
            return self.from_calendar(match)
        if _SCIENTIFIC.fullmatch(text) and (match := EPOCH.fullmatch(f"{Decimal(text.replace(',', '.')):f}")):
            digits = len(re.split("[Ee]", text)[0][2:])
            return from_epoch(match)._replace(resolution_ns=10 ** max(18 - digits, 0))
        return None

    def from_calendar(self, match: re.Match[str]) -> Stamp:
        groups = match.groups()
        second, digits = groups[9:11]
        part_ns, resolution_ns = _fraction(digits, SECOND) if second else (0, MINUTE)
        try:
            if int(second or 0) > 60:
                raise ValueError("a minute has at most 61 seconds")
            starts_ns = self._minute(groups[:9] + groups[11:])
        except ValueError as error:
            raise Ambiguous(f"{match[0]!r} is not a valid time: {error}") from None
        except Ambiguous as error:
            raise Ambiguous(f"{match[0]!r} {error}") from None
        part_ns += int(second or 0) * SECOND
        return Stamp(tuple(each + part_ns for each in starts_ns), resolution_ns)

    def _date(self, groups: tuple[str, ...]) -> date:
        if groups[0]:
            return date(*map(int, groups[:3]))
        first, second, year = int(groups[3]), int(groups[5]), int(groups[6])
        order = self._date_order or ("dmy" if groups[4] == "." or first > 12 or first == second else None)
        if not order and second <= 12:
            raise Ambiguous("may give the day or the month first. Add --date-order dmy, or mdy")
        day, month = (first, second) if order == "dmy" else (second, first)
        return date(year + 2000 * (year < 100), month, day)

    def _minute_ns(self, groups: tuple[str, ...]) -> tuple[int, ...]:
        day, (hour, minute), (half, utc, offset) = self._date(groups), map(int, groups[7:9]), groups[9:]
        hour = hour % 12 + 12 * (half in "Pp") if half and hour <= 12 else hour
        zone = parse_zone(offset.strip()) if offset else UTC if utc else self._zone
        if not zone:
            raise Ambiguous(
                "has no time zone. Add --timezone, such as --timezone UTC or --timezone HOST=Europe/Berlin"
            )
        local = datetime(day.year, day.month, day.day, hour, minute, tzinfo=zone)
        if not 1970 <= day.year < 2100:
            raise ValueError("its year is not from 1970 to 2099")
        early, late = (round(local.replace(fold=fold).timestamp()) * SECOND for fold in (0, 1))
        if early > late:
            raise Ambiguous(f"never occurred in {zone}, whose clocks went forward then. Check --timezone")
        return (early,) if early == late else (early, late)
