"""Watches a host's links, knocks on their peers' kernels, and says what is wrong with them."""

from collections.abc import Iterable

from huygens._units import SECOND
from huygens.core.actions import Action, Expect, Knock, Knocked
from huygens.core.health.pulse import LOST_OR_DEAD, Pulse, Silence
from huygens.core.link import Link
from huygens.core.links import Links
from huygens.core.messages import LARGEST, Finding

_ANSWER_NS = 2 * SECOND  # a knock has no answer after this


def is_mass_loss(lost: int, running: int) -> bool:
    """Too many at once for each to be at fault. An even split has no majority to judge it."""
    return (lost >= 3 and 3 * lost >= running) or (lost >= 2 and 2 * lost >= running)


def _span(ns: int) -> int:
    return min(max(ns, 0), LARGEST >> 4)


def _causes(link: Link, now_ns: int) -> tuple[str, ...]:
    found = {
        "loss": link.inbound.loss.is_high and now_ns - link.pulse.probed_ns < 2 * SECOND,
        "delay": link.lateness.is_slow(now_ns),
        "flapping": link.pulse.is_flapping(now_ns),
        "mtu": link.full_size.vanish and not link.pulse.silence,
    }
    return tuple(cause for cause, is_so in found.items() if is_so)


class Lookout:
    def __init__(self, links: Links, out: list[Action]) -> None:
        self.due_ns: int | None = None  # when to look again, if before the next exchange
        self._links, self._out = links, out
        self._knocks: dict[int, tuple[int, Pulse]] = {}
        self._number = 0
        self._expected: tuple[int, ...] = ()

    def take_answers(self, now_ns: int, answers: Iterable[tuple[int, Knocked]]) -> None:
        for number, outcome in answers:
            if knock := self._knocks.pop(number, None):
                knock[1].take_answer(now_ns, outcome)

    def look(self, now_ns: int, rounds: int) -> bool:
        """Call with every arrival taken. Returns whether the judge should hear at once."""
        links = self._links.all.values()
        self._knocks = {key: each for key, each in self._knocks.items() if abs(now_ns - each[0]) < _ANSWER_NS}
        for link in links:
            pulse, slowed = link.pulse, bool(link.peer and link.peer.slowed)
            if pulse.look(now_ns, rounds, link.lateness.round_trip_ns, slowed=slowed, departed=link.departed):
                self._number += 1
                self._knocks[self._number] = now_ns, pulse
                self._out.append(Knock(self._number, link.route))
        self.due_ns = min((link.pulse.due_ns for link in links if link.pulse.due_ns), default=None)
        expected = tuple(link.pulse.session for link in links if link.pulse.session is not None)
        if expected != self._expected:
            self._expected = expected
            self._out.append(Expect(expected))
        return any(link.pulse.is_urgent for link in links)

    def steady(self, now_ns: int) -> set[str]:
        """The neighbours heard without a break, on some network."""
        links = self._links.all.values()
        return {link.name for link in links if not link.pulse.silence and not link.pulse.has_lapsed(now_ns)}

    def lost(self) -> set[str]:
        """The neighbours lost on every network."""
        links = self._links.all.values()
        return {link.name for link in links} - {
            link.name for link in links if link.pulse.silence not in (*LOST_OR_DEAD, Silence.UNCHECKED)
        }

    def findings(self, now_ns: int) -> tuple[Finding, ...]:
        links, found = self._links.all.values(), []
        heard = {link.name for link in links if not link.pulse.silence}
        for link in links:
            pulse, lateness, causes = link.pulse, link.lateness, _causes(link, now_ns)
            if not (pulse.silence or causes or pulse.has_lapsed(now_ns)):
                continue
            found.append(
                Finding(
                    peer=link.name,
                    network=link.network,
                    silence=pulse.silence or "",
                    silent_ns=_span(now_ns - pulse.probed_ns),
                    lifeless_ns=_span(now_ns - pulse.alive_ns),
                    everywhere=link.name not in heard,
                    qualified=pulse.qualified,
                    lapsed=pulse.has_lapsed(now_ns),
                    causes=causes,
                    loss=link.inbound.loss.share if "loss" in causes else 0.0,
                    delay_ns=None if pulse.silence else lateness.delay_ns,
                    baseline_ns=lateness.baseline.inbound_ns if lateness.baseline else None,
                    error_ns=lateness.error_ns,
                    unanswered_ns=_span(now_ns - pulse.answered_ns),
                    check_failed=pulse.has_failed_check,
                )
            )
        return tuple(found)
