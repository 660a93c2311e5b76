"""Reads all logs into a sorter."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from huygens._units import some
from huygens.analysis import histories
from huygens.analysis.files import InputError
from huygens.analysis.logs.clock_map import ClockMap, Timescales
from huygens.analysis.logs.log_file import LogFile
from huygens.analysis.logs.order import Sorter
from huygens.analysis.logs.source import LogReader

_MAX_BREAKS_SHOWN = 5


class Logs:
    def __init__(self, sources: Sequence[LogFile], roots: Sequence[Path]) -> None:
        self._sources, self._breaks = sources, dict[histories.ChainBreak, None]()
        unused: list[histories.Unused] = []
        self._histories = histories.find(roots, unused.append)
        if unknown := {each.host for each in sources} - self._histories.keys():
            raise InputError(
                f"there is no history of {some(unknown)}, only of {some(self._histories, 8)}. "
                "Add --history with a copy of it"
            )
        self.sizes = [os.path.getsize(each.path) if os.path.isfile(each.path) else 0 for each in sources]
        self.timescales, self.count = Timescales(), 0
        self.files_by_format: dict[str, list[str]] = defaultdict(list)
        self.warnings = [f"{path}: {why}" for path, why in unused if ".history" in path][:_MAX_BREAKS_SHOWN]

    def read(self, sorter: Sorter, advance: Callable[[int], None]) -> None:
        clock, host = None, ""
        problems: dict[tuple[str, str], list[str | None]] = defaultdict(list)
        for index, source in enumerate(self._sources):
            if not clock or host != source.host:
                host = source.host
                clock = ClockMap(self._histories[host], self.timescales, self._breaks.setdefault)
            reader, done = LogReader(index, source, clock), sum(self.sizes[:index])
            for batch in reader.batches(lambda position, done=done: advance(done + position)):  # type: ignore[misc]
                sorter.add(batch)
            if reader.count:
                problems[host, source.given].append(reader.why_unvouched())
                self.files_by_format[" and ".join(reader.notes.formats)].append(str(source.path))
            self.count += reader.count
            self.warnings += [f"{source.path}: {each}" for each in reader.notes.warnings()]
        for found in problems.values():
            if all(found):  # a rotated set may reach back further than the history
                raise InputError(found[-1])
        self.warnings += list(map(str, self._breaks))[:_MAX_BREAKS_SHOWN]
