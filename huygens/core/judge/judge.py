"""Decides whether this coordinator presides, and gets its docket to the hosts.

Every coordinator hears all the testimony. The one with most of the votes presides. When the evidence is
against that one, the next in line takes over at once, without waiting for votes. None of this needs sync.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

from huygens._incidents import Kind
from huygens._units import MS, SECOND, US
from huygens.core.address import Route
from huygens.core.coordinator.quorum import is_majority
from huygens.core.coordinator.roster import Roster
from huygens.core.health.follower import Follower
from huygens.core.health.lookout import is_mass_loss
from huygens.core.judge.census import Census
from huygens.core.judge.court import Court
from huygens.core.judge.evidence import Evidence
from huygens.core.judge.liveness import Liveness
from huygens.core.messages import Bulletin, Catchup, Order, Position, Testimony
from huygens.core.switchboard import Switchboard
from huygens.core.uplink import Uplink

_GATHER_NS = 15 * MS  # for the other observers' alarms
_GATHER_PER_FINDING_NS = 20 * US  # so that a mass loss does not take all of this host's time
_LISTEN_NS = 3 * SECOND  # every running host reports within this of our start
_CATCH_UP_NS = 2 * SECOND
_STALLED_NS = 1800 * MS
_DESERTED_NS = 700 * MS  # a judge whose daemon is silent for this long is relieved
# Coordinators take their steps at one instant. A successor that began then would miss what the judge wrote.
_HANDOVER_NS = 400 * MS
_STANDING_BY_NS = 5 * SECOND
_TERM_BITS = 16  # the low ones tell apart two judges that take over at once
_CASES_PER_SECOND = 20_000  # for hosts that nobody watches. Past that they lag, until somebody does.
_GONE = Kind.HOST_DOWN, Kind.HOST_SUSPECT
_AGENTLESS = Kind.AGENT_STOPPED, Kind.AGENT_LOST


class _Handover(NamedTuple):
    due_ns: int
    last_term: int


class Judge:
    def __init__(
        self,
        now_ns: int,
        identity: tuple[str, int],
        roster: Roster,
        follower: Follower,
        uplink: Uplink,
        switchboard: Switchboard,
        to_mesh: Callable[[int], int],
    ) -> None:
        self.evidence = Evidence(roster)
        self.is_outnumbered = False
        self._hearing_ns: int | None = None
        self._handover: _Handover | None = None
        self._name, self._instance = identity
        self._follower, self._docket = follower, follower.docket
        self._uplink, self._switchboard, self._to_mesh = uplink, switchboard, to_mesh
        self._court: Court | None = None
        self._term = self._running = self._findings = self._budget = 0
        self._started_ns = self._stepped_ns = self._blind_until_ns = now_ns
        self._elected_ns: int | None = None
        self._is_quorate = False
        self._pushed = Position()

    @property
    def court(self) -> Court | None:
        """None unless it presides. It stops the moment that this host follows a later judge."""
        if self._follower.position.term != self._term:
            self._court = None
        return self._court

    @property
    def due_ns(self) -> int | None:
        return min(filter(None, (self._hearing_ns, self._handover and self._handover.due_ns)), default=None)

    def wake(self, now_ns: int) -> None:
        self._hearing_ns = self._hearing_ns or now_ns + _GATHER_NS + self._findings * _GATHER_PER_FINDING_NS

    def take_alarm(self, now_ns: int, testimony: Testimony) -> None:
        if self.evidence.take(now_ns, testimony) and testimony.findings:
            self.wake(now_ns)

    def take_order(self, now_ns: int, route: Route, order: Order) -> None:
        if self.court:
            answer = self.court.orders.carry_out(now_ns, order)
            self._push(now_ns)
            self._switchboard.send(now_ns, route, answer)

    def bulletin_for(self, name: str) -> Bulletin | None:
        statement = self.evidence.statements.get(name)
        if not self.court or not statement:
            return None
        bulletin = self._docket.bulletin(statement.testimony.position, presiding=True)
        if bulletin.cases and not statement.testimony.watched:
            self._budget -= len(bulletin.cases)
            return bulletin if self._budget >= 0 else None
        return bulletin

    def _settled(self, now_ns: int) -> set[str]:
        """The hosts known to be gone, apart from those lost so lately that they count toward a partition."""
        court = self.court
        return {
            case.host
            for case in self._docket.open.values()
            if case.host
            and (
                case.kind in _AGENTLESS
                or (case.kind in _GONE and not (court and court.casebook.is_recent(now_ns, case)))
            )
        }

    def _is_mass(self, liveness: Liveness, settled: Collection[str]) -> bool:
        entries = self.evidence.roster.entries
        lost = sum(name not in settled and not entries[name].departed for name in liveness.lost)
        return is_mass_loss(lost, self._running)

    def _is_blind(self, now_ns: int) -> bool:
        """After a stall, old messages pass for fresh, and hosts whose messages are unread for silent."""
        if abs(now_ns - self._stepped_ns) > _STALLED_NS:
            self._stepped_ns, self._blind_until_ns = now_ns, now_ns + SECOND // 2
        return now_ns < self._blind_until_ns

    def hear_alarms(self, now_ns: int) -> None:
        """Call when `due_ns` has come."""
        self._hearing_ns = None
        is_blind = self._is_blind(now_ns)
        if (handover := self._handover) and not 0 < handover.due_ns - now_ns <= _HANDOVER_NS:
            self._handover = None
            if not is_blind and self._docket.position.term <= handover.last_term:
                self._preside(now_ns, handover.last_term)
        if is_blind:
            return
        settled = self._settled(now_ns)
        liveness = Liveness(now_ns, self.evidence, settled)
        self._findings, is_mass = liveness.findings, self._is_mass(liveness, settled)
        if not self.court and not is_mass and self._must_relieve(now_ns, liveness):
            self._preside(now_ns, self._docket.position.term)
        if self.court:
            self.court.hear_alarms(now_ns, liveness, is_mass=is_mass)
            self._push(now_ns)

    def step(self, now_ns: int, forgotten: Collection[str], forget_after_ns: int) -> None:
        """Call once a second."""
        is_blind, self._stepped_ns, self._budget = self._is_blind(now_ns), now_ns, _CASES_PER_SECOND
        self.evidence.prune()
        if self.court:
            self.court.remove(now_ns, forgotten, forget_after_ns)
        if is_blind:
            return
        settled = self._settled(now_ns)
        liveness = Liveness(now_ns, self.evidence, settled)
        census = Census(now_ns, self.evidence, liveness, settled)
        self._findings, self._running = liveness.findings, census.running
        is_mass = self._is_mass(liveness, settled)
        self._take_or_leave_chair(now_ns, liveness, census, settled, is_mass=is_mass)
        if self.court:
            self._follower.preside(now_ns)
            self.court.sit(now_ns, liveness, census, is_mass=is_mass)
            self._push(now_ns)

    def _is_next_in_line(self, now_ns: int, liveness: Liveness) -> bool:
        ahead = self._uplink.ahead(now_ns)
        return ahead is not None and not any(map(liveness.is_heard, ahead))

    def _must_relieve(self, now_ns: int, liveness: Liveness) -> bool:
        judge, heard_ns = self._docket.judge, self._follower.heard_ns
        entry = self.evidence.roster.entries.get(judge)
        if not entry or not self._is_quorate or not heard_ns or now_ns - heard_ns > _STANDING_BY_NS:
            return False
        is_gone = (
            entry.departed
            or liveness.absent_for_ns(judge) >= _DESERTED_NS
            or (judge in liveness.lost and liveness.verdict(judge) is not None)
        )
        return is_gone and self._is_next_in_line(now_ns, liveness)

    def _take_or_leave_chair(
        self, now_ns: int, liveness: Liveness, census: Census, settled: Collection[str], *, is_mass: bool
    ) -> None:
        judge, entries = self._docket.judge, self.evidence.roster.entries
        is_vacant = (
            judge not in entries or entries[judge].departed or judge in settled or judge in liveness.absent
        )
        wins_ties = (
            self._uplink.own_rank == 0
            if not judge
            else judge == self._name or (is_vacant and self._is_next_in_line(now_ns, liveness))
        )
        has_listened = now_ns - self._started_ns >= _LISTEN_NS or (
            bool(judge) and 1 < census.present == census.running
        )
        is_majority_side = is_majority(census.present, census.running, wins_ties=wins_ties)
        self._is_quorate = has_listened and is_majority_side
        self.is_outnumbered = has_listened and not is_majority_side
        if self.court:
            if not is_majority_side or census.followed_term > self._term:
                self._court = None
        elif not is_mass and self._must_relieve(now_ns, liveness):
            self._preside(now_ns, max(census.furthest, self._docket.position).term)
        elif self._is_quorate and is_majority(census.voters, census.running, wins_ties=wins_ties):
            self._elected_ns = self._elected_ns or now_ns
            route = entries[census.furthest_host].route if census.furthest_host else None
            last_term = max(census.furthest, self._docket.position).term
            if route and census.furthest > self._docket.position and now_ns - self._elected_ns < _CATCH_UP_NS:
                self._switchboard.send(now_ns, route, Catchup(self._follower.position))
            elif self._follower.hears_judge(now_ns):
                self._handover = _Handover(now_ns + _HANDOVER_NS, last_term)
            else:
                self._preside(now_ns, last_term)
        else:
            self._elected_ns = None

    def _preside(self, now_ns: int, last_term: int) -> None:
        self._term = ((last_term >> _TERM_BITS) + 1) << _TERM_BITS | self._instance % (1 << _TERM_BITS)
        self._elected_ns = self._handover = None
        self._docket.begin_term(self._name, self._term)
        self._follower.preside(now_ns)
        self._court = Court(now_ns, self._docket, self.evidence, self._to_mesh)

    def _push(self, now_ns: int) -> None:
        """Watchers and the other coordinators hear of a change at once, the rest with their next reply."""
        if self._pushed != self._docket.position:
            self._pushed = self._docket.position
            for route, testimony in self.evidence.watchers(now_ns):
                self._switchboard.send(
                    now_ns, route, self._docket.bulletin(testimony.position, presiding=True)
                )
