"""Decides which timescale, if any, has enough hosts behind it to be solved.

Every solution tells its hosts how many there were. After a split, only a side that holds most of that
number goes on, so two sides never both move one timescale.
"""

from dataclasses import dataclass

import numpy as np

from huygens.core.arrays import Flags, Ints
from huygens.core.cluster.hosts import NO_TIMESCALE, Hosts
from huygens.core.cluster.majority import is_majority
from huygens.core.cluster.tuning import CLUSTER
from huygens.core.interval import Interval
from huygens.core.lookup import places_of
from huygens.core.protocol.messages import SolutionId


@dataclass(frozen=True)
class Electorate:
    newest: SolutionId
    oldest_ns: int  # the solution that a host must have followed, to vote
    size: int
    wins_ties: bool
    is_unopposed: bool  # there can be no other side, so every host that is heard may vote

    def includes(self, hosts: Hosts) -> Flags:
        """Another side may have taken a restarted host's goodbye off its count."""
        is_included = _have_followed(hosts, self.newest.timescale, self.oldest_ns)
        is_included &= ~hosts.rows["restarted"]
        return is_included | self.is_unopposed

    def has_majority(self, voters: Flags) -> bool:
        return is_majority(int(voters.sum()), self.size, wins_ties=self.wins_ties)


def _have_followed(hosts: Hosts, timescale: int, solved_ns: int) -> Flags:
    """That solution, or a later one."""
    have_followed: Flags = (hosts.rows["timescale"] == timescale) & (hosts.rows["solved_ns"] >= solved_ns)
    return have_followed


def _kept_timescales(heard: Hosts) -> list[int]:
    """First that with most hosts, then references.

    One that is contradicted on as many hosts as keep it is lost: those may have jumped.
    """
    rows, strengths = heard.rows, []
    timescales = rows["timescale"]
    is_contradicted = ~rows["has_line"] & rows["states_solution"] & ~rows["restarted"]
    references = list(heard.references())
    for timescale in np.unique(timescales[rows["has_line"] & (timescales != NO_TIMESCALE)]).tolist():
        keeps = rows["has_line"] & (timescales == timescale)
        if (keepers := keeps.sum()) > (is_contradicted & (timescales == timescale)).sum():
            strengths.append((-keepers, -keeps[references].sum(), timescale))
    return [timescale for *_, timescale in sorted(strengths)]


def electorates(
    heard: Hosts, departed: Hosts, interval: Interval, *, wins_ties: bool, is_unopposed: bool
) -> list[Electorate]:
    """One for each timescale that some host still keeps, the strongest first.

    `is_unopposed`: every other coordinator answers, and none of them leads.
    """
    found, rows = [], heard.rows
    for timescale in _kept_timescales(heard):
        index = int(np.where(rows["timescale"] == timescale, rows["solved_ns"], -1).argmax())
        newest = heard.report(index).solution_id or heard.entry(index).solution_id
        assert newest
        size = newest.electorate - int(_have_followed(departed, timescale, newest.solved_ns).sum())
        others = size - int((_have_followed(heard, timescale, newest.solved_ns) & rows["restarted"]).sum())
        is_alone, oldest_ns = (
            is_unopposed or others <= 0,
            newest.solved_ns - interval.scaled(CLUSTER.voting_ns),
        )
        found.append(Electorate(newest, oldest_ns, size if is_alone else others, wins_ties, is_alone))
    return found


class Headcount:
    """How many hosts may be able to vote on a solution. Each leaves the count by its own absence."""

    def __init__(self, interval: Interval) -> None:
        self._interval, self._timescale = interval, NO_TIMESCALE
        self._ids: Ints = np.zeros(0, np.int64)
        self._served_ns: Ints = np.zeros(0, np.int64)  # the last solution that this coordinator made for each

    def count(self, everyone: Hosts, served: Hosts, timescale: int, solved_ns: int) -> int:
        ids, never_ns = everyone.rows["id"].copy(), np.iinfo(np.int64).min
        before = places_of(ids, self._ids if timescale == self._timescale else self._ids[:0])
        self._timescale, self._ids, self._served_ns = (
            timescale,
            ids,
            np.append(self._served_ns, never_ns)[before],
        )
        self._served_ns[served.places] = solved_ns
        oldest_ns = solved_ns - self._interval.scaled(CLUSTER.absent_ns)
        is_recent = (self._served_ns >= oldest_ns) | _have_followed(everyone, timescale, oldest_ns)
        return int((is_recent & ~everyone.rows["departed"]).sum())
