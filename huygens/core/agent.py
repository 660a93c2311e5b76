"""What every host does: probes its neighbours, reports to the coordinators, and follows their replies."""

import dataclasses
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from huygens._keys import Key
from huygens._types import State
from huygens.core.actions import Action
from huygens.core.clock.following import consensus
from huygens.core.clock.mesh_clock import MeshClock
from huygens.core.clock.segment import Segment
from huygens.core.clock.system_clock import SystemClock
from huygens.core.cluster.coordinator_client import CoordinatorClient
from huygens.core.cluster.reference_role import ReferenceRole
from huygens.core.detector.link_monitor import LinkMonitor
from huygens.core.detector.reporter import HealthReporter
from huygens.core.incidents.replica import Replica, SavedReplica
from huygens.core.links.flow_table import FlowTable
from huygens.core.links.link import LocalHost
from huygens.core.links.plan import Reached
from huygens.core.links.table import Baselines, LinkTable
from huygens.core.probing.records import RecordQueue
from huygens.core.protocol.address import InterfaceAddress, LocalAddress, Route
from huygens.core.protocol.messages import (
    MAX_VALUE,
    ClockState,
    FlowChoice,
    Goodbye,
    Member,
    Reply,
    Report,
    Stamps,
    digest,
)
from huygens.core.protocol.transport import Entropy, Transport
from huygens.core.schedule import Turns
from huygens.core.settings import Settings
from huygens.core.tuning import CORE


class SavedState(NamedTuple):
    """What a daemon hands on to the next, beside the page."""

    members: tuple[tuple[Member, int], ...] = ()  # a coordinator's, each with how long it had been silent
    neighbours: tuple[Member, ...] = ()
    baselines: Baselines = ()
    incidents: SavedReplica | None = None
    reached: Reached = ()
    tcp_open: tuple[str, ...] = ()  # a coordinator's: the members whose TCP port works
    interfaces: tuple[InterfaceAddress, ...] = ()


class Agent:
    def __init__(
        self,
        now_ns: int,
        settings: Settings,
        keys: tuple[Key, ...],
        entropy: Entropy,
        restored: Segment | None,
        saved: SavedState,
        emit: Callable[[Action], None],
    ) -> None:
        self.settings, self._entropy, self._emit = settings, entropy, emit
        self.instance, self._epoch = self._draw(), self._draw()
        # The oscillator runs on through a restart, so the neighbours keep what they have learnt of it.
        self._oscillator = digest(settings.boot_id.encode()) | 1 if settings.boot_id else self._epoch
        self.transport = Transport(keys, entropy, emit)
        self.records = RecordQueue(now_ns)
        self.links = LinkTable(self.transport, settings, emit, saved.baselines, saved.reached)
        self.addresses = self.links.plan.addresses
        self.links.plan.assign(saved.neighbours)
        self.client = CoordinatorClient(now_ns, settings.coordinators, self.transport)
        self.mesh_clock = MeshClock(settings.max_drift, settings.max_bound_ns, restored, emit)
        self.system_clock = SystemClock()
        self.role = ReferenceRole(now_ns, settings, self.client, has_coordinated=bool(saved.members))
        self.monitor = LinkMonitor(self.links.all.values(), emit)
        self.replica = Replica(self.instance, saved.incidents, self.time_ns, self.client.interval)
        identity = settings.name, self.instance
        self.reporter = HealthReporter(
            now_ns, identity, self.monitor, self.records, self.replica, self.client, self.transport
        )
        self.flows = FlowTable(identity, self.links.all, self.transport)
        self.transport.own_port = settings.port
        self._neighbours_digest = 0
        self._reported: deque[tuple[int, int]] = deque(maxlen=4)  # when, and with which interval
        self._kept_out_ns: int | None = None
        self._has_exchanged = False  # since the last measurement

    def time_ns(self, raw_ns: int) -> int:
        """Mesh time, or failing that the system clock: incidents are dated whatever the state of sync."""
        segment = self.mesh_clock.segment
        line = segment.line if segment else self.system_clock.line()
        return min(max(line.at(raw_ns), 0), MAX_VALUE) if line else 0

    def set_addresses(
        self, now_ns: int, primary: tuple[LocalAddress, ...], interfaces: tuple[InterfaceAddress, ...]
    ) -> None:
        addresses, before = self.addresses, set(self.addresses.primary)
        addresses.update(primary, interfaces)
        if before and addresses.primary and before.isdisjoint(addresses.primary):
            self._epoch = self._draw()  # this may be a clone, with the memory of a host that still runs
            self.reporter.watch(now_ns)  # no replies come until the coordinators know that it is not
        self.links.follow_addresses(now_ns, self.own(now_ns))

    def note_report(self, now_ns: int, route: Route) -> None:
        """Some host takes this one for a coordinator."""
        self.role.reported_ns = now_ns
        if self.addresses.note_report(route):
            self.set_addresses(now_ns, self.addresses.given, self.addresses.interfaces)

    def own(self, now_ns: int) -> LocalHost:
        clock, can_relay = self.mesh_clock.clock(now_ns), self.client.can_relay(now_ns)
        name, uncertainty_ns = self.settings.name, self.records.nic_uncertainty_ns
        stale = None if clock else self.mesh_clock.followed_clock(now_ns)
        return LocalHost(
            name,
            self.instance,
            self._epoch,
            clock,
            can_relay,
            uncertainty_ns,
            self._oscillator,
            stale,
            self.records.last.needs_ptp,
        )

    def reconfigure(
        self, now_ns: int, coordinators: tuple[str, ...], references: tuple[str, ...] | None
    ) -> None:
        self.settings = dataclasses.replace(self.settings, coordinators=coordinators, references=references)
        self.client.relist(now_ns, coordinators)
        self.role.reconfigure(now_ns, self.settings)

    def stop(self, now_ns: int) -> None:
        """Says goodbye, so that this host's silence is not taken for loss or for a split."""
        goodbye = Goodbye(self.settings.name, self.instance, self.mesh_clock.solution_id)
        self.client.broadcast(now_ns, goodbye)
        for link in self.links.all.values():
            self.transport.send(now_ns, link.route, goodbye)
        self.mesh_clock.enter_holdover(now_ns)

    def _draw(self) -> int:
        return int.from_bytes(self._entropy(8)) >> 2 | 1

    def check_links(self, now_ns: int) -> None:
        self.links.take_arrivals(now_ns, self.records.take_arrivals(), self.records.last.rounds)
        self.reporter.update(now_ns)
        self.flows.leave_dead_routes(now_ns)
        for route, stamps in self.links.take_deferred(now_ns):
            self.take_stamps(now_ns, route, stamps)

    def exchange(self, now_ns: int) -> None:
        self._has_exchanged = True
        departures, clocks = self.records.take()
        for knot in self.system_clock.observe(clocks):
            self._emit(knot)
        self.links.take_departures(departures)
        self.check_links(now_ns)
        self.mesh_clock.review(now_ns)
        self.links.exchange(now_ns, self.own(now_ns))
        self.flows.exchange(now_ns, self.records.take_hops(), self.transport.hosts)
        self.role.review(now_ns)
        self.reporter.check_partition(now_ns, self.time_ns(now_ns))

    def measure(self, now_ns: int) -> None:
        if not self._has_exchanged:  # the cycle has slipped, and unread probes would count as lost
            self.check_links(now_ns)
        self._has_exchanged = False
        clock, stalled = self.mesh_clock.clock(now_ns), self.records.is_stalled(now_ns)
        self.links.measure(now_ns, clock, stalled=stalled)
        self.flows.leave_bad_routes(now_ns)
        if clock and (miss_ns := self.links.contradiction_ns(now_ns)):
            self.mesh_clock.void(now_ns, miss_ns)
            self._epoch = self._oscillator = self._draw()
            for link in self.links.all.values():
                link.restart(now_ns)
        elif self.mesh_clock.is_due_for_adjustment(now_ns) and self.records.is_running:
            self._follow_neighbours(now_ns, clock)

    def _follow_neighbours(self, now_ns: int, clock: ClockState | None) -> None:
        self.links.fit(now_ns, clock)
        if (own := self.mesh_clock.followed_clock(now_ns)) and (gaps := self.links.gaps(now_ns, own)):
            self.mesh_clock.adjust(now_ns, consensus(gaps), hears_all=self.links.hears_all(now_ns))

    def close_second(self, now_ns: int, turns: Turns) -> None:
        """Fits every link, and reports if it is this host's turn."""
        self.transport.sweep(now_ns)
        if not self.records.is_running:
            self.mesh_clock.enter_holdover(now_ns)
            return
        own = self.own(now_ns)
        edges = self.links.fit(now_ns, own.clock)
        if interval_s := turns.take_report(self.client.interval.seconds):
            paths = self.links.paths(now_ns, own, CORE.reported_window_ns) if turns.take_paths() else b""
            self._report(now_ns, interval_s, edges, paths)
        self.mesh_clock.wander_ppb2_per_s = (
            self.links.wander_ppb2_per_s() or self.mesh_clock.wander_ppb2_per_s
        )

    def _report(self, now_ns: int, interval_s: int, edges: bytes, paths: bytes) -> None:
        segment, target = self.mesh_clock.segment, self.mesh_clock.target
        self._reported.append((now_ns, interval_s))
        calm_flows, flows = self.flows.close(now_ns, stalled=self.records.is_stalled(now_ns))
        report = Report(
            member=self.addresses.member(self.settings),
            instance=self.instance,
            epoch=self._epoch,
            raw_ns=now_ns,
            solution_id=self.mesh_clock.solution_id,
            line=self.mesh_clock.line(now_ns),
            synced=self.mesh_clock.state(now_ns) == State.SYNCED,
            bound_ns=self.mesh_clock.own_bound_ns(now_ns),
            reference=self.role.reference(self.system_clock),
            edges=edges,
            paths=paths,
            neighbours_digest=self._neighbours_digest,
            inconsistent=self.links.inconsistent(now_ns),
            clock_summary=self.mesh_clock.clock_summary(now_ns, self.system_clock.line()),
            health=self.reporter.health(now_ns),
            tracking=target.tracking if target else None,
            holdover_ns=self.mesh_clock.holdover_ns,
            rate_error=segment.error_rate if segment else 0.0,
            restarted=bool(segment and not target),
            gained_ips=self.addresses.gained,
            knows_left=True,
            labels=self.settings.labels,
            calm_flows=calm_flows,
            flows=flows,
            interval_s=interval_s,
        )
        self.client.report(now_ns, report, self.links.relays(now_ns))

    def take_stamps(self, now_ns: int, route: Route, stamps: Stamps) -> None:
        kept_out_ns = self.client.interval.scaled(CORE.kept_out_ns)
        if self._kept_out_ns is not None and abs(now_ns - self._kept_out_ns) < kept_out_ns:
            return
        if link := self.links.receive(now_ns, self._epoch, route, stamps):
            self.links.exchange_with(now_ns, self.own(now_ns), link)
        self.flows.take_troubled(now_ns, route, stamps)

    def take_flow_choice(self, now_ns: int, route: Route, choice: FlowChoice) -> None:
        if link := self.flows.take_choice(route, choice):
            self.links.exchange_with(now_ns, self.own(now_ns), link)

    def take_reply(self, now_ns: int, route: Route, reply: Reply) -> None:
        self.client.receive(now_ns, route, reply, self.instance)
        if reply.clash:
            if not self.client.is_led(now_ns):
                self._keep_out(now_ns)
            return
        if reply.log_update:
            self.reporter.receive(now_ns, route, reply.log_update, relayed=reply.relayed)
        if reply.neighbours is not None:
            self._neighbours_digest = reply.neighbours_digest
            self.links.plan.assign(reply.neighbours)
        self._follow_nat()
        self.flows.offer_routes(now_ns, route, reply)
        # A target for another report may be that of another host with this name.
        reported_s = (target := reply.target) and dict(self._reported).get(target.line.raw_ns)
        if not target or not reported_s or not self.records.is_running:
            return
        if self.mesh_clock.follow(now_ns, target, max(reported_s, reply.interval_s)):
            self.client.followed(now_ns, route, reply)

    def _follow_nat(self) -> None:
        plan, nat_ip, routes = self.links.plan, self.client.nat_ip(), self.client.routes_by_name()
        if (nat_ip, routes) != (self.addresses.nat_ip, plan.coordinator_routes):
            self.addresses.nat_ip, plan.coordinator_routes = nat_ip, routes
            self.transport.own_port = 0 if nat_ip else self.settings.port
            plan.assign()

    def _keep_out(self, now_ns: int) -> None:
        """Another host has this name. The page may be a copy of that one's, and the links are that one's."""
        self._kept_out_ns, self._neighbours_digest = now_ns, 0
        self.links.drop_all()
        if self.mesh_clock.segment and not self.mesh_clock.segment.void:
            self.mesh_clock.void(now_ns)
