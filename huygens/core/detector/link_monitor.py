"""Watches a host's links, knocks on their peers' kernels, and says what is wrong with them."""

from collections.abc import Iterable

from huygens._units import SECOND
from huygens.core.actions import Action, Expect, TcpProbe, TcpResult
from huygens.core.detector.link_state import LOST_OR_DEAD, LinkState, Silence
from huygens.core.links.link import Link
from huygens.core.links.table import LinkTable
from huygens.core.protocol.messages import MAX_VALUE, LinkFinding

_ANSWER_NS = 2 * SECOND  # a knock has no answer after this


def is_mass_loss(lost: int, running: int) -> bool:
    """Too many at once for each to be at fault. An even split has no majority to judge it."""
    return (lost >= 3 and 3 * lost >= running) or (lost >= 2 and 2 * lost >= running)


def _span(ns: int) -> int:
    return min(max(ns, 0), MAX_VALUE >> 4)


def _causes(link: Link, now_ns: int) -> tuple[str, ...]:
    found = {
        "loss": link.inbound.loss.is_high and now_ns - link.link_state.probed_ns < 2 * SECOND,
        "delay": link.delay.is_slow(now_ns),
        "flapping": link.link_state.is_flapping(now_ns),
        "mtu": link.mtu_probe.are_lost and not link.link_state.silence,
    }
    return tuple(cause for cause, is_so in found.items() if is_so)


class LinkMonitor:
    def __init__(self, links: LinkTable, out: list[Action]) -> None:
        self.due_ns: int | None = None  # when to look again, if before the next exchange
        self._links, self._out = links, out
        self._tcp_probes: dict[int, tuple[int, LinkState]] = {}
        self._number = 0
        self._expected: tuple[int, ...] = ()

    def take_answers(self, now_ns: int, answers: Iterable[tuple[int, TcpResult]]) -> None:
        for number, outcome in answers:
            if probe := self._tcp_probes.pop(number, None):
                probe[1].take_answer(now_ns, outcome)

    def update(self, now_ns: int, rounds: int) -> bool:
        """Call with every arrival taken. Returns whether the judge should hear at once."""
        links = self._links.all.values()
        self._tcp_probes = {
            key: each for key, each in self._tcp_probes.items() if abs(now_ns - each[0]) < _ANSWER_NS
        }
        for link in links:
            link_state, slowed = link.link_state, bool(link.peer and link.peer.slowed)
            if link_state.update(
                now_ns, rounds, link.delay.round_trip_ns, slowed=slowed, departed=link.departed
            ):
                self._number += 1
                self._tcp_probes[self._number] = now_ns, link_state
                self._out.append(TcpProbe(self._number, link.route))
        self.due_ns = min((link.link_state.due_ns for link in links if link.link_state.due_ns), default=None)
        expected = tuple(link.link_state.session for link in links if link.link_state.session is not None)
        if expected != self._expected:
            self._expected = expected
            self._out.append(Expect(expected))
        return any(link.link_state.is_urgent for link in links)

    def steady(self, now_ns: int) -> set[str]:
        """The neighbours heard without a break, on some network."""
        links = self._links.all.values()
        return {
            link.name
            for link in links
            if not link.link_state.silence and not link.link_state.has_lapsed(now_ns)
        }

    def lost(self) -> set[str]:
        """The neighbours lost on every network."""
        links = self._links.all.values()
        return {link.name for link in links} - {
            link.name for link in links if link.link_state.silence not in (*LOST_OR_DEAD, Silence.UNCHECKED)
        }

    def findings(self, now_ns: int) -> tuple[LinkFinding, ...]:
        links, found = self._links.all.values(), []
        heard = {link.name for link in links if not link.link_state.silence}
        for link in links:
            link_state, delay, causes = link.link_state, link.delay, _causes(link, now_ns)
            if not (link_state.silence or causes or link_state.has_lapsed(now_ns)):
                continue
            found.append(
                LinkFinding(
                    peer=link.name,
                    network=link.network,
                    silence=link_state.silence or "",
                    silent_ns=_span(now_ns - link_state.probed_ns),
                    lifeless_ns=_span(now_ns - link_state.alive_ns),
                    everywhere=link.name not in heard,
                    qualified=link_state.qualified,
                    lapsed=link_state.has_lapsed(now_ns),
                    causes=causes,
                    loss=link.inbound.loss.share if "loss" in causes else 0.0,
                    delay_ns=None if link_state.silence else delay.delay_ns,
                    baseline_ns=delay.baseline.inbound_ns if delay.baseline else None,
                    error_ns=delay.error_ns,
                    unanswered_ns=_span(now_ns - link_state.answered_ns),
                    check_failed=link_state.has_failed_check,
                )
            )
        return tuple(found)
