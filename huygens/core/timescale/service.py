"""Decides each second whether this coordinator continues a timescale, starts one, or does neither."""

from huygens.core.clock.segment import Segment
from huygens.core.cluster.census import Census
from huygens.core.cluster.election import Election
from huygens.core.cluster.hosts import Hosts
from huygens.core.cluster.quorum import Electorate, electorates
from huygens.core.cluster.tuning import CLUSTER
from huygens.core.interval import MAX_INTERVAL_S
from huygens.core.protocol.transport import Entropy
from huygens.core.timescale.timescale import Solved, Timescale
from huygens.core.timescale.tuning import TIMESCALE


class TimescaleService:
    def __init__(
        self, now_ns: int, timescale: Timescale, election: Election, own: Segment | None, entropy: Entropy
    ) -> None:
        """`own`: this host's mesh time. If it was synced just now, its count of the mesh is current."""
        self.is_able = False  # to solve, if it had the votes: hosts vote for the first that is
        self._timescale, self._election, self._entropy = timescale, election, entropy
        self._scaled = timescale.interval.scaled
        self._resumes = own is not None and abs(now_ns - own.synced_until_ns) < TIMESCALE.resumed_within_ns
        self._started_ns = self._quorum_ns = now_ns
        self._founded_ns = now_ns - TIMESCALE.settle_ns * MAX_INTERVAL_S

    def step(self, now_ns: int, census: Census, *, is_leader: bool, is_unopposed: bool) -> Solved:
        """`is_unopposed`: every other coordinator answers this host, and none of them solves."""
        has_listened = self._election.has_listened(now_ns)
        if not has_listened and not self._resumes:
            return Solved()
        told_ns = self._founded_ns + self._scaled(TIMESCALE.in_flight_ns)
        hosts = census.present.where(census.present.rows["seen_ns"] > told_ns)
        known = electorates(
            hosts,
            census.stopped,
            self._timescale.interval,
            wins_ties=self._election.rank == 0,
            is_unopposed=is_unopposed,
        )
        electorate = next((each for each in known if each.has_majority(each.includes(hosts))), None)
        if not electorate:
            self._timescale.suspend()
            return self._consider_founding(now_ns, census, hosts, known) if has_listened else Solved()
        self.is_able, self._quorum_ns, voters = True, now_ns, hosts.rows["vote"]
        # Of two timescales that meet, the weaker is not solved even if its hosts vote for us.
        if not is_leader or not electorate.has_majority(electorate.includes(hosts) & voters):
            self._timescale.suspend()
            return Solved()
        solved = self._timescale.continue_(
            now_ns,
            census,
            hosts,
            electorate,
            is_new=now_ns - self._started_ns < self._scaled(CLUSTER.absent_ns),
        )
        return self._found(now_ns, census, hosts, solved.restart_at) if solved.restart_at else solved

    def _consider_founding(
        self, now_ns: int, census: Census, hosts: Hosts, known: list[Electorate]
    ) -> Solved:
        if now_ns - self._founded_ns < self._scaled(TIMESCALE.settle_ns):
            return Solved()
        self.is_able = False
        keepers = hosts.rows["has_line"].sum()
        has_most = known and 2 * len(hosts) > known[0].newest.electorate
        timeout_ns = self._scaled(TIMESCALE.uncounted_ns) if has_most else TIMESCALE.no_quorum_ns
        if known and 2 * keepers >= len(hosts) and now_ns - self._quorum_ns < timeout_ns:
            present = known[0].includes(hosts).sum()
            return Solved(
                problems=[f"only {present} of {known[0].size} running hosts can be reached: no majority"]
            )
        if not hosts.references():
            return Solved(problems=["no reference host is running yet: start one of those in `references`"])
        self.is_able = self._election.has_listened(now_ns, self._election.rank * TIMESCALE.defer_ns)
        return self._found(now_ns, census, hosts) if self.is_able and self._election.has_votes else Solved()

    def _found(self, now_ns: int, census: Census, hosts: Hosts, founder: str | None = None) -> Solved:
        self._founded_ns = self._quorum_ns = now_ns
        return self._timescale.found(now_ns, census, hosts, int.from_bytes(self._entropy(8)) >> 2, founder)
