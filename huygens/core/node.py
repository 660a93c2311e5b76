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
from huygens.core import messages
from huygens.core.actions import Action, Knocked
from huygens.core.address import LocalAddress, Route, is_loopback
from huygens.core.cycle import Cycle, Step
from huygens.core.desk import Desk
from huygens.core.health.follower import Saved
from huygens.core.health.witness import Witness
from huygens.core.link import Self
from huygens.core.links import Baselines, Links
from huygens.core.messages import (
    Answer,
    Bulletin,
    Catchup,
    Forward,
    FullSize,
    Goodbye,
    Member,
    Order,
    PathQuestion,
    Query,
    Reply,
    Report,
    Stamps,
    Testimony,
)
from huygens.core.piece import Piece
from huygens.core.probe_feed import Batch, ProbeFeed
from huygens.core.reference_role import ReferenceRole
from huygens.core.settings import Settings
from huygens.core.switchboard import Entropy, Switchboard
from huygens.core.system_clock import SystemClock
from huygens.core.timekeeper import Timekeeper
from huygens.core.uplink import Uplink

if TYPE_CHECKING:
    from huygens.core.coordinator.coordinator import Coordinator

DEFAULT_NETWORK = "default"
REPORTED_WINDOW_NS = 10 * SECOND
_RESUMED_WITHIN_NS = 10 * SECOND
_KEPT_OUT_NS = 3 * SECOND


class Memory(NamedTuple):
    """What a daemon hands on to the next, beside the page."""

    members: tuple[tuple[Member, int], ...] = ()  # a coordinator's roster, each with how long it was silent
    neighbours: tuple[Member, ...] = ()
    baselines: Baselines = ()
    incidents: Saved | None = None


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
        restored: Piece | None = None,
        memory: Memory | None = None,
    ) -> None:
        self.settings, self._entropy, self._memory = settings, entropy, memory or Memory()
        self._out: list[Action] = []
        self._instance, self._epoch = self._draw(), self._draw()
        # The oscillator runs on through a restart, so the neighbours keep what they have learnt of it.
        self._oscillator = messages.digest(settings.boot_id.encode()) | 1 if settings.boot_id else self._epoch
        self.switchboard = Switchboard(keys, entropy, self._out)
        self.links = Links(self.switchboard, settings, self._out, self._memory.baselines)
        self.links.assign(self._memory.neighbours)
        self.uplink = Uplink(now_ns, settings.coordinators, self.switchboard)
        self.timekeeper = Timekeeper(settings.max_drift, settings.max_bound_ns, restored, self._out)
        self.system_clock, self.feed = SystemClock(), ProbeFeed(now_ns)
        self.coordinator: Coordinator | None = None
        self.role = ReferenceRole(now_ns, settings, self.uplink, has_coordinated=bool(self._memory.members))
        self.witness = Witness(
            now_ns,
            (settings.name, self._instance),
            self.links,
            self.feed,
            self.uplink,
            self.switchboard,
            self._out,
            self._memory.incidents,
            self._forget,
        )
        self._desk = Desk(self.links, self.switchboard)
        self._cycle = Cycle(now_ns, messages.host_id(settings.name))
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
        hearing_ns = coordinator.judge.due_ns if coordinator else None
        return min(never_ns, self.witness.lookout.due_ns or never_ns, hearing_ns or never_ns)

    def memory(self, now_ns: int) -> Memory:
        members = self._memory.members
        if self.coordinator:
            entries = self.coordinator.roster.entries.values()
            members = tuple((each.member, max(now_ns - each.seen_ns, 0)) for each in entries)
        return Memory(members, self.links.neighbours, self.links.baselines(), self.witness.follower.saved())

    def time_ns(self, raw_ns: int) -> int:
        """Mesh time, or failing that the system clock: incidents are dated whatever the state of sync."""
        piece = self.timekeeper.piece
        line = piece.line if piece else self.system_clock.line()
        return min(max(line.at(raw_ns), 0), messages.LARGEST) if line else 0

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

    def own(self, now_ns: int) -> Self:
        clock, can_relay = self.timekeeper.clock(now_ns), self.uplink.can_relay(now_ns)
        name, doubt_ns = self.settings.name, self.feed.nic_doubt_ns
        return Self(name, self._instance, self._epoch, clock, can_relay, doubt_ns, self._oscillator)

    def reconfigure(
        self, now_ns: int, coordinators: tuple[str, ...], references: tuple[str, ...] | None
    ) -> None:
        self.settings = dataclasses.replace(self.settings, coordinators=coordinators, references=references)
        self.uplink.relist(now_ns, coordinators)
        self.role.reconfigure(now_ns, self.settings)
        if self.coordinator:
            self.coordinator.roster.references = references

    def is_reference(self, now_ns: int) -> bool:
        return self.role.is_reference(now_ns)

    def alarm(self, now_ns: int) -> None:
        """Some peer's probes have stopped. A tick is then due."""
        self.witness.lookout.due_ns = now_ns

    def tick(self, now_ns: int, batch: Batch, answers: Iterable[tuple[int, Knocked]]) -> None:
        self.feed.add(now_ns, batch)
        self.witness.lookout.take_answers(now_ns, answers)
        if _has_come(self.witness.lookout.due_ns, now_ns):
            self._listen(now_ns)
        piece, reply = self.timekeeper.piece, self.uplink.latest(now_ns)
        mesh_ns = piece.line.at(now_ns) if piece else now_ns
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
                self.witness.stands_by = self.uplink.own_rank is not None
                can_relay, is_unopposed = self.uplink.can_relay(now_ns), self.uplink.is_unopposed(now_ns)
                self.coordinator.step(now_ns, can_relay=can_relay, is_unopposed=is_unopposed)
        if self.coordinator:
            if _has_come(self.coordinator.judge.due_ns, now_ns):
                self.coordinator.judge.hear_alarms(now_ns)
            self.coordinator.send_replies(now_ns)

    def receive(self, now_ns: int, source: Route, datagram: bytes) -> None:
        route, message = self.switchboard.receive(now_ns, source, datagram) or (source, None)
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
                self.uplink.pass_back(now_ns, message)
            case Forward():
                self.uplink.forward(now_ns, route, message.report)
            case Goodbye():
                self.links.see_off(message)
                if self.coordinator:
                    self.coordinator.roster.see_off(message)
                    self.coordinator.judge.wake(now_ns)
            case FullSize():
                self.links.receive_full_size(message)
            case Testimony() if self.coordinator:
                self.coordinator.judge.take_alarm(now_ns, message)
            case Order() if self.coordinator:
                self.coordinator.judge.take_order(now_ns, route, message)
            case Bulletin():
                self.witness.receive(now_ns, route, message)
            case Catchup():
                presides = bool(self.coordinator and self.coordinator.judge.court)
                self.witness.share(now_ns, route, message.position, presiding=presides)
            case Query():
                roster = self.coordinator.roster if self.coordinator else None
                self._desk.receive(now_ns, self.own(now_ns), route, message, roster)
            case Answer() if not self._desk.pass_back(now_ns, message):
                self._out.append(message)

    def ask(self, now_ns: int, query: Query | Order) -> bool:
        """Sends a question once; an Answer action may follow. False if there is nobody to ask."""
        follower = self.witness.follower
        if isinstance(query, Order):
            self.uplink.broadcast(now_ns, query)
            return True
        if query.question == "members" and follower.route and follower.hears_judge(now_ns):
            self.switchboard.send(now_ns, follower.route, query)
            return True
        if answer := self._desk.ask_locally(now_ns, self.own(now_ns), query):
            self._out.append(answer)
            return True
        route, question = self.uplink.voted_route(now_ns), query.question
        if (
            not route
            and isinstance(question, PathQuestion)
            and (link := self._desk.link_to(question.dst, question))
        ):
            route = link.route
        if route:
            self.switchboard.send(now_ns, route, query)
        return route is not None

    def stop(self, now_ns: int) -> None:
        """Says goodbye, so that this host's silence is not taken for loss or for a split."""
        goodbye = Goodbye(self.settings.name, self._instance, self.timekeeper.standing)
        self.uplink.broadcast(now_ns, goodbye)
        for link in self.links.all.values():
            self.switchboard.send(now_ns, link.route, goodbye)
        self.timekeeper.coast(now_ns)

    def _draw(self) -> int:
        return int.from_bytes(self._entropy(8)) >> 2 | 1

    def _forget(self, name: str) -> None:
        if self.coordinator:
            self.coordinator.roster.forget(name)

    def _listen(self, now_ns: int) -> None:
        self.links.take_arrivals(now_ns, self.feed.take_arrivals(), self.feed.last.rounds)
        self.witness.look(now_ns)

    def _exchange(self, now_ns: int) -> None:
        departures, clocks = self.feed.take()
        self._out += self.system_clock.observe(*clocks)
        self.links.take_departures(departures)
        self._listen(now_ns)
        self.timekeeper.review(now_ns)
        self.links.exchange(now_ns, self.own(now_ns))
        self.role.review(now_ns)
        self.witness.check_side(now_ns, self.time_ns(now_ns))

    def _digest(self, now_ns: int) -> None:
        clock, blind = self.timekeeper.clock(now_ns), self.feed.is_blind(now_ns)
        for link in self.links.all.values():
            link.digest(now_ns, clock, blind=blind)
        if clock and (miss_ns := self.links.contradiction_ns(now_ns)):
            self.timekeeper.void(now_ns, miss_ns)
            self._epoch = self._oscillator = self._draw()
            for link in self.links.all.values():
                link.restart()

    def _report(self, now_ns: int) -> None:
        self.switchboard.sweep(now_ns)
        if not self.feed.is_turning:
            self.timekeeper.coast(now_ns)
            return
        own, settings = self.own(now_ns), self.settings
        addresses = tuple((each.network, each.ip) for each in self.links.addresses)
        with_paths, piece, target = (
            self._cycle.take_turn_for_paths(),
            self.timekeeper.piece,
            self.timekeeper.target,
        )
        self._reported_ns.append(now_ns)
        report = Report(
            member=Member(settings.name, settings.boot_id, settings.port, addresses),
            instance=self._instance,
            epoch=self._epoch,
            raw_ns=now_ns,
            standing=self.timekeeper.standing,
            line=self.timekeeper.line(now_ns),
            synced=self.timekeeper.state(now_ns) == State.SYNCED,
            bound_ns=self.timekeeper.own_bound_ns(now_ns),
            reference=self.role.reference(self.system_clock),
            edges=self.links.fit(now_ns, own.clock),
            paths=self.links.paths(now_ns, own, REPORTED_WINDOW_NS) if with_paths else b"",
            neighbours_digest=self._neighbours_digest,
            doubted=self.links.doubted(now_ns),
            vitals=self.timekeeper.vitals(now_ns, self.system_clock.line()),
            testimony=self.witness.testimony(now_ns),
            tracking=target.tracking if target else None,
            holdover_ns=self.timekeeper.holdover_ns,
            rate_error=piece.error_rate if piece else 0.0,
            restarted=bool(piece and not target),
        )
        self.uplink.report(now_ns, report, self.links.relays(now_ns))

    def _take_reply(self, now_ns: int, route: Route, reply: Reply) -> None:
        self.uplink.receive(now_ns, route, reply, self._instance)
        if reply.clash:
            if not self.uplink.is_led(now_ns):
                self._keep_out(now_ns)
            return
        if reply.bulletin:
            self.witness.receive(now_ns, route, reply.bulletin, relayed=reply.relayed)
        if reply.neighbours is not None:
            self._neighbours_digest = reply.neighbours_digest
            self.links.assign(reply.neighbours)
        # A target for another report may be that of another host with this name.
        is_ours = reply.target and reply.target.line.raw_ns in self._reported_ns
        if reply.target and is_ours and self.feed.is_turning and self.timekeeper.follow(now_ns, reply.target):
            self.uplink.followed(now_ns, route, reply)

    def _keep_out(self, now_ns: int) -> None:
        """Another host has this name. The page may be a copy of that one's, and the links are that one's."""
        self._kept_out_ns, self._neighbours_digest = now_ns, 0
        self.links.drop_all()
        if self.timekeeper.piece and not self.timekeeper.piece.void:
            self.timekeeper.void(now_ns)

    def _coordinate(self, now_ns: int, route: Route, report: Report) -> None:
        if not self.coordinator:
            from huygens.core.coordinator.coordinator import Coordinator  # brings in scipy
            from huygens.core.coordinator.roster import Roster
            from huygens.core.judge.judge import Judge

            piece, identity = self.timekeeper.piece, (self.settings.name, self._instance)
            roster, follower = (
                Roster(now_ns, self._memory.members, self.settings),
                self.witness.follower,
            )
            judge = Judge(now_ns, identity, roster, follower, self.uplink, self.switchboard, self.time_ns)
            resumes = bool(piece and abs(now_ns - piece.synced_until_ns) < _RESUMED_WITHIN_NS)
            self.coordinator = Coordinator(
                now_ns,
                self.settings,
                self._instance,
                judge,
                self.switchboard,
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
