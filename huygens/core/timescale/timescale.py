"""Computes each solution of a timescale, from the first on, and every host's target."""

from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from huygens.core.arrays import Flags
from huygens.core.clock.tuning import CLOCK
from huygens.core.cluster.membership import Membership, MemberState
from huygens.core.cluster.quorum import Electorate, headcount
from huygens.core.protocol.messages import MAX_RATE, MAX_VALUE, Line, Report, SolutionId, Target, Tracking
from huygens.core.settings import Settings
from huygens.core.solver.solve import Solution, solve
from huygens.core.timescale.anchor import Anchor, anchor_shift_ns, steady_hosts
from huygens.core.timescale.founding import first_solution, likely_founder
from huygens.core.timescale.holdover import Holdover
from huygens.core.timescale.jumps import Displacement, MixedEvidence
from huygens.core.timescale.reporters import Reporters
from huygens.core.timescale.tuning import TIMESCALE
from huygens.core.timescale.utc_tracker import WIDEST_NS, UtcTracker, UtcUpdate


@dataclass
class Solved:
    targets: dict[str, Target] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    restart_at: str | None = None  # a reference that has been too far away for too long


class Timescale:
    def __init__(self, instance: int, settings: Settings, membership: Membership) -> None:
        self._instance, self._settings, self._membership = instance, settings, membership
        self._last: SolutionId | None = None
        self.interval = membership.interval
        self._is_suspended, self._mixed = False, MixedEvidence(self.interval)
        self._begin(Tracking())

    def _begin(self, tracking: Tracking) -> None:
        self._anchor, self._holdover = Anchor(None), Holdover(self._settings.max_drift, self.interval)
        self._utc = UtcTracker(self._settings, self._membership, self._holdover, tracking)

    def suspend(self) -> None:
        """Someone else may lead meanwhile."""
        self._is_suspended = True

    def found(self, now_ns: int, heard: list[MemberState], timescale: int, founder: str | None) -> Solved:
        """Starts a timescale for the hosts that a reference can reach. None: any that is fit."""
        hosts = Reporters(heard)
        before = self._utc.tracking if founder else hosts.tracking()
        founder, labels = founder or likely_founder(hosts, before), hosts.graph.components()
        hosts = hosts.restricted(labels == labels[hosts.index(founder)])
        solution = first_solution(hosts, hosts.index(founder), self._settings, self.interval)
        if self._mixed.is_in(now_ns, solution):
            return Solved()
        # A jump away from the old timescale says nothing about the new one.
        outvoted = tuple(replace(each, jumped=False) for each in before.falsetickers if each.outvoted_by)
        self._begin(Tracking(falsetickers=outvoted))
        followed = self._utc.select(now_ns, timescale, hosts, solution).followed
        if followed and followed.name != founder:
            founder = followed.name
            solution = first_solution(hosts, hosts.index(founder), self._settings, self.interval)
        self._anchor = Anchor(hosts.reports[hosts.index(founder)])
        self._holdover.serve(timescale, solution.solved_ns, hosts.reports)
        return self._finish(now_ns, hosts, solution, SolutionId(timescale, solution.solved_ns, 0))

    def continue_(
        self, now_ns: int, heard: list[MemberState], electorate: Electorate, *, is_new: bool
    ) -> Solved:
        """`is_new`: this coordinator has not run for long enough to know every host that may vote."""
        newest, hosts = electorate.newest, Reporters(heard)
        labels = hosts.graph.components()
        own = np.array([report.instance == self._instance for report in hosts.reports])
        voters = np.array([electorate.includes(entry) for entry in heard])
        connected = labels == np.bincount(labels, voters + own / 2).argmax()
        hosts = hosts.restricted(connected)
        kept = [
            report.line if report.solution_id and report.solution_id.timescale == newest.timescale else None
            for report in hosts.reports
        ]
        if not electorate.has_majority(int(voters[connected].sum())) or not any(kept):
            self.suspend()
            return Solved(problems=["probes do not connect most of the hosts: see `huygens peers`"])
        last = self._last
        takes_over = not last or last.timescale != newest.timescale or (self._is_suspended and last != newest)
        if takes_over:
            self._last = newest
            self._begin(hosts.tracking(newest.timescale))
        keepers, clusters = np.array([line is not None for line in kept]), hosts.graph.clusters
        anchor, is_moved = self._anchor.choose(hosts.reports, keepers, clusters, self._utc.tracking.followed)
        solution, steady = self._solve(now_ns, hosts, kept, keepers, anchor)
        if takes_over:
            longest_ns = max(report.holdover_ns for report in hosts.reports)
            self._holdover.inherit(newest, self._utc.tracking, longest_ns, solution.solved_ns)
        self._holdover.serve(newest.timescale, solution.solved_ns, hosts.reports)
        self._holdover.hand_over(anchor_shift_ns(hosts.reports, solution, steady, anchor, is_new=is_moved))
        solution_id = SolutionId(newest.timescale, solution.solved_ns, electorate.size if is_new else 0)
        return self._finish(now_ns, hosts, solution, solution_id)

    def _solve(
        self, now_ns: int, hosts: Reporters, kept: list[Line | None], keepers: Flags, anchor: int
    ) -> tuple[Solution, Flags]:
        """Also returns the hosts that it took as steady."""
        steady = steady_hosts(hosts.reports, keepers, hosts.graph.clusters, anchor)
        solution = solve(hosts.graph, kept, steady, anchor, self._settings, self.interval)
        displacement = Displacement(hosts, solution, keepers, anchor)
        if (steadier := displacement.steadier_host()) is not None:
            steady = np.arange(len(kept)) == steadier
            solution = solve(hosts.graph, kept, steady, anchor, self._settings, self.interval)
            displacement = Displacement(hosts, solution, keepers, anchor)
        solution.is_withheld = displacement.misplaced_hosts(is_mixed=self._mixed.is_in(now_ns, solution))
        return solution, steady

    def _finish(self, now_ns: int, hosts: Reporters, solution: Solution, draft: SolutionId) -> Solved:
        """`draft` is this solution's id, with the fewest hosts that it must count."""
        for entry in hosts.entries:
            entry.served = draft
        size = headcount(self._membership.entries.values(), draft, self.interval)
        last, solution_id = self._last, replace(draft, electorate=max(size, draft.electorate))
        self._last, self._is_suspended = solution_id, False
        ids, graph = [entry.id for entry in hosts.entries], hosts.graph
        self._membership.sites.learn(ids, graph.a, graph.b, graph.floors_ns)
        elapsed_ns = solution_id.solved_ns - last.solved_ns if last else 0
        selection = self._utc.select(now_ns, solution_id.timescale, hosts, solution)
        utc_update = self._utc.steer(selection, solution_id, elapsed_ns)
        targets = self._targets(now_ns, hosts.reports, solution, utc_update)
        for index in np.flatnonzero(solution.is_withheld):
            del targets[hosts.reports[index].member.name]
        return Solved(targets, utc_update.problems, utc_update.restart_at)

    def _targets(
        self, now_ns: int, reports: list[Report], solution: Solution, utc_update: UtcUpdate
    ) -> dict[str, Target]:
        lines = solution.lines
        # The rate changes at about the instant when hosts take up their lines, so they have nothing to slew.
        own = (place for place, report in enumerate(reports) if report.instance == self._instance)
        turn_ns = next((lines.ns[each] + now_ns - reports[each].raw_ns for each in own), lines.ns.max())
        pulled_ns = np.rint(utc_update.pull * (lines.ns - turn_ns - CLOCK.lead_ns)).astype(np.int64)
        columns = (
            np.clip(lines.ns + pulled_ns, 0, MAX_VALUE),
            np.clip(lines.rate + utc_update.pull, -MAX_RATE, MAX_RATE),
            np.minimum(np.ceil(solution.anchor_bound_ns + self._holdover.handover_ns), WIDEST_NS).astype(
                np.int64
            ),
            np.clip(solution.evidence_ns, -MAX_VALUE, MAX_VALUE),
            np.minimum(solution.drift + utc_update.allowance, MAX_RATE),
            np.minimum(np.rint(solution.error_ns), WIDEST_NS).astype(np.int64),
            np.minimum(solution.error_rate, MAX_RATE),
        )
        stride = len(reports) // TIMESCALE.max_echoes + 1
        rows = zip(reports, *(column.tolist() for column in columns), strict=True)
        return {
            report.member.name: replace(
                utc_update.shared,
                line=Line(report.raw_ns, ns, rate),
                bound_ns=bound_ns,
                evidence_ns=evidence_ns,
                drift=drift,
                error_ns=error_ns,
                error_rate=error_rate,
                tracking=None if place % stride else utc_update.shared.tracking,
            )
            for place, (report, ns, rate, bound_ns, evidence_ns, drift, error_ns, error_rate) in enumerate(
                rows
            )
        }
