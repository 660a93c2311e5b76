"""Reads a date, and finds the year of one that has none."""

import contextlib
import re
from collections.abc import Collection
from datetime import date, timedelta

from huygens._units import DAY
from huygens.analysis.logs.errors import Ambiguous

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
MONTH = rf"(?i:(?:{'|'.join(_MONTHS)})[a-z]{{0,6}})"
WEEKDAY = r"(?i:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )"
DATE = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)|(?:19|20)\d\d[01]\d[0-3]\d"
    rf"|{WEEKDAY}?(?:\d{{4}}-\d\d-\d\d|\d{{4}}[-/ ]{MONTH}[-/ ]\d\d?|\d\d?[-/ ]{MONTH}(?:[-/ ]\d{{4}}|-\d\d)"
    rf"|{MONTH} {{1,2}}\d\d?,? \d{{4}}))"
)
ORDERS = "dmy", "mdy", "ymd"
_DAY = timedelta(days=1)
_BACKWARD = 60 * _DAY  # a line without a year may be this much older than the one above


def month_of(text: str) -> int:
    return int(text) if text.isdigit() else _MONTHS.index(text[:3].lower()) + 1


def _valid(year: int, month: int, day: int) -> list[date]:
    with contextlib.suppress(ValueError):
        return [date(year, month, day)]
    return []


class DateReader:
    def __init__(
        self, order: str | None = None, year: int | None = None, recorded: Collection[date] = ()
    ) -> None:
        """`recorded` holds the days of the host's history."""
        self._order, self._year, self._recorded = order, year, recorded
        self.latest_ns = 0  # of the entry above

    def read(self, text: str) -> date:
        parts = re.findall(r"\d+|[a-z]+", re.sub(f"^{WEEKDAY}", "", text).lower())
        if len(parts) == 1:  # 20260617, 0617 or 617
            parts = [each for each in (parts[0][:-4], parts[0][-4:-2], parts[0][-2:]) if each]
        if len(parts) == 2:
            return self.without_year(month_of(parts[0]), int(parts[1]))
        if len(parts[0]) == 4 and parts[0].isdigit():
            return date(int(parts[0]), month_of(parts[1]), int(parts[2]))
        if not parts[0].isdigit():
            return date(int(parts[2]), month_of(parts[0]), int(parts[1]))
        if not parts[1].isdigit():
            return date(int(parts[2]) + 2000 * (len(parts[2]) == 2), month_of(parts[1]), int(parts[0]))
        return self._numeric(*map(int, parts), is_dotted="." in text)

    def _numeric(self, first: int, second: int, third: int, *, is_dotted: bool) -> date:
        year = third + 2000 * (third < 100)
        readings = {"dmy": _valid(year, second, first), "mdy": _valid(year, first, second)}
        readings["ymd"] = _valid(2000 + first, second, third)
        orders = (
            [self._order] if self._order else ["dmy", "ymd"][: 1 + (third < 100)] if is_dotted else ORDERS
        )
        found = {day: order for order in reversed(orders) for day in readings[order]}
        years = {each.year for each in self._recorded}
        found = {day: order for day, order in found.items() if day.year in years} or found
        if not found:
            raise ValueError("there is no such date")
        if len(found) > 1:
            choices = " or ".join(sorted(found.values()))
            raise Ambiguous(f"may give its date in more than one order. Add --date-order {choices}")
        return next(iter(found))

    def without_year(self, month: int, day: int) -> date:
        if self.latest_ns:
            start = date(1970, 1, 1) + self.latest_ns // DAY * _DAY - _BACKWARD
            following = [each for year in (0, 1) for each in _valid(start.year + year, month, day)]
            return next((each for each in following if each >= start), None) or date(start.year, month, day)
        if self._year:
            return date(self._year, month, day)
        if not self._recorded:
            raise Ambiguous("has no year")
        last = max(self._recorded) + _DAY  # a local date may be a day from the history's
        possible = [
            each for year in range(1970, last.year + 1) for each in _valid(year, month, day) if each <= last
        ]
        held = [each for each in possible if any(each + step * _DAY in self._recorded for step in (-1, 0, 1))]
        if len(held) > 1:
            years = " and ".join(str(each.year) for each in held)
            raise Ambiguous(f"has no year, and the history has that day in {years}. Add --year")
        return max(held or possible or [date(last.year, month, day)])
