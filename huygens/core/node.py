"""One host's whole protocol: datagrams, probe records and the time go in, and actions come out.

Every `now_ns` is a reading of the host's raw oscillator.
"""

import dataclasses
from collections import deque
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from huygens._keys import Key
from huygens._types import State
from huygens._units import SECOND
from huygens.core.actions import Action, TcpResult
from huygens.core.clock.mesh_clock import MeshClock
from huygens.core.clock.segment import Segment
from huygens.core.clock.system_clock import SystemClock
from huygens.core.cluster.coordinator_client import CoordinatorClient
from huygens.core.cluster.reference_role import ReferenceRole
from huygens.core.detector.reporter import HealthReporter
from huygens.core.incidents.replica import SavedReplica
from huygens.core.links.link import LocalHost
from huygens.core.links.table import Baselines, LinkTable
from huygens.core.probing.records import Batch, RecordQueue
from huygens.core.protocol import messages
from huygens.core.protocol.address import LocalAddress, Route, is_loopback
from huygens.core.protocol.messages import (
    Answer,
    Catchup,
    Command,
    Forward,
    Goodbye,
    HealthReport,
    LogUpdate,
    Member,
    MtuProbe,
    PathQuestion,
    Query,
    Reply,
    Report,
    Stamps,
)
from huygens.core.protocol.transport import Entropy, Transport
from huygens.core.queries.responder import QueryResponder
from huygens.core.schedule import Schedule, Step
from huygens.core.settings import Settings

if TYPE_CHECKING:
    from huygens.core.coordinator import Coordinator

DEFAULT_NETWORK = "default"
REPORTED_WINDOW_NS = 10 * SECOND
_RESUMED_WITHIN_NS = 10 * SECOND
_KEPT_OUT_NS = 3 * SECOND


class SavedState(NamedTuple):
    """What a daemon hands on to the next, beside the page."""

    members: tuple[tuple[Member, int], ...] = ()  # a coordinator's roster, each with how long it was silent
    neighbours: tuple[Member, ...] = ()
    baselines: Baselines = ()
    incidents: SavedReplica | None = None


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
        memory: SavedState | None = None,
    ) -> None:
        self.settings, self._entropy, self._memory = settings, entropy, memory or SavedState()
        self._out: list[Action] = []
        self._instance, self._epoch = self._draw(), self._draw()
        # The oscillator runs on through a restart, so the neighbours keep what they have learnt of it.
        self._oscillator = messages.digest(settings.boot_id.encode()) | 1 if settings.boot_id else self._epoch
        self.transport = Transport(keys, entropy, self._out)
        self.links = LinkTable(self.transport, settings, self._out, self._memory.baselines)
        self.links.assign(self._memory.neighbours)
        self.client = CoordinatorClient(now_ns, settings.coordinators, self.transport)
        self.mesh_clock = MeshClock(settings.max_drift, settings.max_bound_ns, restored, self._out)
        self.system_clock, self.feed = SystemClock(), RecordQueue(now_ns)
        self.coordinator: Coordinator | None = None
        self.role = ReferenceRole(now_ns, settings, self.client, has_coordinated=bool(self._memory.members))
        self.reporter = HealthReporter(
            now_ns,
            (settings.name, self._instance),
            self.links,
            self.feed,
            self.client,
            self.transport,
            self._out,
            self._memory.incidents,
            self._forget,
        )
        self._responder = QueryResponder(self.links, self.transport)
        self._cycle = Schedule(now_ns, messages.host_id(settings.name))
        self._neighbours_digest = 0
        self._found_addresses: tuple[LocalAddress, ...] = ()
        self._outer_address: tuple[LocalAddress, ...] = ()
        self._is_hidden = False
        self._reported_ns: deque[int] = deque(maxlen=4)
        self._kept_out_ns: int | None = None

    @property
    def next_tick_ns(self) -> int:
        coordinator, never_ns = self.coordinator, self._cycle.next_ns
        if coordinator and coordinator.has_replies:
            return 0
        hearing_ns = coordinator.incident_service.due_ns if coordinator else None
        return min(never_ns, self.reporter.link_monitor.due_ns or never_ns, hearing_ns or never_ns)

    def memory(self, now_ns: int) -> SavedState:
        members = self._memory.members
        if self.coordinator:
            entries = self.coordinator.membership.entries.values()
            members = tuple((each.member, max(now_ns - each.seen_ns, 0)) for each in entries)
        return SavedState(
            members, self.links.neighbours, self.links.baselines(), self.reporter.replica.saved()
        )

    def time_ns(self, raw_ns: int) -> int:
        """Mesh time, or failing that the system clock: incidents are dated whatever the state of sync."""
        segment = self.mesh_clock.segment
        line = segment.line if segment else self.system_clock.line()
        return min(max(line.at(raw_ns), 0), messages.MAX_VALUE) if line else 0

    def take_actions(self) -> Sequence[Action]:
        if not self._out:
            return ()
        actions = self._out.copy()
        self._out.clear()
        return actions

    def set_addresses(self, addresses: tuple[LocalAddress, ...]) -> None:
        self._found_addresses = addresses
        self._is_hidden = bool(addresses) and all(
            each.network == DEFAULT_NETWORK and is_loopback(each.ip) for each in addresses
        )
        addresses += tuple(each for each in self._outer_address if each not in addresses)
        if addresses != self.links.addresses:
            if self.links.addresses and not set(addresses) & set(self.links.addresses):
                self._epoch = self._draw()  # this may be a clone, with the memory of a host that still runs
            self.links.addresses = addresses
            self.links.assign()

    def own(self, now_ns: int) -> LocalHost:
        clock, can_relay = self.mesh_clock.clock(now_ns), self.client.can_relay(now_ns)
        name, uncertainty_ns = self.settings.name, self.feed.nic_uncertainty_ns
        return LocalHost(
            name, self._instance, self._epoch, clock, can_relay, uncertainty_ns, self._oscillator
        )

    def reconfigure(
        self, now_ns: int, coordinators: tuple[str, ...], references: tuple[str, ...] | None
    ) -> None:
        self.settings = dataclasses.replace(self.settings, coordinators=coordinators, references=references)
        self.client.relist(now_ns, coordinators)
        self.role.reconfigure(now_ns, self.settings)
        if self.coordinator:
            self.coordinator.membership.references = references

    def is_reference(self, now_ns: int) -> bool:
        return self.role.is_reference(now_ns)

    def alarm(self, now_ns: int) -> None:
        """Some peer's probes have stopped. A tick is then due."""
        self.reporter.link_monitor.due_ns = now_ns

    def tick(self, now_ns: int, batch: Batch, answers: Iterable[tuple[int, TcpResult]]) -> None:
        self.feed.add(now_ns, batch)
        self.reporter.link_monitor.take_answers(now_ns, answers)
        if _has_come(self.reporter.link_monitor.due_ns, now_ns):
            self._listen(now_ns)
        segment, reply = self.mesh_clock.segment, self.client.latest(now_ns)
        mesh_ns = segment.line.at(now_ns) if segment else now_ns
        if reply:
            self._cycle.hosts = reply.hosts
        for step in self._cycle.take_due(now_ns, mesh_ns):
            if step == Step.EXCHANGE:
                self._exchange(now_ns)
            elif step == Step.DIGEST:
                self._digest(now_ns)
            elif step == Step.REPORT:
                self._report(now_ns)
            elif self.coordinator:
                self.reporter.is_standby = self.client.own_rank is not None
                can_relay, is_unopposed = self.client.can_relay(now_ns), self.client.is_unopposed(now_ns)
                self.coordinator.step(now_ns, can_relay=can_relay, is_unopposed=is_unopposed)
        if self.coordinator:
            if _has_come(self.coordinator.incident_service.due_ns, now_ns):
                self.coordinator.incident_service.evaluate_alarms(now_ns)
            self.coordinator.send_replies(now_ns)

    def receive(self, now_ns: int, source: Route, datagram: bytes) -> None:
        route, message = self.transport.receive(now_ns, source, datagram) or (source, None)
        match message:  # the commonest first
            case None:
                pass
            case Report():
                self._coordinate(now_ns, route, message)
            case Stamps() if self._kept_out_ns is not None and abs(now_ns - self._kept_out_ns) < _KEPT_OUT_NS:
                pass
            case Stamps():
                if link := self.links.receive(now_ns, self._epoch, route, message):
                    self.links.exchange_with(now_ns, self.own(now_ns), link)
            case Reply() if message.to == self.settings.name:
                self._take_reply(now_ns, route, message)
            case Reply():
                self.client.pass_back(now_ns, message)
            case Forward():
                self.client.forward(now_ns, route, message.report)
            case Goodbye():
                self.links.mark_stopped(message)
                if self.coordinator:
                    self.coordinator.membership.mark_stopped(message)
                    self.coordinator.incident_service.wake(now_ns)
            case MtuProbe():
                self.links.receive_mtu_probe(message)
            case HealthReport() if self.coordinator:
                self.coordinator.incident_service.take_alarm(now_ns, message)
            case Command() if self.coordinator:
                self.coordinator.incident_service.take_command(now_ns, route, message)
            case LogUpdate():
                self.reporter.receive(now_ns, route, message)
            case Catchup():
                is_leader = bool(self.coordinator and self.coordinator.incident_service.evaluator)
                self.reporter.share(now_ns, route, message.position, from_leader=is_leader)
            case Query():
                membership = self.coordinator.membership if self.coordinator else None
                self._responder.receive(now_ns, self.own(now_ns), route, message, membership)
            case Answer() if not self._responder.pass_back(now_ns, message):
                self._out.append(message)

    def ask(self, now_ns: int, query: Query | Command) -> bool:
        """Sends a question once; an Answer action may follow. False if there is nobody to ask."""
        replica = self.reporter.replica
        if isinstance(query, Command):
            self.client.broadcast(now_ns, query)
            return True
        if query.question == "members" and replica.route and replica.is_current(now_ns):
            self.transport.send(now_ns, replica.route, query)
            return True
        if answer := self._responder.ask_locally(now_ns, self.own(now_ns), query):
            self._out.append(answer)
            return True
        route, question = self.client.voted_route(now_ns), query.question
        if (
            not route
            and isinstance(question, PathQuestion)
            and (link := self._responder.link_to(question.dst, question))
        ):
            route = link.route
        if route:
            self.transport.send(now_ns, route, query)
        return route is not None

    def stop(self, now_ns: int) -> None:
        """Says goodbye, so that this host's silence is not taken for loss or for a split."""
        goodbye = Goodbye(self.settings.name, self._instance, self.mesh_clock.solution_id)
        self.client.broadcast(now_ns, goodbye)
        for link in self.links.all.values():
            self.transport.send(now_ns, link.route, goodbye)
        self.mesh_clock.coast(now_ns)

    def _draw(self) -> int:
        return int.from_bytes(self._entropy(8)) >> 2 | 1

    def _forget(self, name: str) -> None:
        if self.coordinator:
            self.coordinator.membership.forget(name)

    def _listen(self, now_ns: int) -> None:
        self.links.take_arrivals(now_ns, self.feed.take_arrivals(), self.feed.last.rounds)
        self.reporter.update(now_ns)

    def _exchange(self, now_ns: int) -> None:
        departures, clocks = self.feed.take()
        self._out += self.system_clock.observe(*clocks)
        self.links.take_departures(departures)
        self._listen(now_ns)
        self.mesh_clock.review(now_ns)
        self.links.exchange(now_ns, self.own(now_ns))
        self.role.review(now_ns)
        self.reporter.check_partition(now_ns, self.time_ns(now_ns))

    def _digest(self, now_ns: int) -> None:
        clock, stalled = self.mesh_clock.clock(now_ns), self.feed.is_stalled(now_ns)
        for link in self.links.all.values():
            link.digest(now_ns, clock, stalled=stalled)
        if clock and (miss_ns := self.links.contradiction_ns(now_ns)):
            self.mesh_clock.void(now_ns, miss_ns)
            self._epoch = self._oscillator = self._draw()
            for link in self.links.all.values():
                link.restart()

    def _report(self, now_ns: int) -> None:
        self.transport.sweep(now_ns)
        if not self.feed.is_running:
            self.mesh_clock.coast(now_ns)
            return
        own, settings = self.own(now_ns), self.settings
        addresses = tuple((each.network, each.ip) for each in self.links.addresses)
        with_paths, segment, target = (
            self._cycle.take_turn_for_paths(),
            self.mesh_clock.segment,
            self.mesh_clock.target,
        )
        self._reported_ns.append(now_ns)
        report = Report(
            member=Member(settings.name, settings.boot_id, settings.port, addresses),
            instance=self._instance,
            epoch=self._epoch,
            raw_ns=now_ns,
            solution_id=self.mesh_clock.solution_id,
            line=self.mesh_clock.line(now_ns),
            synced=self.mesh_clock.state(now_ns) == State.SYNCED,
            bound_ns=self.mesh_clock.own_bound_ns(now_ns),
            reference=self.role.reference(self.system_clock),
            edges=self.links.fit(now_ns, own.clock),
            paths=self.links.paths(now_ns, own, REPORTED_WINDOW_NS) if with_paths else b"",
            neighbours_digest=self._neighbours_digest,
            inconsistent=self.links.inconsistent(now_ns),
            clock_summary=self.mesh_clock.clock_summary(now_ns, self.system_clock.line()),
            health=self.reporter.health(now_ns),
            tracking=target.tracking if target else None,
            holdover_ns=self.mesh_clock.holdover_ns,
            rate_error=segment.error_rate if segment else 0.0,
            restarted=bool(segment and not target),
        )
        self.client.report(now_ns, report, self.links.relays(now_ns))

    def _take_reply(self, now_ns: int, route: Route, reply: Reply) -> None:
        self.client.receive(now_ns, route, reply, self._instance)
        if reply.clash:
            if not self.client.is_led(now_ns):
                self._keep_out(now_ns)
            return
        if reply.log_update:
            self.reporter.receive(now_ns, route, reply.log_update, relayed=reply.relayed)
        if reply.neighbours is not None:
            self._neighbours_digest = reply.neighbours_digest
            self.links.assign(reply.neighbours)
        # A target for another report may be that of another host with this name.
        is_ours = reply.target and reply.target.line.raw_ns in self._reported_ns
        if reply.target and is_ours and self.feed.is_running and self.mesh_clock.follow(now_ns, reply.target):
            self.client.followed(now_ns, route, reply)

    def _keep_out(self, now_ns: int) -> None:
        """Another host has this name. The page may be a copy of that one's, and the links are that one's."""
        self._kept_out_ns, self._neighbours_digest = now_ns, 0
        self.links.drop_all()
        if self.mesh_clock.segment and not self.mesh_clock.segment.void:
            self.mesh_clock.void(now_ns)

    def _coordinate(self, now_ns: int, route: Route, report: Report) -> None:
        if not self.coordinator:
            from huygens.core.cluster.membership import Membership
            from huygens.core.coordinator import Coordinator  # brings in scipy
            from huygens.core.incidents.service import IncidentService

            segment, identity = self.mesh_clock.segment, (self.settings.name, self._instance)
            membership, replica = (
                Membership(now_ns, self._memory.members, self.settings),
                self.reporter.replica,
            )
            incident_service = IncidentService(
                now_ns, identity, membership, replica, self.client, self.transport, self.time_ns
            )
            resumes = bool(segment and abs(now_ns - segment.synced_until_ns) < _RESUMED_WITHIN_NS)
            self.coordinator = Coordinator(
                now_ns,
                self.settings,
                self._instance,
                incident_service,
                self.transport,
                self._entropy,
                resumes=resumes,
            )
            self._cycle.add(now_ns, Step.SOLVE)
        if self._is_hidden and not self._outer_address and not is_loopback(route.local):
            # Debian resolves a host's own name to loopback, but a report shows where others find us.
            self._outer_address = (LocalAddress(DEFAULT_NETWORK, route.local, route.interface),)
            self.set_addresses(self._found_addresses)
        self.role.reported_ns = now_ns
        self.coordinator.receive(now_ns, route, report)
