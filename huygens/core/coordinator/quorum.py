"""Decides which timescale, if any, has enough hosts behind it to be solved.

Every solution tells its hosts how many there were. After a split, only a side that holds most of that
number goes on, so two sides never both move one timescale.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from huygens._units import SECOND
from huygens.core.coordinator.roster import Entry
from huygens.core.messages import Standing

# A host votes if it followed a solution this close to the newest. Absent hosts leave the count only
# after a longer time, so one that has left it can no longer vote.
_VOTING_NS = 20 * SECOND
_ABSENT_NS = 30 * SECOND


@dataclass(frozen=True)
class Electorate:
    newest: Standing
    size: int
    wins_ties: bool

    def includes(self, entry: Entry) -> bool:
        standing = entry.standing
        return (
            standing is not None
            and standing.timescale == self.newest.timescale
            and self.newest.solved_ns - standing.solved_ns <= _VOTING_NS
        )

    def is_quorum(self, entries: Iterable[Entry]) -> bool:
        return self.is_most(sum(map(self.includes, entries)))

    def is_most(self, voters: int) -> bool:
        return is_majority(voters, self.size, wins_ties=self.wins_ties)


def is_majority(count: int, of: int, *, wins_ties: bool) -> bool:
    return count > 0 and (2 * count > of or (2 * count == of and wins_ties))


def electorates(heard: list[Entry], departed: list[Entry], *, wins_ties: bool) -> list[Electorate]:
    """One for each timescale that some host still keeps: first that with most hosts, then references."""
    keepers: dict[int, list[Entry]] = {}
    for entry in heard:
        if entry.report and entry.report.line and entry.standing:
            keepers.setdefault(entry.standing.timescale, []).append(entry)

    def strength(timescale: int) -> tuple[int, int, int]:
        references = sum(1 for entry in keepers[timescale] if entry.report and entry.report.reference)
        return len(keepers[timescale]), references, -timescale

    found = []
    for timescale in sorted(keepers, key=strength, reverse=True):
        standings = (entry.standing for entry in keepers[timescale] if entry.standing)
        newest = max(standings, key=lambda standing: standing.solved_ns)
        gone = sum(
            1
            for entry in departed
            if entry.standing
            and entry.standing.timescale == timescale
            and entry.standing.solved_ns >= newest.solved_ns
        )
        found.append(Electorate(newest, newest.electorate - gone, wins_ties))
    return found


class Headcount:
    """The size of the next electorate. It grows at once, and shrinks only once absences have lasted."""

    def __init__(self) -> None:
        self._short_since_ns: int | None = None
        self._present = 0

    def next(self, now_ns: int, present: int, size: int) -> int:
        if present >= size:
            self._short_since_ns = None
            return present
        if self._short_since_ns is None or present != self._present:
            self._short_since_ns, self._present = now_ns, present
        return present if now_ns - self._short_since_ns > _ABSENT_NS else size

    def reset(self) -> None:
        self._short_since_ns = None
