"""A coordinator's work on incidents: it takes every health report, and as the leader sends out the log."""

from collections.abc import Callable, Collection
from functools import partial

from huygens._incidents import Kind
from huygens.core.cluster.census import Census
from huygens.core.cluster.election import Election
from huygens.core.cluster.membership import Membership
from huygens.core.fabric.monitor import FabricMonitor
from huygens.core.incidents.evaluator import Evaluator
from huygens.core.incidents.liveness import Liveness
from huygens.core.incidents.log import IncidentLog
from huygens.core.incidents.observations import Observations
from huygens.core.incidents.tuning import INCIDENTS
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import Command, LogUpdate, Position
from huygens.core.protocol.transport import Transport

_GONE = Kind.HOST_DOWN, Kind.HOST_SUSPECT
_AGENTLESS = Kind.AGENT_STOPPED, Kind.AGENT_LOST, Kind.HOST_LEFT


class IncidentService:
    def __init__(
        self,
        membership: Membership,
        fabric: FabricMonitor,
        election: Election,
        log: IncidentLog,
        transport: Transport,
        to_mesh: Callable[[int], int],
    ) -> None:
        self.observations, self._fabric = Observations(membership), fabric
        self._election, self._log, self._transport, self._to_mesh = election, log, transport, to_mesh
        self._evaluator: Evaluator | None = None
        self._term = self._budget = self._usual_incidents = 0
        self._pushed = Position()

    @property
    def evaluator(self) -> Evaluator | None:
        """A new one for each of this coordinator's terms, and none between them."""
        if (term := self._election.term) != self._term:
            began_ns, self._term = self._election.term_began_ns, term
            self._evaluator = (
                Evaluator(began_ns, self._log, self.observations, self._fabric, self._to_mesh)
                if term
                else None
            )
        return self._evaluator

    def _writer(self, now_ns: int) -> Evaluator | None:
        """The evaluator, with the log set to date what it writes."""
        if evaluator := self.evaluator:
            self._log.time_ns = self._to_mesh(now_ns)
        return evaluator

    def liveness(self, now_ns: int) -> Liveness:
        return self.liveness_later(now_ns)()

    def liveness_later(self, now_ns: int) -> Callable[[], Liveness]:
        """The call does not read the log. Hosts that were lost just now still count toward a partition."""
        evaluator = self.evaluator
        settled = {
            each.host
            for each in self._log.open.values()
            if each.host
            and (
                each.kind in _AGENTLESS
                or (each.kind in _GONE and not (evaluator and evaluator.lifecycle.is_recent(now_ns, each)))
            )
        }
        return partial(Liveness, now_ns, self.observations, settled, self._still_down(now_ns))

    def _still_down(self, now_ns: int) -> dict[str, None]:
        """But for those that were lost just now, and may yet turn out to be a group.

        Alarms show that, and they do not wait for the report interval. So this time is not scaled by it.
        """
        mesh_ns, entries = self._to_mesh(now_ns), self.observations.membership.entries
        return {
            each.host: None
            for each in self._log.open.values()
            if each.kind == Kind.HOST_DOWN
            and each.host
            and (entry := entries.get(each.host))
            and INCIDENTS.recent_ns
            < mesh_ns - each.since_ns
            < now_ns - entry.seen_ns + INCIDENTS.in_flight_ns
        }

    def take_command(self, now_ns: int, route: Route, command: Command) -> None:
        if evaluator := self._writer(now_ns):
            answer = evaluator.commands.execute(now_ns, command)
            self._push(now_ns)
            self._transport.send(now_ns, route, answer)

    def update_for(self, name: str) -> LogUpdate | None:
        received = self.observations.reports.get(name)
        if not received or not self._election.term:
            return None
        update = self._log.update_after(received.health.position, from_leader=True)
        is_whole = update.reaches.serial == update.latest
        if received.health.watched or (is_whole and len(update.incidents) <= self._usual_incidents):
            return update
        self._budget -= len(update.incidents)
        return update if self._budget >= 0 else None

    def begin_step(self, now_ns: int, forgotten: Collection[str], forget_after_ns: int) -> None:
        self._budget = INCIDENTS.unwatched_per_step
        self._usual_incidents = INCIDENTS.usual_per_second * self.observations.membership.interval.seconds
        self.observations.prune()
        if evaluator := self._writer(now_ns):
            evaluator.remove(now_ns, forgotten, forget_after_ns)
            evaluator.remember_silent(now_ns)

    def evaluate_alarms(self, now_ns: int, liveness: Liveness) -> None:
        if evaluator := self._writer(now_ns):
            evaluator.evaluate_alarms(now_ns, liveness, is_mass=liveness.is_mass_loss(self._election.running))
            self._push(now_ns)

    def evaluate(self, now_ns: int, liveness: Liveness, census: Census) -> None:
        if evaluator := self._writer(now_ns):
            evaluator.evaluate(
                now_ns, liveness, census, is_mass=liveness.is_mass_loss(self._election.running)
            )
            self._push(now_ns)

    def _push(self, now_ns: int) -> None:
        """Watchers and the other coordinators get a change at once, the rest with their next reply."""
        if self._pushed != self._log.position:
            self._pushed = self._log.position
            for route, health in self.observations.watchers(now_ns):
                self._transport.send(now_ns, route, self._log.update_after(health.position, from_leader=True))
