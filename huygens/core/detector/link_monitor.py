"""Checks each link for loss, delay and silence, and probes silent peers over TCP."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Protocol

from huygens.core.detector.delay import Baseline, DelayMonitor
from huygens.core.detector.link_state import LinkState, PathQuality, TcpResult
from huygens.core.detector.loss import LossMonitor
from huygens.core.detector.mtu_probe import MtuProbes
from huygens.core.detector.tuning import DETECTOR
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import LOST_OR_DEAD, LinkFinding, Silence, Stamps, span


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

    def receive(self, now_ns: int, stamps: Stamps, *, has_restarted: bool) -> None:
        if has_restarted:
            self.mtu.received = 0
        self.state.note_alive(now_ns)
        self.mtu.acknowledge(stamps.mtu_probe)
        if stamps.slowed or self.delay.is_queued:
            self.mtu.ignore_misses()

    def finding(self, now_ns: int, peer: str, network: str, *, everywhere: bool) -> LinkFinding | None:
        state, delay = self.state, self.delay
        is_lossy = self.loss.is_high and now_ns - state.probed_ns < DETECTOR.loss_fresh_ns
        is_slow = delay.is_slow(now_ns)
        is_queue_full = is_lossy and self.loss.is_explained_by_queue(is_slow=is_slow)
        checks = {
            "loss": is_lossy,
            "delay": is_slow or is_queue_full,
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
            qualified=state.qualified,
            lapsed=state.has_lapsed(now_ns),
            causes=causes,
            loss=self.loss.share if "loss" in causes else 0.0,
            delay_ns=None if state.silence else delay.delay_ns,
            baseline_ns=delay.baseline.inbound_ns if delay.baseline else None,
            error_ns=delay.error_ns,
            unanswered_ns=span(now_ns - state.answered_ns),
            check_failed=state.has_failed_check,
            beyond_queue=is_lossy and not is_queue_full,
        )


class MonitoredLink(Protocol):
    name: str
    network: str
    route: Route
    peer: Stamps | None
    departed: bool
    health: LinkHealth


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
        for link in self._links:
            health, slowed = link.health, bool(link.peer and link.peer.slowed)
            state, path = health.state, PathQuality(health.delay.round_trip_ns, health.loss.recent_share)
            if state.update(now_ns, rounds, path, slowed=slowed, departed=link.departed):
                self._number += 1
                self._pending[self._number] = now_ns, state
                self._emit(TcpProbe(self._number, link.route))
        states = [link.health.state for link in self._links]
        self.due_ns = min((state.due_ns for state in states if state.due_ns), default=None)
        expected = tuple(state.session for state in states if state.session is not None)
        if expected != self._expected:
            self._expected = expected
            self._emit(Expect(expected))
        return any(state.is_urgent for state in states)

    def _peers_where(self, holds: Callable[[LinkState], bool]) -> set[str]:
        return {link.name for link in self._links if holds(link.health.state)}

    def steady(self, now_ns: int) -> set[str]:
        """The neighbours heard without a break, on some network."""
        return self._peers_where(lambda state: not state.silence and not state.has_lapsed(now_ns))

    def lost(self) -> set[str]:
        """The neighbours lost on every network."""
        reachable = self._peers_where(lambda state: state.silence not in (*LOST_OR_DEAD, Silence.UNCHECKED))
        return {link.name for link in self._links} - reachable

    def findings(self, now_ns: int) -> tuple[LinkFinding, ...]:
        heard = self._peers_where(lambda state: not state.silence)
        found = (
            link.health.finding(now_ns, link.name, link.network, everywhere=link.name not in heard)
            for link in self._links
        )
        return tuple(filter(None, found))
