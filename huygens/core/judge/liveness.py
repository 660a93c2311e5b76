"""Decides from the evidence of one instant which hosts are lost, and which only lack a daemon."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import chain
from typing import NamedTuple

from huygens._incidents import Kind
from huygens._units import MS
from huygens.core.health.pulse import LOST_OR_DEAD, Silence
from huygens.core.judge.charge import MOST_NAMED, Charge
from huygens.core.judge.evidence import Evidence, Statement
from huygens.core.messages import Finding

LEAST_OBSERVERS = 2  # fewer cannot tell a host from a path
AGENT_LOST_NS = 1500 * MS
_IN_FLIGHT_NS = 100 * MS  # a message that a host sent before it went may come this long after its last probe
_NOTICED_NS = 400 * MS  # by then every observer has noticed a loss
_CURRENT_NS = 2000 * MS  # a kernel check that works has worked within this


class _Account(NamedTuple):
    """One observer's word on a host that it hears on no network."""

    observer: str
    silence: Silence
    qualified: bool
    silent_since_ns: int
    lifeless_since_ns: int
    answered_ns: int
    check_failed: bool


def _account(statement: Statement, findings: list[Finding]) -> _Account:
    """The most hopeful of its links speaks for it."""
    known = {each.silence for each in findings}
    silence = next((each for each in Silence if each in known), Silence.NEW)
    return _Account(
        statement.testimony.name,
        silence,
        any(each.qualified for each in findings if each.silence == silence),
        statement.at_ns - min(each.silent_ns for each in findings),
        statement.at_ns - min(each.lifeless_ns for each in findings),
        statement.at_ns - min(each.unanswered_ns for each in findings),
        any(each.check_failed for each in findings),
    )


class Liveness:
    def __init__(self, now_ns: int, evidence: Evidence, settled: Collection[str]) -> None:
        """`settled`: the hosts that have been known to be gone for a while."""
        self._now_ns, self._evidence, self._settled = now_ns, evidence, settled
        self.findings = 0
        self._speakers: dict[str, bool] = {}
        self._accounts: dict[str, list[_Account]] = defaultdict(list)
        for statement in evidence.troubled(now_ns):
            by_peer = defaultdict(list)
            for finding in statement.testimony.findings:
                if finding.everywhere and finding.peer in evidence.roster.entries:
                    by_peer[finding.peer].append(finding)
            for peer, findings in by_peer.items():
                self._accounts[peer].append(_account(statement, findings))
            self.findings += len(statement.testimony.findings)
        self.unheard = {name for name, accounts in self._accounts.items() if self._is_unheard(name, accounts)}
        self.absent: dict[str, list[_Account]] = {}  # the kernel answers, and the daemon does not
        self.lost: dict[str, list[_Account]] = {}
        for name in sorted(self.unheard):
            self._classify(name, [each for each in self._accounts[name] if each.observer not in self.unheard])

    def _is_unheard(self, name: str, accounts: list[_Account]) -> bool:
        statement = self._evidence.fresh(self._now_ns, name)
        onsets_ns = [each.silent_since_ns for each in accounts if each.silence != Silence.NEW]
        return bool(onsets_ns) and (not statement or statement.at_ns < max(onsets_ns) + _IN_FLIGHT_NS)

    def _classify(self, name: str, accounts: list[_Account]) -> None:
        losers = [each for each in accounts if each.silence in LOST_OR_DEAD]
        answered = [each for each in accounts if each.silence in (Silence.QUIET, Silence.STOPPED)]
        if sum(each.qualified for each in losers) >= LEAST_OBSERVERS:
            # A refusal that also came while the host was well is a firewall's.
            answered = [each for each in answered if each.qualified]
        if answered:
            self.absent[name] = answered
        elif losers:
            self.lost[name] = losers

    def is_heard(self, name: str) -> bool:
        return name not in self.unheard and self._evidence.fresh(self._now_ns, name) is not None

    def absent_for_ns(self, name: str) -> int:
        accounts = self.absent.get(name)
        return self._now_ns - max(each.silent_since_ns for each in accounts) if accounts else 0

    def _is_sound(self, observer: str, accused: str) -> bool:
        """An observer that has lost more of its other neighbours than it hears is itself the trouble."""
        testimony = self._evidence.statements[observer].testimony
        troubled = {
            each.peer
            for each in testimony.findings
            if (each.lapsed or (each.everywhere and each.silence in LOST_OR_DEAD))
            and each.peer != accused
            and each.peer not in self._settled
            and each.peer in self._evidence.roster.entries
        }
        return testimony.steady >= len(troubled)

    def _can_speak(self, name: str) -> bool:
        if (can := self._speakers.get(name)) is None:
            statement = self._evidence.fresh(self._now_ns, name)
            can = statement is not None and not statement.testimony.abstains and name not in self.unheard
            self._speakers[name] = can
        return can

    def _observers(self, name: str) -> Iterator[str]:
        """Lazily, since a coordinator that has fallen behind asks this of every host. Some come twice."""
        entry = self._evidence.roster.entries[name]
        spoken = {each.observer: each.silence for each in self._accounts.get(name, ())}
        linked = (
            each.name
            for each in entry.neighbours
            if self._can_speak(each.name) and dict(each.addresses).keys() & dict(entry.member.addresses)
        )
        for each in chain(linked, filter(self._can_speak, spoken)):
            if spoken.get(each) not in (Silence.NEW, Silence.UNCHECKED):
                yield each

    def observers(self, name: str) -> list[str]:
        """The neighbours that could speak of a host, whether or not they do."""
        return list(dict.fromkeys(self._observers(name)))

    def is_observed(self, name: str) -> bool:
        return next(self._observers(name), None) is not None

    def _voters(self, name: str, accusers: list[_Account]) -> list[_Account]:
        """Nobody, if those whose check worked lost touch before others found a firewall."""
        voters = [each for each in accusers if each.qualified]
        barred_ns = [each.silent_since_ns for each in self._accounts[name] if each.check_failed]
        if barred_ns and all(each.answered_ns < max(barred_ns) - _CURRENT_NS for each in voters):
            return []
        return voters

    def verdict(self, name: str) -> Charge | None:
        """Against a host that is lost."""
        losers, observers = self.lost[name], self.observers(name)
        accusers = [each for each in losers if self._is_sound(each.observer, name)]
        if len(accusers) < max(LEAST_OBSERVERS, len(observers) / 3):
            return None
        since_ns = sorted(each.lifeless_since_ns for each in accusers)[len(accusers) // 2]
        speakers = {each.observer for each in self._accounts[name]}
        mute = [self._evidence.statements[each] for each in observers if each not in speakers]
        if any(each.at_ns > since_ns + _NOTICED_NS for each in mute):
            return None  # somebody still hears it
        voters = self._voters(name, accusers)
        votes = [each for each in voters if each.silence == Silence.DEAD]
        is_down = (
            len(votes) >= LEAST_OBSERVERS
            and 2 * len(votes) > len(voters)
            and 2 * len(accusers) > len(observers)
            and 4 * len(mute) <= len(observers)
        )
        check = (
            "its kernel stopped answering"
            if len(voters) >= LEAST_OBSERVERS
            else "its kernel cannot be checked"
        )
        return Charge(
            Kind.HOST_DOWN if is_down else Kind.HOST_SUSPECT,
            since_ns,
            f"{len(accusers)} of {len(observers)} observers lost it, and {check}",
            name,
            figures={
                "observers": tuple(sorted(each.observer for each in accusers))[:MOST_NAMED],
                "kernel_checks": len(voters),
                "silent_ns": self._now_ns - since_ns,
                "loss": 1.0,
            },
        )

    def absence(self, name: str) -> Charge | None:
        """Against a host whose daemon said goodbye, or whose kernel alone answers."""
        entry, accounts = self._evidence.roster.entries[name], self.absent.get(name, [])
        names, silent_ns = sorted(each.observer for each in accounts), self.absent_for_ns(name)
        if entry.departed or any(each.silence == Silence.STOPPED for each in accounts):
            kind, summary = Kind.AGENT_STOPPED, "huygensd said goodbye"
        elif silent_ns >= AGENT_LOST_NS:
            kind = Kind.AGENT_LOST
            summary = "huygensd is silent, but its kernel answers"
        else:
            return None
        return Charge(
            kind, self._now_ns - silent_ns, summary, name, figures={"observers": tuple(names[:MOST_NAMED])}
        )
