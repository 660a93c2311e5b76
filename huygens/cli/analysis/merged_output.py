"""Prints merged entries, as text or as JSON."""

import json
from collections.abc import Sequence

import numpy as np

from huygens._units import SECOND
from huygens.analysis.logs import order
from huygens.analysis.logs.batch import BOUND, NO_BOUND, NS, SOURCE, SYSTEM, Batch
from huygens.analysis.logs.clock_map import Timescales
from huygens.analysis.logs.log_file import LogFile
from huygens.cli import output
from huygens.core.arrays import Flags, Ints

_PLACES = 10 ** np.arange(8, -1, -1, dtype=np.uint32)
_HARMLESS = bytes(range(32, 127))


def _rfc3339(ns: Ints) -> list[str]:
    """Without the Z. Only each distinct second goes through the calendar."""
    seconds, index = np.unique(ns // SECOND, return_inverse=True)
    wholes = np.datetime_as_string(seconds.astype("datetime64[s]")).astype("S19")
    letters = np.empty((len(ns), 30), np.uint8)
    letters[:, :19] = wholes.view(np.uint8).reshape(-1, 19)[index]
    letters[:, 19], letters[:, 29] = ord("."), ord(" ")
    letters[:, 20:29] = (ns % SECOND).astype(np.uint32)[:, None] // _PLACES % 10 + ord("0")
    return letters.tobytes().decode().split()


class Printer:
    def __init__(self, sources: Sequence[LogFile], timescales: Timescales, *, as_json: bool) -> None:
        hosts = [each.host for each in sources]
        self._host_of_source = np.array(list(map(hosts.index, hosts)))
        width = max(map(len, hosts))
        self._columns = np.array([f"Z {mark} {host:<{width}} " for host in hosts for mark in " ~?"], object)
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
        texts = batch.texts
        if "".join(texts).encode(errors="surrogatepass").translate(None, _HARMLESS):
            texts = [
                each if each.isprintable() else output.plain(each).replace("\n", self._indent)
                for each in texts
            ]
        parts = ["\n"] * (4 * len(texts))
        parts[0::4], parts[1::4], parts[2::4] = _rfc3339(table[NS]), columns[kinds].tolist(), texts
        return parts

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
