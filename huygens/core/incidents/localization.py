"""Explains degraded paths by as few hosts as it can. No host is blamed for a network or its fabric."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from enum import StrEnum, auto
from itertools import chain, islice
from statistics import median_low
from typing import NamedTuple

from huygens._incidents import Direction, Kind
from huygens._units import format_duration
from huygens.core.fabric.monitor import FabricMonitor
from huygens.core.incidents.candidate import MAX_NAMED, Candidate
from huygens.core.incidents.observations import Observations
from huygens.core.incidents.tuning import INCIDENTS
from huygens.core.protocol.messages import Figures, LinkFinding, Silence

UNREACHABLE = "unreachable"


class Family(StrEnum):
    """Each is explained by itself, so that load on every path does not hide one host's loss."""

    LOSS = auto()
    QUEUE = auto()  # with the loss of a full one
    MTU = auto()


FAMILIES = dict.fromkeys((UNREACHABLE, "loss", "flapping"), Family.LOSS)
FAMILIES |= {"delay": Family.QUEUE, "mtu": Family.MTU}


class _Symptom(NamedTuple):
    src: str
    dst: str
    cause: str
    observer: str
    finding: LinkFinding

    @property
    def shows_full_queue(self) -> bool:
        verdict = self.finding.full_queue
        return self.cause == "loss" and ("delay" in self.finding.causes if verdict is None else verdict)

    @property
    def is_of_one_route(self) -> bool:
        return self.cause == "mtu" and self.finding.mtu_varies


class _Subject(NamedTuple):
    """A path, a host, or with neither end the network itself."""

    network: str
    host: str | None = None
    peer: str | None = None
    is_congested: bool = False


_Paths = dict[tuple[str, str], list[_Symptom]]


def _describe(symptoms: list[_Symptom], *, is_congested: bool) -> tuple[str, Figures]:
    causes, words = {each.cause for each in symptoms}, []
    figures: Figures = {"observers": tuple(sorted({each.observer for each in symptoms}))[:MAX_NAMED]}
    lossy = [each for each in symptoms if each.cause != "delay"]
    losses = [1.0 if each.cause == UNREACHABLE else each.finding.loss for each in lossy]
    figures["loss"] = loss = round(median_low([each for each in losses if each] or [0.0]), 4)
    if loss:
        where = " in a full queue" * is_congested
        words.append("no probes arrive" if loss == 1 else f"{loss:.1%} loss{where}")
    timed = [each.finding for each in symptoms if each.cause == "delay" or "delay" not in causes]
    rows = [
        (each.delay_ns, each.baseline_ns, each.error_ns)
        for each in timed
        if each.delay_ns is not None and each.baseline_ns is not None and each.error_ns is not None
    ]
    if rows and causes != {"mtu"}:
        delay_ns, baseline_ns, error_ns = median_low(rows)
        figures |= {"delay_ns": delay_ns, "baseline_ns": baseline_ns, "clock_error_ns": error_ns}
        if "delay" in causes:
            words.append(f"delay {format_duration(delay_ns)}, usually {format_duration(baseline_ns)}")
    elif "delay" in causes:
        words.append("delay")
    words += ["flapping"] * ("flapping" in causes) + ["full-size packets are lost"] * ("mtu" in causes)
    return "; ".join(words), figures


def _is_widespread(paths: int, total: int) -> bool:
    return paths >= INCIDENTS.min_widespread_paths and paths > INCIDENTS.widespread_share * total


def _network_cuts(unexplained: _Paths, total: int) -> list[_Symptom]:
    """The paths that are down, if they are enough for the network itself to be."""
    cuts = [each for symptoms in unexplained.values() for each in symptoms if each.cause == UNREACHABLE]
    heard_elsewhere = sum(not each.finding.everywhere for each in cuts)
    is_down = _is_widespread(heard_elsewhere, total) or len(cuts) >= INCIDENTS.whole_network_share * total
    return cuts if is_down else []


class Localizer:
    def __init__(
        self, now_ns: int, observations: Observations, gone: Collection[str], fabric: FabricMonitor
    ) -> None:
        """`gone`: hosts whose silence is explained already."""
        self._now_ns, self._observations, self._gone, self._fabric = now_ns, observations, gone, fabric
        self._of_fabric: dict[_Subject, list[_Symptom]] = defaultdict(list)
        self._groups: dict[tuple[str, Family], _Paths] = defaultdict(lambda: defaultdict(list))
        # By host and network, then by family: the peers at the other end.
        self._degraded: dict[tuple[str, str], dict[Family, set[str]]] = defaultdict(lambda: defaultdict(set))
        for received in observations.with_findings(now_ns):
            for finding in received.health.findings:
                self._add(received.health.name, finding)
        self._blame_full_queues()
        for (network, family), paths in self._groups.items():
            for src, dst in paths:
                self._degraded[src, network][family].add(dst)
                self._degraded[dst, network][family].add(src)

    def _blame_full_queues(self) -> None:
        """A full queue on enough of a host's paths explains the loss on all: it can starve some."""
        for network in [network for network, family in self._groups if family == Family.LOSS]:
            lossy, queued = self._groups[network, Family.LOSS], self._groups[network, Family.QUEUE]
            dropping = [
                ends for ends, symptoms in lossy.items() if any(each.shows_full_queue for each in symptoms)
            ]
            full = {
                (side, host)
                for (side, host), count in Counter(chain.from_iterable(map(enumerate, dropping))).items()
                if count
                >= max(INCIDENTS.min_observers, INCIDENTS.queued_paths_share * self._degree(host, network))
            }
            for family in (Family.LOSS, Family.MTU):
                paths = self._groups[network, family]
                for ends in [ends for ends in paths if not full.isdisjoint(enumerate(ends))]:
                    queued[ends] += paths.pop(ends)
            for ends in sorted(lossy.keys() & dropping):  # one such path blames nobody, either way
                if others := [each for each in lossy.pop(ends) if not each.shows_full_queue]:
                    lossy[ends] = others

    def _add(self, observer: str, finding: LinkFinding) -> None:
        peer, network = finding.peer, finding.network
        if observer in self._gone or peer in self._gone or peer not in self._observations.membership.entries:
            return
        if not all(self._observations.membership.entries[each].is_on(network) for each in (observer, peer)):
            return  # one of them has left that network
        if (sender := self._observations.reports.get(peer)) and sender.health.stalled:
            return  # it may have sent nothing
        is_unexpected = finding.silence not in ("", Silence.NEW, Silence.STOPPED)
        is_cut = is_unexpected and finding.silent_ns >= INCIDENTS.cut_ns
        for cause in {*finding.causes, *[UNREACHABLE] * is_cut} & FAMILIES.keys():
            ends = (observer, peer) if cause == "mtu" else (peer, observer)
            symptom = _Symptom(*ends, cause, observer, finding)
            if cause != "mtu" and self._fabric.explains(*ends, network, is_queue=cause == "delay"):
                self._of_fabric[_Subject(network, min(ends), max(ends))].append(symptom)
            else:
                self._groups[network, FAMILIES[cause]][ends].append(symptom)

    def _degraded_peers(self, host: str, network: str, families: Iterable[Family] = Family) -> set[str]:
        by_family = self._degraded.get((host, network), {})
        return {peer for family in families for peer in by_family.get(family, ())}

    def _is_secondary(self, host: str, network: str) -> bool:
        return network in dict(self._observations.membership.entries[host].member.subnets)

    def _degree(self, host: str, network: str) -> int:
        """How many hosts it probes on that network."""
        if self._is_secondary(host, network):
            received = self._observations.fresh(self._now_ns, host)
            count = dict(received.health.secondary_links).get(network, 0) if received else 0
            return max(count, len(self._degraded_peers(host, network)))
        linked = {
            each.name
            for each in self._observations.membership.entries[host].neighbours
            if each.name not in self._gone
            and self._observations.fresh(self._now_ns, each.name)
            and any(name == network for name, _ in each.addresses)
        }
        return len(linked | self._degraded_peers(host, network))

    def is_degraded(self, host: str, peer: str | None, network: str, *, is_congested: bool) -> bool:
        """Whether a path, or most of a host's, is still degraded, whichever host is at fault."""
        if peer:
            subject = _Subject(network, min(host, peer), max(host, peer))
            return peer in self._degraded_peers(host, network) or subject in self._of_fabric
        if self._is_secondary(host, network) and not self._degree(host, network) and not is_congested:
            # No link there works. That is no recovery while some host is left to try.
            others = (name for name in self._observations.membership.hosts_on(network) if name != host)
            return any(self._observations.fresh(self._now_ns, name) for name in others)
        families = [Family.QUEUE] if is_congested else [Family.LOSS, Family.MTU]
        count = len(self._degraded_peers(host, network, families))
        return count > 0 and 2 * count > self._degree(host, network)

    def _path_count(self, network: str, degraded: int) -> int:
        """Exact only where it could matter: every host has at least two paths. A large mesh is sampled."""
        hosts = self._observations.membership.hosts_on(network)
        if len(hosts) > 100 and degraded < len(hosts) / 10:
            return 2 * len(hosts)
        sample = list(islice(hosts, INCIDENTS.sampled_hosts))
        paths = sum(self._degree(name, network) for name in sample if name not in self._gone)
        return paths * len(hosts) // max(len(sample), 1)

    def _explain(
        self, network: str, family: Family, paths: _Paths
    ) -> Iterator[tuple[_Subject, list[_Symptom]]]:
        """Each fault with its symptoms."""
        sides: dict[tuple[str, int], list[tuple[str, str]]] = defaultdict(list)
        for ends in paths:
            for side, host in enumerate(ends):
                sides[host, side].append(ends)
        degrees = {host: self._degree(host, network) for host in {host for host, _ in sides}}
        total, left, faulty = self._path_count(network, len(paths)), dict(paths), []
        for host, side in sorted(
            sides, key=lambda key: (-len(sides[key]) / degrees[key[0]], -degrees[key[0]], key)
        ):
            own = [ends for ends in sides[host, side] if ends in left]
            unexplained = degrees[host] - len(sides[host, side]) + len(own)
            own = [ends for ends in own if not all(each.is_of_one_route for each in left[ends])]
            elsewhere = len(paths) - sum(len(sides.get((host, each), ())) for each in (0, 1))
            stands_out = elsewhere <= INCIDENTS.max_elsewhere_share * (total - 2 * degrees[host])
            if len(own) >= max(INCIDENTS.min_observers, INCIDENTS.common_share * unexplained) and stands_out:
                subject = _Subject(network, host, is_congested=family == Family.QUEUE)
                faulty.append((subject, [each for ends in own for each in left.pop(ends)]))
        if not _is_widespread(len(left), total):
            yield from faulty
            yield from (
                (_Subject(network, min(ends), max(ends)), symptoms) for ends, symptoms in left.items()
            )
        elif cuts := _network_cuts(left, total):
            yield _Subject(network), cuts

    def candidates(self) -> list[Candidate]:
        found: dict[_Subject, list[_Symptom]] = defaultdict(list)
        for (network, family), paths in sorted(self._groups.items()):
            for subject, symptoms in self._explain(network, family, paths):
                found[subject] += symptoms
        return [
            self._candidate(subject.host, subject, symptoms)
            if subject.host
            else self._network_down(subject.network, symptoms)
            for subject, symptoms in found.items()
        ]

    def fabric_symptoms(self) -> list[Candidate]:
        """The paths that a fault of the fabric may explain, unless they are too many to be worth a list."""
        if len(self._of_fabric) > INCIDENTS.max_fabric_symptoms:
            return []
        return [
            self._candidate(each.host or "", each, symptoms) for each, symptoms in self._of_fabric.items()
        ]

    def _network_down(self, network: str, cuts: list[_Symptom]) -> Candidate:
        total, hosts = self._path_count(network, len(cuts)), {each.observer for each in cuts}
        return Candidate(
            Kind.NETWORK_DOWN,
            self._now_ns - median_low(each.finding.silent_ns for each in cuts),
            f"no probes arrive on {len(cuts)} of its {total} paths, while {len(hosts)} hosts still report",
            network=network,
            causes=(UNREACHABLE,),
            figures={"observers": tuple(sorted(hosts))[:MAX_NAMED], "count": len(cuts), "paths": total},
            wait_ns=INCIDENTS.host_wait_ns,
        )

    def _candidate(self, host: str, subject: _Subject, symptoms: list[_Symptom]) -> Candidate:
        network, peer = subject.network, subject.peer
        cuts = [each for each in symptoms if each.cause == UNREACHABLE]
        if peer:
            kind, symptoms = (Kind.PATH_DOWN, cuts) if cuts else (Kind.PATH_DEGRADED, symptoms)
        else:
            kind = Kind.HOST_CONGESTED if subject.is_congested else Kind.HOST_DEGRADED
        if peer and all(each.src == peer for each in symptoms):
            host, peer = peer, host
        sides = {Direction.TX if each.src == host else Direction.RX for each in symptoms}
        summary, figures = _describe(symptoms, is_congested=subject.is_congested)
        if not peer:
            count = len({each.dst if each.src == host else each.src for each in symptoms})
            summary += f", with {count} of {self._degree(host, network)} neighbours"
        wait_ns = INCIDENTS.path_wait_ns if kind == Kind.PATH_DEGRADED else INCIDENTS.host_wait_ns
        wait_ns += INCIDENTS.secondary_wait_ns * self._is_secondary(host, network)
        return Candidate(
            kind,
            self._now_ns - max((each.finding.silent_ns for each in cuts), default=INCIDENTS.notice_ns),
            summary,
            host,
            peer,
            network,
            sides.pop() if len(sides) == 1 else Direction.BOTH,
            tuple(sorted({each.cause for each in symptoms})),
            figures,
            wait_ns + INCIDENTS.mtu_wait_ns * any(each.cause == "mtu" for each in symptoms),
        )
