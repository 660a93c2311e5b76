"""Some of the members, with the figures of their last reports as columns.

A pass over a large mesh's reports would miss the cache at each one. So each is packed as it comes.
"""

import struct
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from huygens.core.arrays import Flags, Ints, Records
from huygens.core.protocol.messages import Brief, Line, Report, SolutionId

if TYPE_CHECKING:
    from huygens.core.cluster.membership import MemberState

NO_TIMESCALE = -1
_NO_LINE, _NO_SOLUTION = Line(0, 0, 0.0), SolutionId(NO_TIMESCALE, 0, 0)
_CHANGING = {
    "q": "seen_ns raw_ns bound_ns timescale solved_ns term line_raw_ns line_ns",
    "d": "line_rate rate_error",
}
_STANDING = {
    "q": "id epoch instance holdover_ns",
    "?": "has_report departed has_line states_solution synced vote restarted is_unusual",
}


def _fields(names: dict[str, str]) -> list[tuple[str, str]]:
    return [(name, kind) for kind in names for name in names[kind].split()]


_pack_changing, _pack_standing = (
    struct.Struct("=" + "".join(kind for _, kind in _fields(each))).pack for each in (_CHANGING, _STANDING)
)
_ROWS = np.dtype(_fields(_CHANGING) + _fields(_STANDING))
_CHANGING_BYTES = np.dtype(_fields(_CHANGING)).itemsize


def packed(entry: "MemberState") -> bytes:
    """Its solution is the last that any report stated. Its term is 0 unless it hears that leader."""
    report, solution = entry.report, entry.solution_id or _NO_SOLUTION
    if not report:
        return _pack_changing(entry.seen_ns, 0, 0, NO_TIMESCALE, *[0] * 6) + _pack_standing(
            entry.id, *[0] * 11
        )
    line, health = report.line or _NO_LINE, report.health
    return _pack_changing(
        entry.seen_ns,
        report.raw_ns,
        report.bound_ns,
        solution.timescale,
        solution.solved_ns,
        health.position.term if health and health.current else 0,
        line.raw_ns,
        line.ns,
        line.rate,
        report.rate_error,
    ) + _pack_standing(
        entry.id,
        report.epoch,
        report.instance,
        report.holdover_ns,
        True,
        entry.departed,
        report.line,
        report.solution_id,
        report.synced,
        report.vote,
        report.restarted,
        report.reference or report.tracking or report.inconsistent or not report.synced,
    )


def repacked(row: bytes, now_ns: int, brief: Brief) -> bytes:
    changing = _pack_changing(
        now_ns,
        brief.raw_ns,
        brief.bound_ns,
        brief.timescale,
        brief.solved_ns,
        brief.health.position.term if brief.health.current else 0,
        brief.raw_ns,
        brief.line_ns,
        brief.line_rate,
        brief.rate_error,
    )
    return changing + row[_CHANGING_BYTES:]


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
        report = self.entry(index).latest()
        assert report
        return report

    @cached_property
    def unusual(self) -> dict[int, Report]:
        """By index: those with a reference, a tracking or an inconsistent link, and those not synced."""
        return {index: self.report(index) for index in np.flatnonzero(self.rows["is_unusual"]).tolist()}

    def references(self) -> dict[int, Report]:
        return {index: report for index, report in self.unusual.items() if report.reference}
