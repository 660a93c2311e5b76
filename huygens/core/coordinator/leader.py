"""What the coordinator with the votes does each second: continue a timescale, or found one."""

from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from huygens._units import SECOND
from huygens.core.coordinator import references, utc_steering
from huygens.core.coordinator.anchor import Anchor, steady_hosts
from huygens.core.coordinator.graph import Graph
from huygens.core.coordinator.holdover import Holdover
from huygens.core.coordinator.quorum import ABSENT_NS, Electorate, headcount
from huygens.core.coordinator.references import Selection, Sighting
from huygens.core.coordinator.roster import Entry, Roster
from huygens.core.coordinator.solve import Solution, solve
from huygens.core.messages import LARGEST, MOST_RATE, Leap, Line, Report, Standing, Target, Tracking
from huygens.core.settings import Settings
from huygens.core.timekeeper import LEAD_NS
from huygens.core.wire import Flags

_WIDEST_NS = LARGEST >> 5
# A reference that runs this far from its own oscillator and from most others is presumed to be in a slew,
# until it has kept it up for a while.
_SLEW, _SLEW_LASTS_NS = 150e-6, 30 * SECOND


@dataclass
class Outcome:
    targets: dict[str, Target] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    restart_at: str | None = None  # a reference that has been too far away for too long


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

    def index(self, name: str) -> int:
        return next(index for index, report in enumerate(self.reports) if report.member.name == name)

    def tracking(self, timescale: int | None = None) -> Tracking:
        """As of the newest solution that any of them has, on this timescale if one is given."""
        known = [
            (report.standing.solved_ns, report.tracking)
            for report in self.reports
            if report.standing and report.tracking and timescale in (None, report.standing.timescale)
        ]
        return max(known, key=lambda each: each[0])[1] if known else Tracking()


def _sighting(report: Report, line: Line, bound_ns: int) -> Sighting:
    assert report.reference
    system = report.reference.system
    gaining = (1 + system.rate) / (1 + line.rate) - 1
    return Sighting(
        report.member.name, report.reference, system.ns - line.at(system.raw_ns), gaining, bound_ns
    )


def _first_founder(reports: list[Report], tracking: Tracking) -> str:
    """References can be compared only once their hosts are on one scale, so this may be overruled."""
    outvoted = {each.name for each in tracking.falsetickers}
    best = references.best_of([_sighting(each, Line(0, 0, 0.0), 0) for each in reports if each.reference])
    return min(best, key=lambda each: (each.name in outvoted, each.reference.rank, each.name)).name


class Leader:
    def __init__(self, instance: int, settings: Settings, roster: Roster) -> None:
        self._instance, self._settings, self._roster = instance, settings, roster
        self._last: Standing | None = None
        self._is_resting = False
        self._begin(Tracking(), None)

    def _begin(self, tracking: Tracking, founder: Report | None) -> None:
        self._tracking, self._anchor = tracking, Anchor(founder)
        self._holdover = Holdover(self._settings.max_drift)
        self._steering = utc_steering.Steering(self._settings.max_bound_ns)

    def rest(self) -> None:
        """Someone else may lead meanwhile."""
        self._is_resting = True

    def found(self, now_ns: int, heard: list[Entry], timescale: int, founder: str | None) -> Outcome:
        """Starts a timescale at a reference's phase and frequency, for the hosts that it can reach."""
        hosts = _Hosts(heard)
        tracking = Tracking(falsetickers=(self._tracking if founder else hosts.tracking()).falsetickers)
        founder, labels = founder or _first_founder(hosts.reports, tracking), hosts.graph.components()
        hosts = hosts.restricted(labels == labels[hosts.index(founder)])
        self._begin(tracking, None)
        solution = self._solve_from(hosts, hosts.index(founder))
        followed = self._select(now_ns, self._sightings(now_ns, hosts, solution), solution).followed
        if followed and followed.name != founder:
            founder, solution = followed.name, self._solve_from(hosts, hosts.index(followed.name))
        self._begin(tracking, hosts.reports[hosts.index(founder)])
        self._holdover.serve(timescale, solution.solved_ns, hosts.reports)
        return self._finish(now_ns, hosts, solution, timescale, 0)

    def _solve_from(self, hosts: _Hosts, founder: int) -> Solution:
        reference, history = hosts.reports[founder].reference, hosts.entries[founder].history
        assert reference
        assert history
        steady = np.arange(len(hosts.reports)) == founder

        def solve_at(line: Line) -> Solution:
            return solve(
                hosts.graph, [line if each else None for each in steady], steady, founder, self._settings
            )

        solution = solve_at(system := reference.system)
        beyond_most = float(np.median(solution.lines.rate))
        if min(abs(system.rate), abs(beyond_most)) > _SLEW and history.watched_ns < _SLEW_LASTS_NS:
            rate = min(max(system.rate - beyond_most, -MOST_RATE), MOST_RATE)
            return solve_at(Line(system.raw_ns, system.ns, rate))
        return solution

    def continue_(self, now_ns: int, heard: list[Entry], electorate: Electorate, *, is_new: bool) -> Outcome:
        """`is_new`: this coordinator has not run for long enough to know every host that may vote."""
        newest, hosts = electorate.newest, _Hosts(heard)
        labels = hosts.graph.components()
        own = np.array([report.instance == self._instance for report in hosts.reports])
        voters = np.array([electorate.includes(entry) for entry in heard])
        connected = labels == np.bincount(labels, voters + own / 2).argmax()
        hosts = hosts.restricted(connected)
        kept = [
            report.line if report.standing and report.standing.timescale == newest.timescale else None
            for report in hosts.reports
        ]
        if not electorate.is_most(int(voters[connected].sum())) or not any(kept):
            self.rest()
            return Outcome(problems=["probes do not connect most of the hosts: see `huygens peers`"])
        last = self._last
        takes_over = not last or last.timescale != newest.timescale or (self._is_resting and last != newest)
        if takes_over:
            self._begin(hosts.tracking(newest.timescale), None)
        keepers, clusters = np.array([line is not None for line in kept]), hosts.graph.clusters
        anchor, has_moved = self._anchor.choose(hosts.reports, keepers, clusters, self._tracking.reference)
        steady = steady_hosts(hosts.reports, keepers, clusters, anchor)
        solution = solve(hosts.graph, kept, steady, anchor, self._settings)
        if takes_over:
            longest_ns = max(report.holdover_ns for report in hosts.reports)
            self._holdover.inherit(newest, self._tracking.steered, longest_ns, solution.solved_ns)
        self._holdover.serve(newest.timescale, solution.solved_ns, hosts.reports)
        bound_ns = hosts.reports[anchor].bound_ns
        self._holdover.hand_over(has_moved * bound_ns + min(abs(solution.moved_ns[anchor]), bound_ns))
        return self._finish(now_ns, hosts, solution, newest.timescale, electorate.size if is_new else 0)

    def _sightings(self, now_ns: int, hosts: _Hosts, solution: Solution) -> list[Sighting]:
        lines, sightings = solution.lines, []
        used_ns = int(lines.ns.max())
        for index, report in enumerate(hosts.reports):
            if report.reference and (history := hosts.entries[index].history):
                line = Line(report.raw_ns, int(lines.ns[index]), float(lines.rate[index]))
                sighting = _sighting(
                    report, line, round(solution.fence_ns[index] + self._holdover.handover_ns)
                )
                unsure = float(solution.drift[index]) - self._settings.max_drift
                sightings.append(
                    sighting._replace(
                        utc_drift=max(abs(rate - line.rate) for rate in history.rates) + unsure,
                        age_ns=max(used_ns - line.at(report.reference.system.raw_ns), 0),
                        jumped=history.has_jumped(now_ns),
                    )
                )
        return sightings

    def _select(self, now_ns: int, sightings: list[Sighting], solution: Solution) -> Selection:
        entries, compared = self._roster.entries, {each.name for each in sightings}

        def is_away(name: str) -> bool:
            entry = entries.get(name)
            if not entry or name in compared:
                return False
            return not (entry.is_fresh(now_ns) and entry.report and not entry.report.reference)

        return references.select(sightings, solution.solved_ns, self._tracking, entries.__contains__, is_away)

    def _finish(self, now_ns: int, hosts: _Hosts, solution: Solution, timescale: int, least: int) -> Outcome:
        """`least`: the fewest hosts to count."""
        solved_ns, last = solution.solved_ns, self._last
        served = Standing(timescale, solved_ns, 0)
        for entry in hosts.entries:
            entry.served = served
        size = max(headcount(self._roster.entries.values(), timescale, solved_ns), least)
        standing = Standing(timescale, solved_ns, size)
        self._last, self._is_resting = standing, False

        sightings = self._sightings(now_ns, hosts, solution)
        selection = self._select(now_ns, sightings, solution)
        followed = selection.followed
        elapsed_ns = solved_ns - last.solved_ns if last and last.timescale == timescale else SECOND
        drifted_ns = round(self._settings.max_drift * min(max(elapsed_ns, 0), ABSENT_NS))
        tracking = utc_steering.track(self._tracking, solved_ns, followed, drifted_ns)
        order = self._steering.order(tracking, solved_ns, followed)
        steered = self._holdover.limit(tracking.steered + order.pull)
        self._holdover.record(solved_ns, steered, order.allowance)
        self._tracking = replace(tracking, steered=steered, falsetickers=selection.falsetickers)

        pull = steered - tracking.steered
        shared = self._shared(standing, selection, pull)
        problems = utc_steering.complaint(tracking, followed) + references.complaints(sightings, selection)
        targets = self._targets(now_ns, hosts, solution, shared, pull, order.allowance)
        self._roster.sites.learn([entry.id for entry in hosts.entries], hosts.graph)
        return Outcome(targets, problems, followed.name if followed and order.restart else None)

    def _shared(self, standing: Standing, selection: Selection, pull: float) -> Target:
        """The part of a target that is the same for every host."""
        tracking, mesh_ns, followed = self._tracking, standing.solved_ns, selection.followed
        covered = [each._replace(utc_drift=each.utc_drift + abs(pull)) for each in selection.covered]

        def margin_ns(expected_ns: int, extra_ns: int = 0) -> int | None:
            found_ns = references.utc_margin_ns(covered, self._settings.max_drift, expected_ns)
            return None if found_ns is None else min(found_ns + extra_ns, _WIDEST_NS)

        leap, is_near = None, utc_steering.is_leap_near(tracking, mesh_ns)
        if followed and (followed.reference.leap or is_near or tracking.smear_ns):
            rate = min(max(followed.gaining - pull, -MOST_RATE), MOST_RATE) if tracking.smear_ns else 0.0
            smear = Line(mesh_ns, max(mesh_ns + tracking.smear_ns, 0), rate)
            leap = Leap(
                0 if tracking.smear_ns else followed.reference.leap,
                None if utc_steering.is_leaping(tracking, mesh_ns) else smear,
                margin_ns(tracking.smear_ns),
            )
        return Target(
            *(standing, Line(0, 0, 0.0), 0, 0, 0.0, 0, 0.0),
            utc_margin_ns=margin_ns(0, SECOND if is_near else 0),
            reference=followed.name if followed else None,
            utc_drift=min(max((each.utc_drift for each in covered), default=0.0), MOST_RATE),
            tracking=tracking,
            ignored=tuple(each.name for each in selection.ignored),
            leap=leap,
            reference_ahead_ns=min(max(followed.ahead_ns, -LARGEST), LARGEST) if followed else 0,
        )

    def _targets(
        self, now_ns: int, hosts: _Hosts, solution: Solution, shared: Target, pull: float, allowance: float
    ) -> dict[str, Target]:
        # The rate changes at about the instant when hosts take up their lines, so that they have nothing to slew.
        lines, own = (
            solution.lines,
            (each for each, report in enumerate(hosts.reports) if report.instance == self._instance),
        )
        turn_ns = (
            next((lines.ns[each] + now_ns - hosts.reports[each].raw_ns for each in own), lines.ns.max())
            + LEAD_NS
        )
        columns = (
            np.clip(lines.ns + np.rint(pull * (lines.ns - turn_ns)).astype(np.int64), 0, LARGEST),
            np.clip(lines.rate + pull, -MOST_RATE, MOST_RATE),
            np.minimum(np.ceil(solution.fence_ns + self._holdover.handover_ns), _WIDEST_NS).astype(np.int64),
            np.clip(solution.evidence_ns, -LARGEST, LARGEST),
            np.minimum(solution.drift + allowance, MOST_RATE),
            np.minimum(np.rint(solution.error_ns), _WIDEST_NS).astype(np.int64),
            np.minimum(solution.error_rate, MOST_RATE),
        )
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return {
            report.member.name: replace(
                shared,
                line=Line(report.raw_ns, ns, rate),
                bound_ns=bound_ns,
                evidence_ns=evidence_ns,
                drift=drift,
                error_ns=error_ns,
                error_rate=error_rate,
            )
            for report, (ns, rate, bound_ns, evidence_ns, drift, error_ns, error_rate) in zip(
                hosts.reports, rows, strict=True
            )
        }
