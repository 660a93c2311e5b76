"""Says what is wrong with each cause in one network, and whether that is sure enough to report.

Dead flows are explained first, then queues, then loss. A flow that one explains is left out of the rest.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from huygens._incidents import Kind
from huygens._units import MS
from huygens.core.arrays import Flags, Floats, Ints
from huygens.core.fabric.bursts import without_bursts, without_passing_queues
from huygens.core.fabric.evidence import Evidence, Losses
from huygens.core.fabric.inference import Cause, explain, may_cross
from huygens.core.fabric.topology import RACK_SCOPES, Scope, Topology
from huygens.core.fabric.tuning import FABRIC
from huygens.core.protocol.wire import FLOWS


@dataclass(slots=True)
class Finding:
    kind: Kind
    topology: Topology
    cause: Cause
    bad_flows: Ints
    share: float  # of the cause's routes; below 1 if the fault is on a hop that cannot be seen
    is_firm: bool = False
    is_current: bool = True
    loss: float = 1.0  # on those routes
    queue_ns: int = 0
    window_s: int = 0
    is_standing: bool = False  # it explains its flows' loss, even if it is not firm

    @property
    def scope(self) -> Scope:
        return self.topology.scope(self.cause.element)

    @property
    def is_unplaced(self) -> bool:
        """No switch or rack can be named."""
        return self.scope <= Scope.HOST_PAIR or self.scope == Scope.NETWORK

    @property
    def is_the_fabrics(self) -> bool:
        """What is common to all routes of a host, a path or the network has incidents of its own."""
        return not self.is_unplaced or self.share < 1


def _partly_bad_paths(topology: Topology, cause: Cause, is_bad: Flags) -> Cause:
    """Of the whole network, only the paths with both bad flows and good ones point to the fabric."""
    if topology.scope(cause.element) != Scope.NETWORK:
        return cause
    paths = cause.flows // FLOWS
    shares = np.bincount(paths, is_bad[cause.flows])[paths] / np.bincount(paths)[paths]
    is_partly_bad = (shares > 0) & (shares < FABRIC.common_share)
    # A fault on half of the routes takes most flows of a few paths, by chance.
    is_usual = np.count_nonzero(is_partly_bad) > np.count_nonzero(shares >= FABRIC.common_share)
    return cause._replace(flows=cause.flows[(shares > 0) & is_usual])


def _is_spreading(topology: Topology, causes: list[Cause], missed: Floats, usable: Flags) -> bool:
    """Whether another link has begun to fail. Reports differ in age, so a dead switch shows link by link."""
    is_left = usable.copy()
    for cause in causes:
        is_left[topology.flows_of(cause.element)] = False
    failing, totals = (topology.totals(each.astype(float)) for each in (is_left & (missed > 0), is_left))
    is_failing = failing >= np.maximum(FABRIC.failing_share * totals, FABRIC.min_bad_flows)
    return bool(is_failing[topology.scopes == Scope.LINK].any())


def _dead(topology: Topology, missed: Floats, usable: Flags) -> Iterator[Finding]:
    is_dead, is_sure = missed >= FABRIC.dead_missed, usable & (missed != 1)
    causes = explain(topology, is_dead.astype(float), is_sure.astype(float), FABRIC.min_bad_flows)
    is_spreading = functools.cache(lambda: _is_spreading(topology, causes, missed, usable))
    for cause in causes:
        if not len((cause := _partly_bad_paths(topology, cause, is_dead)).flows):
            continue
        dead = cause.flows[is_dead[cause.flows]]
        long_dead, share = dead[missed[dead] >= FABRIC.long_dead_missed], len(dead) / len(cause.flows)
        if share >= FABRIC.whole_share:
            is_firm = bool(missed[dead].max() > FABRIC.new_missed) or not is_spreading()
            yield Finding(Kind.FABRIC_DOWN, topology, cause, dead, 1.0, is_firm, is_standing=True)
        elif len(long_dead) >= max(FABRIC.whole_share * len(dead), FABRIC.min_bad_flows):
            yield Finding(Kind.FABRIC_DOWN, topology, cause, dead, share, is_firm=True)


def _queued(topology: Topology, evidence: Evidence, usable: Flags) -> Iterator[Finding]:
    reports, queues_ms = (evidence.column(name, topology.flows) for name in ("queued", "queue_ms"))
    is_queued = reports + (queues_ms > 0) > FABRIC.queued_reports  # the least counts only while it lasts
    is_bad = without_passing_queues(topology, is_queued, reports)
    for cause in explain(topology, is_bad.astype(float), usable.astype(float), FABRIC.min_bad_flows):
        if not len((cause := _partly_bad_paths(topology, cause, is_queued)).flows):
            continue
        counts, queued = reports[cause.flows], cause.flows[is_queued[cause.flows]]
        standing, share = int((counts >= FABRIC.standing_reports).sum()), len(queued) / len(counts)
        if share >= FABRIC.common_share:
            share, is_standing = 1.0, standing >= FABRIC.common_share * len(counts)
        else:  # a queue that comes and goes on all routes shows on only some flows too, but leaves few clear
            is_clear = int((counts == 0).sum()) >= FABRIC.common_share * (len(counts) - len(queued))
            is_standing = is_clear and standing >= max(FABRIC.whole_share * len(queued), FABRIC.min_bad_flows)
            if not is_clear:
                continue
        queue_ns = round(np.median(queues_ms[queued]).item() * MS)
        is_standing = is_standing and cause.score >= FABRIC.firm_score
        is_firm = is_standing and bool(
            evidence.have_lasting_queues(topology.flows[queued]).mean() >= FABRIC.common_share
        )
        yield Finding(
            Kind.FABRIC_CONGESTED,
            topology,
            cause,
            queued,
            share,
            is_firm,
            queue_ns=queue_ns,
            is_standing=is_standing,
        )


def _lossy_share(flows: Ints, ages_s: Ints, cause_flows: Ints, window_s: int, sigmas: float) -> float:
    """Of the routes. If only some are lossy, a path loses on the same flows early and late in the window."""
    places = cause_flows.searchsorted(flows)
    early, late = (
        np.bincount(places[half], minlength=len(cause_flows))
        for half in (ages_s >= window_s // 2 + 1, ages_s < window_s // 2 - 1)
    )
    paths = (np.diff(cause_flows // FLOWS, prepend=cause_flows[0] // FLOWS) > 0).cumsum()
    by_chance = (np.bincount(paths, early) * np.bincount(paths, late) / np.bincount(paths)).sum()
    same = (early * late).sum()
    is_partial = same > by_chance + sigmas * math.sqrt(by_chance + 1)
    return float(by_chance / same) if is_partial and by_chance < FABRIC.common_share * same else 1.0


def _course(ages_s: Ints, background: float, window_s: int) -> tuple[bool, bool]:
    """Whether loss is steady, and whether it goes on. `background`: lost in a second by others' faults."""
    excesses = np.bincount(ages_s, minlength=window_s) - background
    blocks = excesses.reshape(FABRIC.blocks, -1).sum(axis=1)
    is_steady = np.count_nonzero(blocks >= FABRIC.steady_share * blocks.mean()) >= FABRIC.steady_blocks
    # A fault that lasted for part of the window had a higher rate then than the window's mean.
    tenth = len(ages_s) // 10
    lasted_s = (ages_s[-1 - tenth] - ages_s[tenth] + 1) * 10 / 8
    usual = excesses.sum() / min(lasted_s, window_s)
    latest = excesses[: max(math.ceil(FABRIC.current_probes / usual), FABRIC.excused_steps)]
    return bool(is_steady), bool(latest.mean() >= FABRIC.steady_share * usual)


def _is_enough(finding: Finding, lost: int, sent: float) -> bool:
    return (
        lost >= FABRIC.firm_lost_probes
        and finding.cause.score >= FABRIC.firm_score
        and lost - FABRIC.min_loss_sigmas * math.sqrt(lost) >= FABRIC.min_loss * sent
        and (finding.scope in (Scope.LINK, Scope.SWITCH) or finding.loss >= FABRIC.min_hidden_loss)
    )


def _lossy(topology: Topology, losses: Losses, usable: Flags) -> Iterator[Finding]:
    window_s = losses.window_s
    for cause in explain(topology, losses.lost, losses.sent * usable, FABRIC.min_lost_probes):
        scope = topology.scope(cause.element)
        if scope == Scope.NETWORK:  # the links that can be seen have been cleared
            is_hidden = ~topology.is_traced | (topology.lengths <= 2)
            cause = cause._replace(flows=cause.flows[is_hidden[cause.flows]])
        is_inside = np.zeros(len(usable), bool)
        is_inside[cause.flows] = True
        ours = is_inside[losses.flows].nonzero()[0]
        flows, ages_s, sent = losses.flows[ours], losses.ages_s[ours], float(losses.sent[cause.flows].sum())
        if (lost := len(flows)) < FABRIC.min_lost_probes:
            continue
        sigmas = FABRIC.rack_partial_sigmas if scope in RACK_SCOPES else FABRIC.partial_sigmas
        share = _lossy_share(flows, ages_s, cause.flows, window_s, sigmas)
        bad_flows, loss = cause.flows if share == 1 else np.unique(flows), min(lost / sent / share, 1.0)
        is_steady, is_current = _course(ages_s, cause.background * sent / window_s, window_s)
        had_queue = bool(losses.were_queued[ours].mean() > FABRIC.queued_loss_share)
        # A few long bursts can fill a short window.
        is_steady &= not had_queue or window_s > FABRIC.windows_s[0]
        finding = Finding(
            Kind.FABRIC_DEGRADED, topology, cause, bad_flows, share, loss=loss, window_s=window_s
        )
        finding.is_current = is_current and not (had_queue and loss < FABRIC.slight_loss)
        finding.is_firm = is_steady and finding.is_current and _is_enough(finding, lost, sent)
        yield finding


class Diagnosis:
    """Of one network."""

    def __init__(self, evidence: Evidence) -> None:
        self.findings: list[Finding] = []
        self._evidence = evidence
        self._by_window: dict[int, list[Finding]] = {}
        self._explained = np.zeros(0, np.int64)  # by the numbers of the route table

    def update(self, topology: Topology, usable: Flags) -> None:
        """Call once a second."""
        evidence, flows, left = self._evidence, topology.flows, usable.copy()
        findings = list(_dead(topology, evidence.column("missed", flows), left))
        self._set_aside(findings, left)
        findings += _queued(topology, evidence, left)
        self._set_aside(findings, left)
        explained = flows[usable & ~left]
        evidence.excuse(np.setdiff1d(self._explained, explained, assume_unique=True))
        self._explained, slowed = explained, 1 + len(flows) // FABRIC.flows_per_step
        for turn, (window_s, every) in enumerate(
            zip(FABRIC.windows_s, FABRIC.window_every_steps, strict=True)
        ):
            if (evidence.step + turn) % (every * slowed) == 0:  # the longer windows never share a step
                losses = without_bursts(topology, evidence.losses(flows, window_s), keeps_latest=not turn)
                self._by_window[window_s] = list(_lossy(topology, losses, left))
        if queued := [each for each in findings if each.kind == Kind.FABRIC_CONGESTED]:
            ours = np.unique(np.concatenate([each.bad_flows for each in queued]))
            losses = evidence.losses(flows[ours], FABRIC.windows_s[0])
            for each in queued:
                places = ours.searchsorted(each.bad_flows)
                each.loss = float(losses.lost[places].sum() / max(losses.sent[places].sum(), 1))
        self.findings = findings + [
            each for window_s in FABRIC.windows_s for each in self._by_window.get(window_s, ())
        ]

    @staticmethod
    def _set_aside(findings: list[Finding], left: Flags) -> None:
        for finding in findings:
            if finding.is_firm or finding.is_standing:
                left[finding.cause.flows if finding.share == 1 else finding.bad_flows] = False
                if finding.share == 1 and finding.scope != Scope.NETWORK:
                    left[may_cross(finding.topology, finding.cause)] = False
