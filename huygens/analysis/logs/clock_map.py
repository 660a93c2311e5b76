"""Turns readings of one host's system clock into mesh time, by its history. It holds a few days at a time."""

import bisect
import functools
from array import array
from collections import defaultdict
from collections.abc import Callable
from datetime import date
from typing import NamedTuple

from huygens._history import Context, Stretch
from huygens._units import DAY
from huygens.analysis import histories
from huygens.analysis.histories import ChainBreak, HistoryFile

_UNVOUCHED = -1


class Converted(NamedTuple):
    ns: int
    bound_ns: int | None  # None if the history does not vouch for it
    timescale: str | None


class _Run:
    """Stretches in which the system clock only went forward."""

    def __init__(self, timescale: str | None) -> None:
        self.timescale = timescale
        self.starts_ns, self.rows = array("q"), array("q")
        self.end_ns = 0

    def add(self, each: Stretch) -> None:
        bound_ns = (
            min(each.bound_ns + each.uncertainty_ns, 1 << 62) if each.state != "unsynced" else _UNVOUCHED
        )
        self.starts_ns.append(each.system_ns)
        self.rows.extend((each.span_ns, each.offset_ns, each.gain_ns, bound_ns))
        self.end_ns = each.system_ns + each.span_ns

    def convert(self, system_ns: int) -> tuple[int, Converted]:
        """Also how far the reading lies outside what was recorded."""
        index = max(bisect.bisect_right(self.starts_ns, system_ns) - 1, 0)
        span_ns, offset_ns, gain_ns, bound_ns = self.rows[4 * index : 4 * index + 4]
        into_ns = system_ns - self.starts_ns[index]
        inside_ns = min(max(into_ns, 0), span_ns)
        ns = system_ns + offset_ns + inside_ns * gain_ns // max(span_ns, 1)
        is_vouched = into_ns == inside_ns and bound_ns != _UNVOUCHED
        return abs(into_ns - inside_ns), Converted(ns, bound_ns if is_vouched else None, self.timescale)


class ClockMap:
    def __init__(self, files: list[HistoryFile], on_break: Callable[[ChainBreak], None]) -> None:
        self._files: dict[int, list[HistoryFile]] = defaultdict(list)
        for each in files:
            try:
                self._files[(date.fromisoformat(each.header.date) - date(1970, 1, 1)).days].append(each)
            except ValueError:
                on_break(ChainBreak(str(each.path), 1, "its date is not valid"))
        self._on_break = on_break
        self._runs = functools.lru_cache(6)(self._load)
        self._near = functools.lru_cache(2)(self._runs_near)
        self.dates = files[0].header.date, files[-1].header.date

    def _load(self, day: int) -> list[_Run]:
        runs: list[_Run] = []
        timescale = None
        for history in self._files[day]:
            for _, record in histories.read(history, self._on_break):
                if isinstance(record, Context):
                    timescale = record.timescale
                elif isinstance(record, Stretch) and record.state != "starting":
                    if not runs or runs[-1].timescale != timescale or record.system_ns < runs[-1].end_ns:
                        runs.append(_Run(timescale))
                    runs[-1].add(record)
        return runs

    def _runs_near(self, day: int) -> list[_Run]:
        """A stretch that began before midnight is filed under the day before."""
        if runs := [run for each in (day - 1, day) if each in self._files for run in self._runs(each)]:
            return runs
        return next(filter(None, map(self._runs, sorted(self._files, key=lambda each: abs(each - day)))), [])

    def convert(self, system_ns: int) -> list[Converted]:
        """More than one, earliest first, if a backward step made the clock show this reading again."""
        runs = self._near(system_ns // DAY)
        holding = [each for each in runs if each.starts_ns[0] <= system_ns <= each.end_ns]
        if len(holding) == 1:
            return [holding[0].convert(system_ns)[1]]
        found = sorted(
            (each.convert(system_ns) for each in holding or runs), key=lambda each: (each[0], each[1].ns)
        )
        distinct = [found[0][1]] if found else [Converted(system_ns, None, None)]
        for outside_ns, each in found[1:]:
            last = distinct[-1]
            if not outside_ns and each.ns - last.ns > (each.bound_ns or 0) + (last.bound_ns or 0):
                distinct.append(each)
            elif not outside_ns and last.bound_ns is not None:
                reach_ns = (
                    None if each.bound_ns is None else max(last.bound_ns, each.ns - last.ns + each.bound_ns)
                )
                distinct[-1] = last._replace(bound_ns=reach_ns)
        return distinct
