"""Prints merged entries, as text or as JSON."""

import json
from collections.abc import Sequence

import numpy as np

from huygens.analysis.logs import order
from huygens.analysis.logs.batch import BOUND, NO_BOUND, NS, SOURCE, SYSTEM, Batch
from huygens.analysis.logs.clock_map import Timescales
from huygens.analysis.logs.log_file import LogFile
from huygens.cli import output
from huygens.core.arrays import Flags, Ints


def _rfc3339(ns: Ints) -> list[str]:
    """Without the Z."""
    found: list[str] = np.datetime_as_string(ns.astype("datetime64[ns]")).tolist()
    return found


class Printer:
    def __init__(self, sources: Sequence[LogFile], timescales: Timescales, *, as_json: bool) -> None:
        hosts = [each.host for each in sources]
        self._host_of_source = np.array(list(map(hosts.index, hosts)))
        width = max(map(len, hosts))
        self._columns = [f"Z {mark} {host:<{width}} " for host in hosts for mark in " ~?"]
        self._indent = "\n" + " " * (34 + width)
        self._places = [
            f'"host": {json.dumps(each.host)}, "file": {json.dumps(str(each.path))}' for each in sources
        ]
        self._timescales = list(map(json.dumps, timescales))
        self._lines = self._json if as_json else self._text
        self._previous: Ints | None = None
        self.undecided = 0

    def format(self, batch: Batch) -> bytes:
        """Batches must come in order."""
        table = batch.table
        before = np.concatenate(
            [table[:, :1] if self._previous is None else self._previous, table[:, :-1]], axis=1
        )
        is_undecided = order.undecided(before, table, self._host_of_source)
        self._previous, self.undecided = table[:, -1:], self.undecided + int(is_undecided.sum())
        return "".join(self._lines(batch, is_undecided)).encode(errors="backslashreplace")

    def _text(self, batch: Batch, is_undecided: Flags) -> list[str]:
        table, columns = batch.table, self._columns
        kinds = 3 * table[SOURCE] + np.where(table[BOUND] == NO_BOUND, 2, is_undecided)
        return [
            f"{time}{columns[kind]}{text if text.isprintable() else self._safe(text)}\n"
            for time, kind, text in zip(_rfc3339(table[NS]), kinds.tolist(), batch.texts, strict=True)
        ]

    def _safe(self, text: str) -> str:
        return output.plain(text).replace("\n", self._indent)

    def _json(self, batch: Batch, is_undecided: Flags) -> list[str]:
        times, system_times = _rfc3339(batch.table[NS]), _rfc3339(batch.table[SYSTEM])
        flags = np.where(is_undecided, "true", "false").tolist()
        rows = zip(
            *batch.table.tolist(), times, system_times, flags, map(json.dumps, batch.texts), strict=True
        )
        return [
            f'{{"ns": {ns}, "rfc3339": "{time}Z", '
            f'"system_ns": {system_ns}, "system_rfc3339": "{system_time}Z", '
            f'"bound_ns": {"null" if bound_ns == NO_BOUND else bound_ns}, "resolution_ns": {unit_ns}, '
            f'"undecided": {flag}, "timescale": {self._timescales[scale]}, {self._places[source]}, '
            f'"line": {line}, "text": {text}}}\n'
            for ns, source, line, bound_ns, unit_ns, scale, system_ns, time, system_time, flag, text in rows
        ]
