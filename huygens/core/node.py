"""One daemon's core: datagrams, probe records and the time go in, and actions come out.

It passes each to the agent, or to the coordinator that it starts when some host reports here. Every `now_ns`
is a reading of the host's raw oscillator.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from huygens._keys import Key
from huygens._units import SECOND
from huygens.core.actions import Action
from huygens.core.agent import Agent, SavedState
from huygens.core.clock.segment import Segment
from huygens.core.cluster.relay import Relay
from huygens.core.detector.link_state import TcpResult
from huygens.core.probing.records import Batch
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import (
    Answer,
    Brief,
    Catchup,
    Command,
    FlowChoice,
    Forward,
    Goodbye,
    HealthReport,
    LogUpdate,
    MtuProbe,
    Query,
    Reply,
    Report,
    Routes,
    Stamps,
    TraceProbe,
    host_id,
)
from huygens.core.protocol.transport import Entropy
from huygens.core.queries.router import QueryRouter
from huygens.core.schedule import Schedule, Task
from huygens.core.settings import Settings

if TYPE_CHECKING:
    from huygens.core.coordinator.server import Coordinator


def _has_come(due_ns: int | None, now_ns: int) -> bool:
    """An instant far ahead means that the oscillator jumped back."""
    return due_ns is not None and not 0 < due_ns - now_ns < 2 * SECOND


class Node:
    def __init__(
        self,
        now_ns: int,
        settings: Settings,
        keys: tuple[Key, ...],
        entropy: Entropy,
        restored: Segment | None = None,
        saved: SavedState | None = None,
    ) -> None:
        self._entropy, self._saved = entropy, saved or SavedState()
        self._actions: list[Action] = []
        agent = self.agent = Agent(
            now_ns, settings, keys, entropy, restored, self._saved, self._actions.append
        )
        self.coordinator: Coordinator | None = None
        self._relay = Relay(agent.client, agent.transport)
        self._queries = QueryRouter(
            agent.links, agent.flows.tracer, agent.client, agent.replica, agent.transport
        )
        self._schedule = Schedule(now_ns, host_id(settings.name))

    @property
    def next_tick_ns(self) -> int:
        coordinator, next_ns = self.coordinator, self._schedule.next_ns
        if coordinator and coordinator.has_work:
            return 0
        return min(
            next_ns, self.agent.monitor.due_ns or next_ns, (coordinator and coordinator.due_ns) or next_ns
        )

    def saved_state(self, now_ns: int) -> SavedState:
        links, membership = self.agent.links, self.coordinator and self.coordinator.membership
        return SavedState(
            membership.saved(now_ns) if membership else self._saved.members,
            links.plan.neighbours,
            links.baselines(),
            self.agent.replica.saved(),
            links.plan.reached,
            tuple(sorted(membership.tcp_open)) if membership else self._saved.tcp_open,
            self.agent.addresses.worth_saving() if self.agent.addresses.primary else self._saved.interfaces,
        )

    def state_version(self) -> object:
        """Changes when the state is worth saving again. A baseline's small moves are not."""
        links = self.agent.links
        slow = [(name, network, baseline.is_slow) for name, network, baseline in links.baselines()]
        members = self.coordinator and (
            self.coordinator.membership.changes,
            self.coordinator.membership.tcp_changes,
        )
        return members, links.plan.neighbours, links.plan.reached, self.agent.addresses.secondary, slow

    def take_actions(self) -> Sequence[Action]:
        if not self._actions:
            return ()
        actions = self._actions.copy()
        self._actions.clear()
        return actions

    def reconfigure(
        self, now_ns: int, coordinators: tuple[str, ...], references: tuple[str, ...] | None
    ) -> None:
        self.agent.reconfigure(now_ns, coordinators, references)
        if self.coordinator:
            self.coordinator.membership.references = references

    def alarm(self, now_ns: int) -> None:
        """Some peer's probes have stopped. A tick is then due."""
        self.agent.monitor.due_ns = now_ns

    def tick(self, now_ns: int, batch: Batch, answers: Iterable[tuple[int, TcpResult]]) -> None:
        agent, coordinator = self.agent, self.coordinator
        agent.records.add(now_ns, batch)
        agent.monitor.take_answers(now_ns, answers)
        if _has_come(agent.monitor.due_ns, now_ns):
            agent.check_links(now_ns)
        if reply := agent.client.latest(now_ns):
            self._schedule.turns.hosts = agent.transport.hosts = reply.hosts
        segment = agent.mesh_clock.segment
        for task in self._schedule.take_due(now_ns, segment.line.at(now_ns) if segment else now_ns):
            if task == Task.EXCHANGE:
                agent.exchange(now_ns)
            elif task == Task.MEASURE:
                agent.measure(now_ns)
            elif task == Task.REPORT:
                agent.close_second(now_ns, self._schedule.turns)
            elif coordinator:
                agent.reporter.is_standby = agent.client.own_rank is not None
                coordinator.step_if_due(now_ns)
        if coordinator:
            if _has_come(coordinator.due_ns, now_ns):
                coordinator.evaluate_alarms(now_ns)
            coordinator.work(now_ns)

    def receive(self, now_ns: int, source: Route, datagram: bytes) -> None:
        agent, coordinator = self.agent, self.coordinator
        route, message = agent.transport.receive(now_ns, source, datagram) or (source, None)
        match message:  # the commonest first
            case Brief():
                agent.role.reported_ns = now_ns
                if coordinator:
                    coordinator.take_brief(now_ns, route, message)
            case None:
                pass
            case Report():
                agent.note_report(now_ns, route)
                (coordinator or self._start_coordinator(now_ns)).take_report(now_ns, route, message)
            case Stamps():
                agent.take_stamps(now_ns, route, message)
            case Reply() if message.to == agent.settings.name:
                agent.take_reply(now_ns, route, message)
            case Reply():
                self._relay.pass_back(now_ns, message)
            case Forward():
                self._relay.forward(now_ns, route, message.report)
            case Goodbye():
                agent.links.mark_stopped(message)
                if coordinator:
                    coordinator.take_goodbye(now_ns, message)
            case MtuProbe():
                agent.links.receive_mtu_probe(message)
            case FlowChoice():
                agent.take_flow_choice(now_ns, route, message)
            case TraceProbe():
                agent.flows.take_trace(now_ns, route, message)
            case Routes() if coordinator:
                coordinator.take_routes(message)
            case HealthReport() if coordinator:
                coordinator.take_alarm(now_ns, message)
            case Command() if coordinator:
                coordinator.incidents.take_command(now_ns, route, message)
            case LogUpdate():
                agent.reporter.receive(now_ns, route, message)
            case Catchup():
                from_leader = bool(coordinator and coordinator.election.term)
                agent.reporter.share(now_ns, route, message.position, from_leader=from_leader)
            case Query():
                self._queries.receive(
                    now_ns, agent.own(now_ns), route, message, coordinator.tables if coordinator else None
                )
            case Answer() if not self._queries.pass_back(now_ns, message):
                self._actions.append(message)

    def ask(self, now_ns: int, query: Query | Command) -> bool:
        """Sends a question once; an Answer action may follow. False if there is nobody to ask."""
        if isinstance(query, Command):
            self.agent.client.broadcast(now_ns, query)
            return True
        if isinstance(result := self._queries.ask(now_ns, self.agent.own(now_ns), query), Answer):
            self._actions.append(result)
        return bool(result)

    def _start_coordinator(self, now_ns: int) -> "Coordinator":
        from huygens.core.coordinator.server import Coordinator  # brings in numpy and scipy

        self.coordinator = Coordinator(now_ns, self.agent, self._saved, self._entropy, self._actions.append)
        self._schedule.add(now_ns, Task.SOLVE)
        return self.coordinator
