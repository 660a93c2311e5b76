"""Decides whether this coordinator presides, and gets its docket to the hosts.

Every coordinator hears all the testimony. The one with most of the votes presides. When the evidence is
against that one, the next in line takes over at once, without waiting for votes. None of this needs sync.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

from huygens._incidents import Kind
from huygens._units import MS, SECOND, US
from huygens.core.cluster.census import Census, is_mass_loss
from huygens.core.cluster.coordinator_client import CoordinatorClient
from huygens.core.cluster.membership import Membership
from huygens.core.cluster.quorum import is_majority
from huygens.core.incidents.evaluator import Evaluator
from huygens.core.incidents.liveness import Liveness
from huygens.core.incidents.observations import Observations
from huygens.core.incidents.replica import Replica
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import Catchup, Command, HealthReport, LogUpdate, Position
from huygens.core.protocol.transport import Transport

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
_INCIDENTS_PER_SECOND = 20_000  # for hosts that nobody watches. Past that they lag, until somebody does.
_GONE = Kind.HOST_DOWN, Kind.HOST_SUSPECT
_AGENTLESS = Kind.AGENT_STOPPED, Kind.AGENT_LOST


class _Handover(NamedTuple):
    due_ns: int
    last_term: int


class IncidentService:
    def __init__(
        self,
        now_ns: int,
        identity: tuple[str, int],
        membership: Membership,
        replica: Replica,
        client: CoordinatorClient,
        transport: Transport,
        to_mesh: Callable[[int], int],
    ) -> None:
        self.observations = Observations(membership)
        self.is_minority = False
        self._hearing_ns: int | None = None
        self._handover: _Handover | None = None
        self._name, self._instance = identity
        self._replica, self._incident_log = replica, replica.incident_log
        self._client, self._transport, self._to_mesh = client, transport, to_mesh
        self._evaluator: Evaluator | None = None
        self._term = self._running = self._findings = self._budget = 0
        self._started_ns = self._stepped_ns = self._stalled_until_ns = now_ns
        self._elected_ns: int | None = None
        self._is_quorate = False
        self._pushed = Position()

    @property
    def evaluator(self) -> Evaluator | None:
        """None unless it presides. It stops the moment that this host follows a later judge."""
        if self._replica.position.term != self._term:
            self._evaluator = None
        return self._evaluator

    @property
    def due_ns(self) -> int | None:
        return min(filter(None, (self._hearing_ns, self._handover and self._handover.due_ns)), default=None)

    def wake(self, now_ns: int) -> None:
        self._hearing_ns = self._hearing_ns or now_ns + _GATHER_NS + self._findings * _GATHER_PER_FINDING_NS

    def take_alarm(self, now_ns: int, health: HealthReport) -> None:
        if self.observations.take(now_ns, health) and health.findings:
            self.wake(now_ns)

    def take_command(self, now_ns: int, route: Route, command: Command) -> None:
        if self.evaluator:
            answer = self.evaluator.commands.execute(now_ns, command)
            self._push(now_ns)
            self._transport.send(now_ns, route, answer)

    def log_update_for(self, name: str) -> LogUpdate | None:
        received = self.observations.reports.get(name)
        if not self.evaluator or not received:
            return None
        log_update = self._incident_log.log_update(received.health.position, from_leader=True)
        if log_update.incidents and not received.health.watched:
            self._budget -= len(log_update.incidents)
            return log_update if self._budget >= 0 else None
        return log_update

    def _settled(self, now_ns: int) -> set[str]:
        """The hosts known to be gone, apart from those lost so lately that they count toward a partition."""
        evaluator = self.evaluator
        return {
            incident.host
            for incident in self._incident_log.open.values()
            if incident.host
            and (
                incident.kind in _AGENTLESS
                or (
                    incident.kind in _GONE
                    and not (evaluator and evaluator.lifecycle.is_recent(now_ns, incident))
                )
            )
        }

    def _is_mass(self, liveness: Liveness, settled: Collection[str]) -> bool:
        entries = self.observations.membership.entries
        lost = sum(name not in settled and not entries[name].departed for name in liveness.lost)
        return is_mass_loss(lost, self._running)

    def _is_stalled(self, now_ns: int) -> bool:
        """After a stall, old messages pass for fresh, and hosts whose messages are unread for silent."""
        if abs(now_ns - self._stepped_ns) > _STALLED_NS:
            self._stepped_ns, self._stalled_until_ns = now_ns, now_ns + SECOND // 2
        return now_ns < self._stalled_until_ns

    def evaluate_alarms(self, now_ns: int) -> None:
        """Call when `due_ns` has come."""
        self._hearing_ns = None
        is_stalled = self._is_stalled(now_ns)
        if (handover := self._handover) and not 0 < handover.due_ns - now_ns <= _HANDOVER_NS:
            self._handover = None
            if not is_stalled and self._incident_log.position.term <= handover.last_term:
                self._preside(now_ns, handover.last_term)
        if is_stalled:
            return
        settled = self._settled(now_ns)
        liveness = Liveness(now_ns, self.observations, settled)
        self._findings, is_mass = liveness.findings, self._is_mass(liveness, settled)
        if not self.evaluator and not is_mass and self._must_relieve(now_ns, liveness):
            self._preside(now_ns, self._incident_log.position.term)
        if self.evaluator:
            self.evaluator.evaluate_alarms(now_ns, liveness, is_mass=is_mass)
            self._push(now_ns)

    def step(self, now_ns: int, forgotten: Collection[str], forget_after_ns: int) -> None:
        """Call once a second."""
        is_stalled, self._stepped_ns, self._budget = self._is_stalled(now_ns), now_ns, _INCIDENTS_PER_SECOND
        self.observations.prune()
        if self.evaluator:
            self.evaluator.remove(now_ns, forgotten, forget_after_ns)
        if is_stalled:
            return
        settled = self._settled(now_ns)
        liveness = Liveness(now_ns, self.observations, settled)
        census = Census(now_ns, self.observations, liveness, settled)
        self._findings, self._running = liveness.findings, census.running
        is_mass = self._is_mass(liveness, settled)
        self._take_or_leave_chair(now_ns, liveness, census, settled, is_mass=is_mass)
        if self.evaluator:
            self._replica.lead(now_ns)
            self.evaluator.evaluate(now_ns, liveness, census, is_mass=is_mass)
            self._push(now_ns)

    def _is_next_in_line(self, now_ns: int, liveness: Liveness) -> bool:
        ahead = self._client.ahead(now_ns)
        return ahead is not None and not any(map(liveness.is_heard, ahead))

    def _must_relieve(self, now_ns: int, liveness: Liveness) -> bool:
        incident_service, heard_ns = self._incident_log.leader, self._replica.heard_ns
        entry = self.observations.membership.entries.get(incident_service)
        if not entry or not self._is_quorate or not heard_ns or now_ns - heard_ns > _STANDING_BY_NS:
            return False
        is_gone = (
            entry.departed
            or liveness.absent_for_ns(incident_service) >= _DESERTED_NS
            or (incident_service in liveness.lost and liveness.verdict(incident_service) is not None)
        )
        return is_gone and self._is_next_in_line(now_ns, liveness)

    def _take_or_leave_chair(
        self, now_ns: int, liveness: Liveness, census: Census, settled: Collection[str], *, is_mass: bool
    ) -> None:
        incident_service, entries = self._incident_log.leader, self.observations.membership.entries
        is_vacant = (
            incident_service not in entries
            or entries[incident_service].departed
            or incident_service in settled
            or incident_service in liveness.absent
        )
        wins_ties = (
            self._client.own_rank == 0
            if not incident_service
            else incident_service == self._name or (is_vacant and self._is_next_in_line(now_ns, liveness))
        )
        has_listened = now_ns - self._started_ns >= _LISTEN_NS or (
            bool(incident_service) and 1 < census.present == census.running
        )
        is_majority_side = is_majority(census.present, census.running, wins_ties=wins_ties)
        self._is_quorate = has_listened and is_majority_side
        self.is_minority = has_listened and not is_majority_side
        if self.evaluator:
            if not is_majority_side or census.followed_term > self._term:
                self._evaluator = None
        elif not is_mass and self._must_relieve(now_ns, liveness):
            self._preside(now_ns, max(census.furthest, self._incident_log.position).term)
        elif self._is_quorate and is_majority(census.voters, census.running, wins_ties=wins_ties):
            self._elected_ns = self._elected_ns or now_ns
            route = entries[census.furthest_host].route if census.furthest_host else None
            last_term = max(census.furthest, self._incident_log.position).term
            if (
                route
                and census.furthest > self._incident_log.position
                and now_ns - self._elected_ns < _CATCH_UP_NS
            ):
                self._transport.send(now_ns, route, Catchup(self._replica.position))
            elif self._replica.is_current(now_ns):
                self._handover = _Handover(now_ns + _HANDOVER_NS, last_term)
            else:
                self._preside(now_ns, last_term)
        else:
            self._elected_ns = None

    def _preside(self, now_ns: int, last_term: int) -> None:
        self._term = ((last_term >> _TERM_BITS) + 1) << _TERM_BITS | self._instance % (1 << _TERM_BITS)
        self._elected_ns = self._handover = None
        self._incident_log.begin_term(self._name, self._term)
        self._replica.lead(now_ns)
        self._evaluator = Evaluator(now_ns, self._incident_log, self.observations, self._to_mesh)

    def _push(self, now_ns: int) -> None:
        """Watchers and the other coordinators hear of a change at once, the rest with their next reply."""
        if self._pushed != self._incident_log.position:
            self._pushed = self._incident_log.position
            for route, health in self.observations.watchers(now_ns):
                self._transport.send(
                    now_ns, route, self._incident_log.log_update(health.position, from_leader=True)
                )
