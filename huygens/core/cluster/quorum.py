"""Decides which timescale, if any, has enough hosts behind it to be solved.

Every solution tells its hosts how many there were. After a split, only a side that holds most of that
number goes on, so two sides never both move one timescale.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from huygens.core.cluster.majority import is_majority
from huygens.core.cluster.membership import MemberState
from huygens.core.cluster.tuning import CLUSTER
from huygens.core.interval import Interval
from huygens.core.protocol.messages import SolutionId


@dataclass(frozen=True)
class Electorate:
    newest: SolutionId
    size: int
    wins_ties: bool
    is_unopposed: bool  # there can be no other side, so every host that is heard may vote

    def includes(self, entry: MemberState) -> bool:
        """Another side may have taken a restarted host's goodbye off its count."""
        solution_id = entry.solution_id
        return self.is_unopposed or (
            solution_id is not None
            and solution_id.timescale == self.newest.timescale
            and self.newest.solved_ns - solution_id.solved_ns <= entry.interval.scaled(CLUSTER.voting_ns)
            and not (entry.report and entry.report.restarted)
        )

    def is_quorum(self, entries: Iterable[MemberState]) -> bool:
        return self.has_majority(sum(map(self.includes, entries)))

    def has_majority(self, voters: int) -> bool:
        return is_majority(voters, self.size, wins_ties=self.wins_ties)


def _counted(entries: list[MemberState], newest: SolutionId) -> int:
    """How many of them a solution surely counted."""
    ids = filter(None, (entry.solution_id for entry in entries))
    return sum(each.timescale == newest.timescale and each.solved_ns >= newest.solved_ns for each in ids)


def _keepers(heard: list[MemberState]) -> dict[int, list[MemberState]]:
    """By timescale. One that is contradicted on as many hosts as keep it is lost: those may have jumped."""
    keepers: dict[int, list[MemberState]] = {}
    contradicted: Counter[int] = Counter()
    for entry in heard:
        if entry.report and entry.solution_id:
            if entry.report.line:
                keepers.setdefault(entry.solution_id.timescale, []).append(entry)
            elif entry.report.solution_id and not entry.report.restarted:
                contradicted[entry.solution_id.timescale] += 1
    return {timescale: each for timescale, each in keepers.items() if len(each) > contradicted[timescale]}


def electorates(
    heard: list[MemberState], departed: list[MemberState], *, wins_ties: bool, is_unopposed: bool
) -> list[Electorate]:
    """One for each timescale that some host still keeps: first that with most hosts, then references.

    `is_unopposed`: every other coordinator answers, and none of them leads.
    """
    keepers = _keepers(heard)
    restarted = [entry for entry in heard if entry.report and entry.report.restarted]

    def strength(timescale: int) -> tuple[int, int, int]:
        references = sum(1 for entry in keepers[timescale] if entry.report and entry.report.reference)
        return len(keepers[timescale]), references, -timescale

    found = []
    for timescale in sorted(keepers, key=strength, reverse=True):
        solution_ids = (entry.solution_id for entry in heard)
        newest = max(
            (each for each in solution_ids if each and each.timescale == timescale),
            key=lambda solution_id: solution_id.solved_ns,
        )
        size = newest.electorate - _counted(departed, newest)
        others = size - _counted(restarted, newest)
        is_alone = is_unopposed or others <= 0
        found.append(Electorate(newest, size if is_alone else others, wins_ties, is_alone))
    return found


def headcount(entries: Iterable[MemberState], solution_id: SolutionId, interval: Interval) -> int:
    """How many hosts may be able to vote on a solution. Each leaves the count by its own absence."""
    oldest_ns = solution_id.solved_ns - interval.scaled(CLUSTER.absent_ns)

    def is_recent(other: SolutionId | None) -> bool:
        return bool(other and other.timescale == solution_id.timescale and other.solved_ns >= oldest_ns)

    return sum(
        [
            each.served is solution_id or is_recent(each.served) or is_recent(each.solution_id)
            for each in entries
            if not each.departed
        ]
    )
