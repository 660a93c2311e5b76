"""Checks each link for loss, delay and silence, and probes silent peers over TCP."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Protocol

from huygens.core.detector.delay import Baseline, DelayMonitor
from huygens.core.detector.link_state import Conditions, LinkState, TcpResult
from huygens.core.detector.loss import LossMonitor
from huygens.core.detector.mtu_probe import MtuProbes
from huygens.core.detector.tuning import DETECTOR
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import LOST_OR_DEAD, LinkFinding, Silence, Stamps, span
from huygens.core.protocol.wire import QUIET_ROUNDS


@dataclass(slots=True)
class Expect:
    """The driver calls `Node.alarm` when the probes of one of these sessions stop."""

    sessions: tuple[int, ...]


@dataclass(slots=True)
class TcpProbe:
    """Begins a TCP connection. The driver passes what comes of it, if anything does, to `Node.tick`."""

    number: int
    route: Route


class LinkHealth:
    """Every check of one link."""

    def __init__(self, now_ns: int, stream: int, max_drift: float, baseline: Baseline | None) -> None:
        self.state, self.mtu = LinkState(now_ns), MtuProbes(stream)
        self.loss, self.delay = LossMonitor(), DelayMonitor(max_drift, baseline)

    @property
    def is_failing(self) -> bool:
        is_lossy = self.loss.is_high and not self.loss.is_explained_by_queue
        return is_lossy or self.mtu.are_lost or self.state.silence not in (None, Silence.NEW)

    def receive(self, now_ns: int, stamps: Stamps, *, has_restarted: bool) -> None:
        self.loss.stride = stamps.stride
        if has_restarted:
            self.mtu.received = 0
            self.state.note_restart()
        self.state.note_alive(now_ns)
        self.mtu.acknowledge(stamps.mtu_probe)
        if stamps.slowed or self.delay.is_queued:
            self.mtu.ignore_misses()

    def finding(
        self, now_ns: int, peer: str, network: str, *, everywhere: bool, departed: bool, is_firewalled: bool
    ) -> LinkFinding | None:
        """`is_firewalled`: by the check of a primary link, which is more recent than a secondary one's."""
        state, delay = self.state, self.delay
        is_lossy = self.loss.is_high and now_ns - state.probed_ns < DETECTOR.loss_fresh_ns
        checks = {
            "loss": is_lossy,
            "delay": delay.is_slow(now_ns),
            "flapping": state.is_flapping(now_ns),
            "mtu": self.mtu.are_lost and not state.silence,
        }
        causes = tuple(cause for cause, has_failed in checks.items() if has_failed)
        if not (state.silence or causes or state.has_lapsed(now_ns)):
            return None
        return LinkFinding(
            peer=peer,
            network=network,
            silence=state.silence or "",
            silent_ns=span(now_ns - state.probed_ns),
            unresponsive_ns=span(now_ns - state.alive_ns),
            everywhere=everywhere,
            qualified=state.qualified and not (is_firewalled and state.silence in LOST_OR_DEAD),
            lapsed=state.has_lapsed(now_ns),
            causes=causes,
            loss=self.loss.share if "loss" in causes else 0.0,
            delay_ns=None if state.silence else delay.delay_ns,
            baseline_ns=delay.baseline.inbound_ns if delay.baseline else None,
            error_ns=delay.error_ns,
            unanswered_ns=span(now_ns - state.answered_ns),
            check_failed=state.has_failed_check,
            full_queue=self.loss.is_explained_by_queue,
            departed=departed,
            mtu_varies=self.mtu.pass_elsewhere,
        )


class MonitoredLink(Protocol):
    name: str
    network: str
    route: Route
    peer: Stamps | None
    departed: bool
    is_tentative: bool
    is_across_nat: bool
    stride: int
    health: LinkHealth

    @property
    def is_secondary(self) -> bool: ...


def _conditions(link: MonitoredLink, primary_silent_since_ns: int | None) -> Conditions:
    """A secondary link's probes are too few to wait for, once its peer is silent on a primary network."""
    health, quiet_rounds = link.health, QUIET_ROUNDS * (link.peer.stride if link.peer else 1)
    if (
        primary_silent_since_ns
        and health.state.probed_ns < primary_silent_since_ns + DETECTOR.same_instant_ns
    ):
        quiet_rounds = QUIET_ROUNDS
    if link.peer and link.peer.slowed:
        quiet_rounds = max(quiet_rounds, DETECTOR.slowed_quiet_rounds)
    check_every_ns = DETECTOR.tcp_check_every_ns * link.stride
    return Conditions(
        health.delay.round_trip_ns, health.loss.recent_share, quiet_rounds, check_every_ns, link.departed
    )


class LinkMonitor:
    def __init__(self, links: Collection[MonitoredLink], emit: Callable[[Expect | TcpProbe], None]) -> None:
        self.due_ns: int | None = None  # when to check again, if before the next exchange
        self._links, self._emit = links, emit
        self._pending: dict[int, tuple[int, LinkState]] = {}
        self._number = 0
        self._expected: tuple[int, ...] = ()

    def take_answers(self, now_ns: int, answers: Iterable[tuple[int, TcpResult]]) -> None:
        for number, outcome in answers:
            if probe := self._pending.pop(number, None):
                probe[1].take_answer(now_ns, outcome, sent_ns=probe[0])

    def update(self, now_ns: int, rounds: int) -> bool:
        """Call with every arrival taken. Returns whether the coordinators must be told at once."""
        self._pending = {
            key: each for key, each in self._pending.items() if abs(now_ns - each[0]) < DETECTOR.tcp_answer_ns
        }
        silent_since_ns: dict[str, int] = {}  # by peer, on a primary network
        for link in sorted(self._links, key=lambda link: link.is_secondary):
            state = link.health.state
            if link.is_tentative:
                state.postpone(now_ns)
            elif state.update(now_ns, rounds, _conditions(link, silent_since_ns.get(link.name))):
                self._number += 1
                self._pending[self._number] = now_ns, state
                self._emit(TcpProbe(self._number, link.route))
            if not link.is_secondary and state.silence not in (None, Silence.NEW):
                silent_since_ns[link.name] = state.probed_ns
        states = [link.health.state for link in self._links]
        self.due_ns = min((state.due_ns for state in states if state.due_ns), default=None)
        sessions = (link.health.state.session for link in self._links if not link.is_secondary)
        expected = tuple(session for session in sessions if session is not None)
        if expected != self._expected:
            self._expected = expected
            self._emit(Expect(expected))
        return any(state.is_urgent for state in states)

    def _peers_where(self, holds: Callable[[LinkState], bool]) -> set[str]:
        return {link.name for link in self._links if not link.is_tentative and holds(link.health.state)}

    def steady(self, now_ns: int) -> set[str]:
        """The neighbours heard without a break, on some network."""
        return self._peers_where(lambda state: not state.silence and not state.has_lapsed(now_ns))

    def lost(self) -> set[str]:
        """The neighbours lost on every network, without a goodbye."""
        cut = *LOST_OR_DEAD, Silence.UNCHECKED
        reachable = self._peers_where(lambda state: state.silence not in cut)
        return {link.name for link in self._links if not link.is_tentative and not link.departed} - reachable

    def findings(self, now_ns: int) -> tuple[LinkFinding, ...]:
        """A tentative link is told of only if it is the one way to its peer."""
        heard, known = self._peers_where(lambda state: not state.silence), self._peers_where(lambda _: True)
        firewalled = {
            link.name for link in self._links if not link.is_secondary and link.health.state.has_failed_check
        }
        found = (
            link.health.finding(
                now_ns,
                link.name,
                link.network,
                everywhere=link.name not in heard,
                departed=link.departed,
                is_firewalled=link.is_secondary and link.name in firewalled,
            )
            for link in self._links
            if not link.is_tentative or link.name not in known
        )
        return tuple(filter(None, found))

    def secondary_links(self) -> tuple[tuple[str, int], ...]:
        """How many there are on each network, to peers that are heard on some."""
        secondary = [link for link in self._links if link.is_secondary and not link.is_tentative]
        heard = self._peers_where(lambda state: not state.silence) if secondary else ()
        return tuple(Counter(link.network for link in secondary if link.name in heard).items())

    def is_tcp_open(self) -> bool | None:
        """Whether the neighbours can connect to this host, as far as they have said."""
        peers = [
            link.peer
            for link in self._links
            if link.peer
            and not link.is_secondary
            and not link.health.state.silence
            and (link.peer.tcp_works or not link.is_across_nat)
        ]
        failing = sum(peer.tcp_works is False for peer in peers)
        if 2 * failing > len(peers) or any(peer.tcp_blocked for peer in peers):
            return False
        return True if peers and all(peer.tcp_works for peer in peers) else None
