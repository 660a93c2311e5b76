"""Decides from the evidence of one instant which hosts are lost, and which only lack a daemon."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import chain
from typing import NamedTuple, Self

from msgspec.structs import replace

from huygens._incidents import Kind
from huygens.core.cluster.majority import is_mass_loss
from huygens.core.incidents.candidate import MAX_NAMED, Candidate
from huygens.core.incidents.observations import Observations, ReceivedReport
from huygens.core.incidents.tuning import INCIDENTS
from huygens.core.protocol.messages import LOST_OR_DEAD, LinkFinding, Silence

_ANSWERED = Silence.QUIET, Silence.STOPPED


class _Observation(NamedTuple):
    """What one observer reports of a host that it hears on no network."""

    observer: str
    silence: Silence
    qualified: bool
    silent_since_ns: int
    unresponsive_since_ns: int
    answered_ns: int
    check_failed: bool
    goodbye_ns: int | None


def _observe(received: ReceivedReport, findings: list[LinkFinding]) -> _Observation:
    """The link with the mildest finding counts."""
    known = {each.silence for each in findings}
    silence = next((each for each in Silence if each in known), Silence.NEW)
    return _Observation(
        received.health.name,
        silence,
        any(each.qualified for each in findings if each.silence == silence),
        received.at_ns - min(each.silent_ns for each in findings),
        received.at_ns - min(each.unresponsive_ns for each in findings),
        received.at_ns - min(each.unanswered_ns for each in findings),
        any(each.check_failed for each in findings),
        max((received.at_ns - each.silent_ns for each in findings if each.departed), default=None),
    )


class Liveness:
    def __init__(
        self, now_ns: int, observations: Observations, settled: Collection[str], down: Collection[str]
    ) -> None:
        """`settled`: the hosts that have been known to be gone for a while.

        `down`: those that have been declared so, and have not reported since. Nothing but a report can change
        that, so the findings about them are passed over: after a mass failure they would take all the time.
        """
        self._now_ns, self._observations, self._settled = now_ns, observations, settled
        self.findings = 0
        self._reporting: dict[str, bool] = {}
        self._verdicts: dict[str, Candidate | None] = {}
        self._seen: dict[str, list[_Observation]] = defaultdict(list)
        for received in observations.with_findings(now_ns):
            by_peer = defaultdict(list)
            if not (findings := [each for each in received.health.findings if each.peer not in down]):
                observations.set_aside(received)
            self.findings += len(findings)
            for finding in findings:
                if finding.everywhere and finding.peer in observations.membership.entries:
                    by_peer[finding.peer].append(self._without_others_answers(finding))
            for peer, findings in by_peer.items():
                self._seen[peer].append(_observe(received, findings))
        self.unheard = {name for name, seen in self._seen.items() if self._is_unheard(name, seen)}
        for name in self.unheard & observations.membership.tcp_open:
            self._qualify_late_observers(name)
        self.unheard.update(down)
        self.absent: dict[str, list[_Observation]] = {}  # the kernel answers, and the daemon does not
        self.lost: dict[str, list[_Observation]] = {}
        for name in sorted(self.unheard.difference(down)):
            self._classify(name, [each for each in self._seen[name] if each.observer not in self.unheard])
        self.gone, self.down = {*settled, *self.absent}, down
        self.lost |= {name: [] for name in down}

    def _without_others_answers(self, finding: LinkFinding) -> LinkFinding:
        membership = self._observations.membership
        if finding.silence in _ANSWERED and membership.has_lost_address(
            self._now_ns, finding.peer, finding.network
        ):
            return replace(finding, silence=Silence.DEAD, qualified=True, unresponsive_ns=finding.silent_ns)
        return finding

    def _qualify_late_observers(self, name: str) -> None:
        """For a host whose TCP port worked when it last reported. That stands for the check that an observer
        could not make, having started since; unless those that did check say that a firewall has closed."""
        entries, seen = self._observations.membership.entries, self._seen[name]
        # From across NAT a check may always fail, which says nothing of a firewall.
        near = [each for each in seen if entries[each.observer].member.nat_ip == entries[name].member.nat_ip]
        if sum(each.check_failed for each in near) <= sum(each.qualified for each in near) // 2:
            seen[:] = [each._replace(qualified=True) if not each.check_failed else each for each in seen]

    def _is_unheard(self, name: str, seen: list[_Observation]) -> bool:
        received = self._observations.fresh(self._now_ns, name)
        onsets_ns = [each.silent_since_ns for each in seen if each.silence != Silence.NEW]
        return bool(onsets_ns) and (not received or received.at_ns < max(onsets_ns) + INCIDENTS.in_flight_ns)

    def _classify(self, name: str, seen: list[_Observation]) -> None:
        lost_by = [each for each in seen if each.silence in LOST_OR_DEAD]
        answered = [each for each in seen if each.silence in _ANSWERED]
        if sum(each.qualified for each in lost_by) >= INCIDENTS.min_observers:
            # A refusal that also came while the host was healthy is a firewall's.
            answered = [each for each in answered if each.qualified]
        if answered:
            self.absent[name] = answered
        elif lost_by:
            self.lost[name] = lost_by

    def is_heard(self, name: str) -> bool:
        return name not in self.unheard and self._observations.fresh(self._now_ns, name) is not None

    def goodbye_ns(self, name: str) -> int | None:
        """When its daemon said goodbye, if that was the last that anybody heard of it."""
        if (entry := self._observations.membership.entries[name]).departed:
            return entry.seen_ns
        told_ns = max((each.goodbye_ns or 0 for each in self._seen.get(name, ())), default=0)
        return (
            told_ns
            if told_ns and (not entry.report or entry.seen_ns < told_ns + INCIDENTS.in_flight_ns)
            else None
        )

    def is_gone(self, name: str) -> bool:
        """Whether it is known to run no daemon."""
        entry = self._observations.membership.entries.get(name)
        return not entry or entry.departed or name in self.gone

    def has_failed(self, name: str) -> bool:
        """Whether there is enough evidence to replace it as the leader."""
        if not (entry := self._observations.membership.entries.get(name)):
            return False
        is_lost = name in self.down or (name in self.lost and self.verdict(name) is not None)
        return entry.departed or is_lost or self.absent_for_ns(name) >= INCIDENTS.leader_silent_ns

    def _is_newly_lost(self, name: str) -> bool:
        return name not in self._settled and self.goodbye_ns(name) is None

    @cached_property
    def lost_groups(self) -> dict[str, list[str]]:
        """The groups that have just lost all of their hosts, with those hosts. None is within another."""
        groups, found = self._observations.membership.groups, dict[str, list[str]]()
        suspects = dict.fromkeys(
            group for name in filter(self._is_newly_lost, self.lost) for group in groups.of(name)
        )
        for group in sorted(suspects, key=lambda each: -len(groups.members[each])):
            members = groups.members[group]
            if all(
                name in self.lost or not (name in self.absent or self._is_present(name)) for name in members
            ):
                hosts = sorted(filter(self._is_newly_lost, members))
                if len(hosts) > 1 and not any(set(hosts) <= set(each) for each in found.values()):
                    found[group] = hosts
        return found

    def _is_present(self, name: str) -> bool:
        """A host whose neighbours are all in its group is lost with them, though nobody can say so."""
        return self.is_observed(name) and (name not in self._settled or self.is_heard(name))

    def is_mass_loss(self, running: int, lost: Collection[str] | None = None) -> bool:
        """One group is no sign of a split, while most hosts are left."""
        lost = set(filter(self._is_newly_lost, self.lost) if lost is None else lost)
        if not is_mass_loss(len(lost), running):
            return False
        grouped = max((len(lost.intersection(hosts)) for hosts in self.lost_groups.values()), default=0)
        return 2 * len(lost) >= running or is_mass_loss(len(lost) - grouped, running - grouped)

    def absent_for_ns(self, name: str) -> int:
        seen = self.absent.get(name)
        return self._now_ns - max(each.silent_since_ns for each in seen) if seen else 0

    def _is_reliable(self, observer: str, subject: str) -> bool:
        """An observer that has lost more of its other neighbours than it hears is itself the problem."""
        health = self._observations.reports[observer].health
        lost = {
            each.peer
            for each in health.findings
            if (each.lapsed or (each.everywhere and each.silence in LOST_OR_DEAD))
            and not each.departed
            and each.peer != subject
            and each.peer not in self._settled
            and each.peer in self._observations.membership.entries
        }
        return health.steady >= len(lost)

    def _can_observe(self, name: str) -> bool:
        if (can := self._reporting.get(name)) is None:
            received = self._observations.fresh(self._now_ns, name)
            can = received is not None and not received.health.stalled and name not in self.unheard
            self._reporting[name] = can
        return can

    def _observers(self, name: str) -> Iterator[str]:
        """Lazily, since a coordinator that has fallen behind asks this of every host. Some come twice."""
        entries = self._observations.membership.entries
        # A link that only the host itself wanted ends soon after it falls silent.
        is_recent = self._now_ns - (entry := entries[name]).seen_ns < entry.fresh_ns
        reported = {each.observer: each.silence for each in self._seen.get(name, ())}
        linked = (
            each.name
            for each in entry.neighbours
            if self._can_observe(each.name)
            and dict(each.addresses).keys() & dict(entry.member.addresses)
            and (is_recent or any(other.name == name for other in entries[each.name].neighbours))
        )
        for each in chain(linked, filter(self._can_observe, reported)):
            if reported.get(each) not in (Silence.NEW, Silence.UNCHECKED):
                yield each

    def observers(self, name: str) -> list[str]:
        """The neighbours that could report on a host, whether or not they do."""
        return list(dict.fromkeys(self._observers(name)))

    def is_observed(self, name: str) -> bool:
        return next(self._observers(name), None) is not None

    def _voters(self, name: str, reporters: list[_Observation]) -> list[_Observation]:
        """Nobody, if those whose check worked lost touch before others found a firewall."""
        voters = [each for each in reporters if each.qualified]
        blocked_ns = [each.silent_since_ns for each in self._seen[name] if each.check_failed]
        if blocked_ns and all(
            each.answered_ns < max(blocked_ns) - INCIDENTS.tcp_check_current_ns for each in voters
        ):
            return []
        return voters

    def with_verdicts(self) -> Self:
        """Works them all out now, for a caller that runs in the background."""
        self._verdicts = {name: self.verdict(name) for name in self.lost}
        return self

    def verdict(self, name: str) -> Candidate | None:
        """For a host that is lost."""
        if name in self._verdicts:
            return self._verdicts[name]
        if len(lost_by := self.lost[name]) < INCIDENTS.min_observers:
            return None
        observers = self.observers(name)
        reporters = [each for each in lost_by if self._is_reliable(each.observer, name)]
        if len(reporters) < max(INCIDENTS.min_observers, len(observers) / 3):
            return None
        since_ns = sorted(each.unresponsive_since_ns for each in reporters)[len(reporters) // 2]
        reporting = {each.observer for each in self._seen[name]}
        silent = [self._observations.reports[each] for each in observers if each not in reporting]
        if any(each.at_ns > since_ns + INCIDENTS.noticed_ns for each in silent):
            return None  # somebody still hears it
        voters = self._voters(name, reporters)
        votes = [each for each in voters if each.silence == Silence.DEAD]
        is_down = (
            len(votes) >= INCIDENTS.min_observers
            and 2 * len(votes) > len(voters)
            and 2 * len(reporters) > len(observers)
            and not silent
        )
        check = (
            "its kernel stopped answering"
            if len(voters) >= INCIDENTS.min_observers
            else "its kernel cannot be checked"
        )
        return Candidate(
            Kind.HOST_DOWN if is_down else Kind.HOST_SUSPECT,
            since_ns,
            f"{len(reporters)} of {len(observers)} observers lost it, and {check}",
            name,
            figures={
                "observers": tuple(sorted(each.observer for each in reporters))[:MAX_NAMED],
                "kernel_checks": len(voters),
                "silent_ns": self._now_ns - since_ns,
                "loss": 1.0,
            },
        )

    def absence(self, name: str) -> Candidate | None:
        """For a host whose daemon said goodbye, or whose kernel alone answers."""
        seen = self.absent.get(name, [])
        names, silent_ns = sorted(each.observer for each in seen), self.absent_for_ns(name)
        if self.goodbye_ns(name) is not None or any(each.silence == Silence.STOPPED for each in seen):
            kind, summary = Kind.AGENT_STOPPED, "huygensd said goodbye"
        elif silent_ns >= self._observations.membership.interval.scaled(INCIDENTS.agent_lost_ns):
            kind = Kind.AGENT_LOST
            summary = "huygensd is silent, but its kernel answers"
        else:
            return None
        return Candidate(
            kind, self._now_ns - silent_ns, summary, name, figures={"observers": tuple(names[:MAX_NAMED])}
        )
