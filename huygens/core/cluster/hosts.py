"""Some of the members, with the figures of their last reports as columns.

A pass over a large mesh's reports would miss the cache at each one. So each is packed as it comes.
"""

import struct
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from huygens.core.arrays import Flags, Ints, Records
from huygens.core.protocol.messages import Line, Report, SolutionId

if TYPE_CHECKING:
    from huygens.core.cluster.membership import MemberState

NO_TIMESCALE = -1
_NO_LINE, _NO_SOLUTION = Line(0, 0, 0.0), SolutionId(NO_TIMESCALE, 0, 0)
_WHOLE = "id seen_ns raw_ns epoch instance bound_ns holdover_ns timescale solved_ns term line_raw_ns line_ns"
_FLAGS = "has_report departed has_line states_solution synced vote restarted is_unusual"
_FIELDS = [
    *((name, "q") for name in _WHOLE.split()),
    *((name, "d") for name in ("line_rate", "rate_error")),
    *((name, "?") for name in _FLAGS.split()),
]
_ROW, _ROWS = struct.Struct("=" + "".join(kind for _, kind in _FIELDS)), np.dtype(_FIELDS)


def packed(entry: "MemberState") -> bytes:
    """Its solution is the last that any report stated. Its term is 0 unless it hears that leader."""
    report, solution = entry.report, entry.solution_id or _NO_SOLUTION
    if not report:
        return _ROW.pack(entry.id, entry.seen_ns, *[0] * 5, NO_TIMESCALE, *[0] * 14)
    line, health = report.line or _NO_LINE, report.health
    return _ROW.pack(
        entry.id,
        entry.seen_ns,
        report.raw_ns,
        report.epoch,
        report.instance,
        report.bound_ns,
        report.holdover_ns,
        solution.timescale,
        solution.solved_ns,
        health.position.term if health and health.current else 0,
        line.raw_ns,
        line.ns,
        line.rate,
        report.rate_error,
        True,
        entry.departed,
        report.line,
        report.solution_id,
        report.synced,
        report.vote,
        report.restarted,
        report.reference or report.tracking or report.inconsistent or not report.synced,
    )


class Hosts:
    def __init__(self, everyone: list["MemberState"], places: Ints, rows: Records) -> None:
        self.everyone, self.places, self.rows = everyone, places, rows

    @classmethod
    def of(cls, everyone: list["MemberState"]) -> "Hosts":
        rows = np.frombuffer(b"".join([entry.row for entry in everyone]), _ROWS)
        return cls(everyone, np.arange(len(everyone)), rows)

    def __len__(self) -> int:
        return len(self.places)

    def where(self, chosen: Flags) -> "Hosts":
        return self if chosen.all() else Hosts(self.everyone, self.places[chosen], self.rows.compress(chosen))

    def entry(self, index: int) -> "MemberState":
        return self.everyone[self.places.item(index)]

    def entries(self) -> list["MemberState"]:
        return [self.everyone[place] for place in self.places.tolist()]

    def report(self, index: int) -> Report:
        report = self.entry(index).report
        assert report
        return report

    @cached_property
    def unusual(self) -> dict[int, Report]:
        """By index: those with a reference, a tracking or an inconsistent link, and those not synced."""
        return {index: self.report(index) for index in np.flatnonzero(self.rows["is_unusual"]).tolist()}

    def references(self) -> dict[int, Report]:
        return {index: report for index, report in self.unusual.items() if report.reference}
