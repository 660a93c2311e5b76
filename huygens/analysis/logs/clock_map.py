"""Turns readings of one host's system clock into mesh time, by its history. It holds a few days at a time."""

import functools
from array import array
from collections import defaultdict
from collections.abc import Callable
from datetime import date
from typing import NamedTuple

import numpy as np

from huygens._history import Context, Stretch
from huygens._units import DAY
from huygens.analysis import histories
from huygens.analysis.histories import ChainBreak, HistoryFile
from huygens.analysis.logs.batch import NO_BOUND
from huygens.core.arrays import Flags, Ints

_EPOCH = date(1970, 1, 1)

Timescales = dict[str | None, int]  # numbered as they are met, alike for all hosts


class Converted(NamedTuple):
    ns: int
    bound_ns: int  # NO_BOUND if the history does not vouch for it
    timescale: int


class _Run:
    """Stretches in which the system clock only went forward."""

    def __init__(self, timescale: int, start_ns: int) -> None:
        self.timescale, self.start_ns, self.end_ns = timescale, start_ns, start_ns
        self._starts_ns, self._rows = array("q"), array("q")

    def add(self, each: Stretch) -> None:
        bound_ns = min(each.bound_ns + each.uncertainty_ns, 1 << 62) if each.state != "unsynced" else NO_BOUND
        self._starts_ns.append(each.system_ns)
        self._rows.extend((each.span_ns, each.offset_ns, each.gain_ns, bound_ns))
        self.end_ns = each.system_ns + each.span_ns

    def convert(self, system_ns: Ints) -> Ints:
        """The fields of `Converted`, a row each, and how far each reading lies outside what was recorded."""
        starts_ns = np.frombuffer(self._starts_ns, np.int64)
        index = np.maximum(starts_ns.searchsorted(system_ns, "right") - 1, 0)
        span_ns, offset_ns, gain_ns, bound_ns = np.frombuffer(self._rows, np.int64).reshape(-1, 4)[index].T
        into_ns = system_ns - starts_ns[index]
        inside_ns = np.minimum(np.maximum(into_ns, 0), span_ns)
        ns = system_ns + offset_ns + (1.0 * inside_ns * gain_ns // np.maximum(span_ns, 1)).astype(np.int64)
        bound_ns = np.where(into_ns == inside_ns, bound_ns, NO_BOUND)
        return np.array([ns, bound_ns, np.full_like(ns, self.timescale), np.abs(into_ns - inside_ns)])


class ClockMap:
    def __init__(
        self, files: list[HistoryFile], timescales: Timescales, on_break: Callable[[ChainBreak], None]
    ) -> None:
        self.days: dict[date, list[HistoryFile]] = defaultdict(list)
        for each in files:
            try:
                self.days[date.fromisoformat(each.header.date)].append(each)
            except ValueError:
                on_break(ChainBreak(str(each.path), 1, "its date is not valid"))
        self._files = {(day - _EPOCH).days: each for day, each in self.days.items()}
        self._timescales, self._on_break = timescales, on_break
        self._runs = functools.lru_cache(6)(self._load)
        self._near = functools.lru_cache(2)(self._runs_near)
        self.dates = files[0].header.date, files[-1].header.date

    def _number(self, timescale: str | None) -> int:
        return self._timescales.setdefault(timescale, len(self._timescales))

    def _load(self, day: int) -> list[_Run]:
        runs: list[_Run] = []
        timescale = self._number(None)
        for history in self._files[day]:
            for _, record in histories.read(history, self._on_break):
                if isinstance(record, Context):
                    timescale = self._number(record.timescale)
                elif isinstance(record, Stretch) and record.state != "starting":
                    if not runs or runs[-1].timescale != timescale or record.system_ns < runs[-1].end_ns:
                        runs.append(_Run(timescale, record.system_ns))
                    runs[-1].add(record)
        return runs

    def _runs_near(self, day: int) -> list[_Run]:
        """By their starts. A stretch that began before midnight is filed under the day before."""
        runs = [run for each in (day - 1, day) if each in self._files for run in self._runs(each)]
        nearest = map(self._runs, sorted(self._files, key=lambda each: abs(each - day)))
        return sorted(runs or next(filter(None, nearest), []), key=lambda each: each.start_ns)

    def convert(self, system_ns: Ints) -> tuple[Ints, Flags]:
        """The fields of `Converted`, a row each, and which readings need `options`."""
        found = np.array(
            [system_ns, np.full_like(system_ns, NO_BOUND), np.full_like(system_ns, self._number(None))]
        )
        is_repeated, days = np.zeros(len(system_ns), bool), system_ns // DAY
        for day in np.unique(days).tolist():
            if runs := self._near(day):
                places = np.flatnonzero(days == day)
                chosen, is_repeated[places] = _nearest(runs, system_ns[places])
                for index in np.unique(chosen).tolist():
                    some = places[chosen == index]
                    found[:, some] = runs[index].convert(system_ns[some])[:3]
        return found, is_repeated

    def options(self, system_ns: int) -> list[Converted]:
        """More than one, earliest first, if a backward step made the clock show this reading again."""
        reading = np.array([system_ns])
        holding = [each for each in self._near(system_ns // DAY) if each.start_ns <= system_ns <= each.end_ns]
        if len(holding) < 2:
            return [Converted(*self.convert(reading)[0][:, 0].tolist())]
        rows = sorted(
            (each.convert(reading)[:, 0].tolist() for each in holding), key=lambda row: (row[3], row[0])
        )
        distinct = [Converted(*rows[0][:3])]
        for each in (Converted(*row[:3]) for row in rows[1:] if not row[3]):
            last = distinct[-1]
            if each.ns - last.ns > max(each.bound_ns, 0) + max(last.bound_ns, 0):
                distinct.append(each)
            elif last.bound_ns != NO_BOUND:
                reach_ns = max(last.bound_ns, each.ns - last.ns + each.bound_ns)
                distinct[-1] = last._replace(bound_ns=NO_BOUND if each.bound_ns == NO_BOUND else reach_ns)
        return distinct


def _nearest(runs: list[_Run], system_ns: Ints) -> tuple[Ints, Flags]:
    """The run that holds each reading or is nearest to it, and whether several hold it."""
    starts_ns, ends_ns = np.array([(each.start_ns, each.end_ns) for each in runs]).T
    begun = starts_ns.searchsorted(system_ns, "right")
    reached_ns = np.maximum.accumulate(ends_ns)
    before = reached_ns.searchsorted(reached_ns[np.maximum(begun - 1, 0)])  # of those begun, it ends last
    after = np.minimum(begun, len(runs) - 1)
    is_before = (begun == len(runs)) | (system_ns - ends_ns[before] <= starts_ns[after] - system_ns)
    return np.where(is_before, before, after), begun - np.sort(ends_ns).searchsorted(system_ns) > 1
