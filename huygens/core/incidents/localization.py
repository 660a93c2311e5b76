"""Explains degraded paths by as few hosts as it can. A fault of the whole network is put on no host."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from statistics import median_low
from typing import NamedTuple

from huygens._incidents import Direction, Kind
from huygens._units import format_duration
from huygens.core.incidents.candidate import MAX_NAMED, Candidate
from huygens.core.incidents.observations import Observations
from huygens.core.incidents.tuning import INCIDENTS
from huygens.core.protocol.messages import Figures, LinkFinding, Silence

UNREACHABLE = "unreachable"
# Each family is explained by itself, so that load on every path does not hide one host's loss.
FAMILIES = {UNREACHABLE: "loss", "loss": "loss", "flapping": "loss", "delay": "delay", "mtu": "mtu"}


class _Symptom(NamedTuple):
    src: str
    dst: str
    cause: str
    observer: str
    finding: LinkFinding


_Paths = dict[tuple[str, str], list[_Symptom]]


def _describe(symptoms: list[_Symptom]) -> tuple[str, Figures]:
    causes, words = {each.cause for each in symptoms}, []
    figures: Figures = {"observers": tuple(sorted({each.observer for each in symptoms}))[:MAX_NAMED]}
    losses = [1.0 if each.cause == UNREACHABLE else each.finding.loss for each in symptoms]
    figures["loss"] = loss = round(median_low([each for each in losses if each] or [0.0]), 4)
    if loss:
        words.append("no probes arrive" if loss == 1 else f"{loss:.1%} loss")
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


class Localizer:
    def __init__(self, now_ns: int, observations: Observations, gone: Collection[str]) -> None:
        """`gone`: hosts whose silence is explained already."""
        self._now_ns, self._observations, self._gone = now_ns, observations, gone
        self._groups: dict[tuple[str, str], _Paths] = defaultdict(lambda: defaultdict(list))
        self._degraded: dict[tuple[str, str], set[str]] = defaultdict(set)
        for received in observations.with_findings(now_ns):
            for finding in received.health.findings:
                self._add(received.health.name, finding)

    def _add(self, observer: str, finding: LinkFinding) -> None:
        peer, network = finding.peer, finding.network
        if observer in self._gone or peer in self._gone or peer not in self._observations.membership.entries:
            return
        if (sender := self._observations.reports.get(peer)) and sender.health.stalled:
            return  # it may have sent nothing
        is_unexpected = finding.silence not in ("", Silence.NEW, Silence.STOPPED)
        is_cut = is_unexpected and finding.silent_ns >= INCIDENTS.cut_ns
        for cause in {*finding.causes, *[UNREACHABLE] * is_cut} & FAMILIES.keys():
            ends = (observer, peer) if cause == "mtu" else (peer, observer)
            self._groups[network, FAMILIES[cause]][ends].append(_Symptom(*ends, cause, observer, finding))
            self._degraded[observer, network].add(peer)
            self._degraded[peer, network].add(observer)

    def _peers(self, host: str, network: str) -> set[str]:
        return self._degraded.get((host, network), set()) | {
            each.name
            for each in self._observations.membership.entries[host].neighbours
            if each.name not in self._gone
            and self._observations.fresh(self._now_ns, each.name)
            and any(name == network for name, _ in each.addresses)
        }

    def is_degraded(self, host: str, peer: str | None, network: str) -> bool:
        """Whether a path, or most of a host's, is still degraded, whichever host is at fault."""
        degraded = self._degraded.get((host, network), set())
        if peer:
            return peer in degraded
        return bool(degraded) and 2 * len(degraded) > len(self._peers(host, network))

    def _path_count(self, network: str, degraded: int) -> int:
        """Exact only where it could matter: every host has at least two paths."""
        entries = self._observations.membership.entries
        if len(entries) > 100 and degraded < len(entries) / 10:
            return 2 * len(entries)
        return sum(
            len(self._peers(name, network))
            for name, entry in entries.items()
            if name not in self._gone and any(each == network for each, _ in entry.member.addresses)
        )

    def _explain(self, network: str, paths: _Paths) -> Iterator[tuple[str, str | None, list[_Symptom]]]:
        """Each fault with its symptoms: a host, or the two ends of a path."""
        sides: dict[tuple[str, int], list[tuple[str, str]]] = defaultdict(list)
        for ends in paths:
            for side, host in enumerate(ends):
                sides[host, side].append(ends)
        degrees = {host: len(self._peers(host, network)) for host, _ in sides}
        total, left, faulty = self._path_count(network, len(paths)), dict(paths), []
        for host, side in sorted(sides, key=lambda key: (-len(sides[key]) / degrees[key[0]], key)):
            own = [ends for ends in sides[host, side] if ends in left]
            unexplained = degrees[host] - len(sides[host, side]) + len(own)
            elsewhere = len(paths) - sum(len(sides.get((host, each), ())) for each in (0, 1))
            stands_out = elsewhere <= INCIDENTS.max_elsewhere_share * (total - 2 * degrees[host])
            if len(own) >= max(INCIDENTS.min_observers, INCIDENTS.common_share * unexplained) and stands_out:
                faulty.append((host, [each for ends in own for each in left.pop(ends)]))
        if len(left) >= INCIDENTS.min_widespread_paths and len(left) > INCIDENTS.widespread_share * total:
            return
        yield from ((host, None, symptoms) for host, symptoms in faulty)
        yield from ((min(ends), max(ends), symptoms) for ends, symptoms in left.items())

    def candidates(self) -> list[Candidate]:
        found: dict[tuple[str, str | None, str], list[_Symptom]] = defaultdict(list)
        for (network, _), paths in sorted(self._groups.items()):
            for host, peer, symptoms in self._explain(network, paths):
                found[host, peer, network] += symptoms
        return [self._candidate(*subject, symptoms) for subject, symptoms in found.items()]

    def _candidate(self, host: str, peer: str | None, network: str, symptoms: list[_Symptom]) -> Candidate:
        cuts = [each for each in symptoms if each.cause == UNREACHABLE]
        kind = Kind.HOST_DEGRADED if not peer else Kind.PATH_DOWN if cuts else Kind.PATH_DEGRADED
        if kind == Kind.PATH_DOWN:
            symptoms = cuts
        if peer and all(each.src == peer for each in symptoms):
            host, peer = peer, host
        sides = {Direction.TX if each.src == host else Direction.RX for each in symptoms}
        summary, figures = _describe(symptoms)
        if not peer:
            count = len({each.dst if each.src == host else each.src for each in symptoms})
            summary += f", with {count} of {len(self._peers(host, network))} neighbours"
        wait_ns = INCIDENTS.path_wait_ns if kind == Kind.PATH_DEGRADED else INCIDENTS.host_wait_ns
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
