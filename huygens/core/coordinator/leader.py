"""What the coordinator with the votes does each second: continue a timescale, or found one."""

from dataclasses import dataclass, field

import numpy as np

from huygens._units import SECOND, format_duration
from huygens.core.coordinator.gauge import Gauge
from huygens.core.coordinator.graph import Graph
from huygens.core.coordinator.quorum import Electorate, Headcount
from huygens.core.coordinator.references import Sighting, choose, complaints, from_utc_ns
from huygens.core.coordinator.roster import Entry
from huygens.core.coordinator.solve import Solution, solve
from huygens.core.messages import LARGEST, MOST_RATE, Line, Report, Standing, Target
from huygens.core.settings import Settings
from huygens.core.wire import Flags

_WIDEST_NS = LARGEST >> 5
_HANDOVER_SHARE = 0.25  # of the drift allowance, for easing from one anchor to the next


@dataclass
class Outcome:
    targets: dict[str, Target] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    restart: bool = False  # the references have been far away for too long


class _Hosts:
    """Fresh reports, and the graph over them."""

    def __init__(self, entries: list[Entry], graph: Graph | None = None) -> None:
        self.entries = entries
        self.reports = [entry.report for entry in entries if entry.report]
        self.graph = graph or Graph.of([entry.id for entry in entries], self.reports)

    def restricted(self, chosen: Flags) -> "_Hosts":
        if chosen.all():
            return self
        return _Hosts(
            [self.entries[index] for index in np.flatnonzero(chosen)], self.graph.restricted(chosen)
        )


def _sighting(report: Report, line: Line, bound_ns: int) -> Sighting:
    assert report.reference
    system = report.reference.system
    gaining = (1 + system.rate) / (1 + line.rate) - 1
    return Sighting(
        report.member.name, report.reference, system.ns - line.at(system.raw_ns), gaining, bound_ns
    )


def _steady(reports: list[Report], keepers: Flags, anchor: int) -> Flags:
    """The hosts that carry mesh time on: what they are wrong by together stays in it."""
    synced = keepers & np.array([report.synced for report in reports])
    steady: Flags = synced if synced.any() else keepers
    if steady.sum() > 2:
        return steady
    # So few have no median, and would keep the mistakes that a newcomer has yet to mend.
    # A moment in holdover does not make the anchor the worse guide, but its growing bound soon does.
    tightest_ns = min(reports[index].bound_ns for index in np.flatnonzero(steady))
    if steady[anchor] or reports[anchor].bound_ns <= tightest_ns:
        steady = np.arange(len(reports)) == anchor
    return steady


class Leader:
    def __init__(self, instance: int, settings: Settings) -> None:
        self._instance, self._settings = instance, settings
        self._gauge, self._headcount = Gauge(settings.max_drift, settings.max_bound_ns), Headcount()
        self._anchor: tuple[int, int] | None = None  # its daemon's instance and epoch
        self._handover_ns = 0.0

    def rest(self) -> None:
        """Someone else may lead meanwhile."""
        self._anchor = None
        self._headcount.reset()

    def found(self, heard: list[Entry], timescale: int) -> Outcome:
        """Starts a timescale at a reference's phase and frequency, for the hosts that it can reach."""
        hosts = _Hosts(heard)
        references = [index for index, report in enumerate(hosts.reports) if report.reference]
        chosen = choose([_sighting(hosts.reports[index], Line(0, 0, 0.0), 0) for index in references])
        assert chosen
        labels = hosts.graph.components()
        founder = next(index for index in references if hosts.reports[index].member.name == chosen.name)
        hosts = hosts.restricted(labels == labels[founder])
        steady = np.array([report.member.name == chosen.name for report in hosts.reports])
        if steady.size >= 3 and len(references) >= 3:
            chosen = self._median_reference(hosts, steady, chosen)
            steady = np.array([report.member.name == chosen.name for report in hosts.reports])
        anchor = int(steady.argmax())
        solution = self._solve_from(hosts, steady, chosen)
        self._anchor, self._handover_ns = (hosts.reports[anchor].instance, hosts.reports[anchor].epoch), 0.0
        self._headcount.reset()
        return self._finish(hosts, solution, Standing(timescale, solution.solved_ns, steady.size))[0]

    def _solve_from(self, hosts: _Hosts, steady: Flags, chosen: Sighting) -> Solution:
        kept = [chosen.reference.system if is_founder else None for is_founder in steady]
        return solve(hosts.graph, kept, steady, int(steady.argmax()), self._settings)

    def _median_reference(self, hosts: _Hosts, steady: Flags, first: Sighting) -> Sighting:
        """References can only be compared once their hosts are on one scale."""
        return choose(self._sightings(hosts, self._solve_from(hosts, steady, first))) or first

    def continue_(self, now_ns: int, heard: list[Entry], electorate: Electorate) -> Outcome:
        timescale = electorate.newest.timescale
        hosts = _Hosts(heard)
        labels = hosts.graph.components()
        own = np.array([report.instance == self._instance for report in hosts.reports])
        voters = np.array([electorate.includes(entry) for entry in heard])
        connected = labels == np.bincount(labels, voters + own / 2).argmax()
        hosts = hosts.restricted(connected)
        kept = [
            report.line if report.standing and report.standing.timescale == timescale else None
            for report in hosts.reports
        ]
        if not electorate.is_most(int(voters[connected].sum())) or not any(kept):
            self.rest()
            return Outcome(problems=["probes do not connect most of the hosts: see `huygens peers`"])
        keepers = np.array([line is not None for line in kept])
        anchor = self._choose_anchor(hosts, keepers)
        solution = solve(hosts.graph, kept, _steady(hosts.reports, keepers, anchor), anchor, self._settings)
        self._hand_over(hosts.reports[anchor], abs(solution.moved_ns[anchor]))
        size = self._headcount.next(now_ns, len(kept), electorate.size)
        outcome, followed = self._finish(hosts, solution, Standing(timescale, solution.solved_ns, size))
        outcome.restart = self._gauge.should_restart(now_ns, solution.solved_ns, followed)
        return outcome

    def _choose_anchor(self, hosts: _Hosts, keepers: Flags) -> int:
        """The same host for as long as possible; else the one with the tightest bound."""
        reports, candidates = hosts.reports, np.flatnonzero(keepers).tolist()
        same = (
            index for index in candidates if (reports[index].instance, reports[index].epoch) == self._anchor
        )
        index: int | None = next(same, None)
        return min(candidates, key=lambda each: reports[each].bound_ns) if index is None else index

    def _hand_over(self, anchor: Report, moved_ns: float) -> None:
        """Hosts still on an older solution were fenced around where the anchor was then."""
        self._handover_ns = max(self._handover_ns - _HANDOVER_SHARE * self._settings.max_drift * SECOND, 0.0)
        if self._anchor != (anchor.instance, anchor.epoch):
            self._anchor = anchor.instance, anchor.epoch
            self._handover_ns = max(self._handover_ns, anchor.bound_ns)
        self._handover_ns += min(moved_ns, anchor.bound_ns)

    def _sightings(self, hosts: _Hosts, solution: Solution) -> list[Sighting]:
        lines = solution.lines
        return [
            _sighting(
                report,
                Line(report.raw_ns, int(lines.ns[index]), float(lines.rate[index])),
                round(solution.fence_ns[index] + self._handover_ns),
            )
            for index, report in enumerate(hosts.reports)
            if report.reference
        ]

    def _finish(
        self, hosts: _Hosts, solution: Solution, standing: Standing
    ) -> tuple[Outcome, Sighting | None]:
        sightings = self._sightings(hosts, solution)
        followed, outcome, utc_margin_ns = choose(sightings), Outcome(), None
        if not followed:
            outcome.problems.append("no reference host is running, so mesh time is free to drift from UTC")
        else:
            outcome.problems += complaints(sightings, followed)[:3]
            if self._gauge.is_far(solution.solved_ns, followed):
                away = format_duration(abs(followed.ahead_ns))
                outcome.problems.append(
                    f"reference {followed.name} is {away} from mesh time, too far to follow"
                )
            if (margin_ns := from_utc_ns(sightings, followed)) is not None:
                utc_margin_ns = min(margin_ns, _WIDEST_NS)
        pull = self._gauge.pull(solution.solved_ns, followed)
        lines = solution.lines
        columns = (
            np.clip(lines.ns + np.rint(pull * (lines.ns - solution.solved_ns)).astype(np.int64), 0, LARGEST),
            np.clip(lines.rate + pull, -MOST_RATE, MOST_RATE),
            np.minimum(np.ceil(solution.fence_ns + self._handover_ns), _WIDEST_NS).astype(np.int64),
            np.clip(solution.evidence_ns, -LARGEST, LARGEST),
            np.minimum(solution.drift, MOST_RATE),
            np.minimum(np.rint(solution.error_ns), _WIDEST_NS).astype(np.int64),
            np.minimum(solution.error_rate, MOST_RATE),
        )
        for report, (ns, rate, bound_ns, evidence_ns, drift, error_ns, error_rate) in zip(
            hosts.reports, zip(*(column.tolist() for column in columns), strict=True), strict=True
        ):
            outcome.targets[report.member.name] = Target(
                standing,
                Line(report.raw_ns, ns, rate),
                bound_ns,
                evidence_ns,
                drift,
                error_ns,
                error_rate,
                utc_margin_ns,
                followed.name if followed else None,
            )
        return outcome, followed
