"""Computes each solution of a timescale, from the first on."""

from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from huygens.core.arrays import Flags
from huygens.core.clock.tuning import CLOCK
from huygens.core.cluster.census import Census
from huygens.core.cluster.hosts import Hosts
from huygens.core.cluster.membership import Membership
from huygens.core.cluster.quorum import Electorate, Headcount
from huygens.core.protocol.messages import MAX_VALUE, SolutionId, Tracking
from huygens.core.settings import Settings
from huygens.core.solver.graph import Lines
from huygens.core.solver.solve import Solution, solve
from huygens.core.timescale.anchor import Anchor, anchor_shift_ns, steady_hosts
from huygens.core.timescale.founding import first_solution, likely_founder
from huygens.core.timescale.holdover import Holdover
from huygens.core.timescale.jumps import Displacement, MixedEvidence
from huygens.core.timescale.reporters import Reporters
from huygens.core.timescale.targets import Targets
from huygens.core.timescale.utc_tracker import UtcTracker


@dataclass
class Solved:
    targets: Targets | None = None
    problems: list[str] = field(default_factory=list)
    restart_at: str | None = None  # a reference that has been too far away for too long


class Timescale:
    def __init__(self, instance: int, settings: Settings, membership: Membership) -> None:
        self._instance, self._settings, self._membership = instance, settings, membership
        self._last: SolutionId | None = None
        self.interval, self._headcount = membership.interval, Headcount(membership.interval)
        self._is_suspended, self._mixed = False, MixedEvidence(self.interval)
        self._begin(Tracking())

    def _begin(self, tracking: Tracking) -> None:
        self._anchor, self._holdover = Anchor(None), Holdover(self._settings.max_drift, self.interval)
        self._utc = UtcTracker(self._settings, self._membership, self._holdover, tracking)

    def suspend(self) -> None:
        """Someone else may lead meanwhile."""
        self._is_suspended = True

    def found(self, now_ns: int, census: Census, heard: Hosts, timescale: int, founder: str | None) -> Solved:
        """Starts a timescale for the hosts that a reference can reach. None: any that is fit."""
        hosts = Reporters(heard)
        before = self._utc.tracking if founder else hosts.tracking()
        founder, labels = founder or likely_founder(hosts, before), hosts.graph.components()
        hosts = hosts.restricted(labels == labels[hosts.reference_index(founder)])
        solution = first_solution(hosts, hosts.reference_index(founder), self._settings, self.interval)
        if self._mixed.is_in(now_ns, solution):
            return Solved()
        # A jump away from the old timescale says nothing about the new one.
        outvoted = tuple(replace(each, jumped=False) for each in before.falsetickers if each.outvoted_by)
        self._begin(Tracking(falsetickers=outvoted))
        followed = self._utc.select(now_ns, timescale, hosts, solution).followed
        if followed and followed.name != founder:
            founder = followed.name
            solution = first_solution(hosts, hosts.reference_index(founder), self._settings, self.interval)
        self._anchor = Anchor(hosts.report(hosts.reference_index(founder)))
        self._holdover.serve(timescale, solution.solved_ns, hosts)
        return self._finish(now_ns, census, hosts, solution, SolutionId(timescale, solution.solved_ns, 0))

    def continue_(
        self, now_ns: int, census: Census, heard: Hosts, electorate: Electorate, *, is_new: bool
    ) -> Solved:
        """`is_new`: this coordinator has not run for long enough to know every host that may vote."""
        newest, hosts = electorate.newest, Reporters(heard)
        labels, voters = hosts.graph.components(), electorate.includes(hosts)
        connected = (
            labels == np.bincount(labels, voters + (hosts.rows["instance"] == self._instance) / 2).argmax()
        )
        hosts = hosts.restricted(connected)
        rows = hosts.rows
        keepers = rows["has_line"] & rows["states_solution"] & (rows["timescale"] == newest.timescale)
        if not electorate.has_majority(voters[connected]) or not keepers.any():
            self.suspend()
            return Solved(problems=["probes do not connect most of the hosts: see `huygens peers`"])
        last = self._last
        takes_over = not last or last.timescale != newest.timescale or (self._is_suspended and last != newest)
        if takes_over:
            self._last = newest
            self._begin(hosts.tracking(newest.timescale))
        anchor, is_moved = self._anchor.choose(hosts, keepers, self._utc.tracking.followed)
        solution, steady = self._solve(now_ns, hosts, keepers, anchor)
        if takes_over:
            longest_ns = int(rows["holdover_ns"].max())
            self._holdover.inherit(newest, self._utc.tracking, longest_ns, solution.solved_ns)
        self._holdover.serve(newest.timescale, solution.solved_ns, hosts)
        self._holdover.hand_over(anchor_shift_ns(hosts, solution, steady, anchor, is_new=is_moved))
        solution_id = SolutionId(newest.timescale, solution.solved_ns, electorate.size if is_new else 0)
        return self._finish(now_ns, census, hosts, solution, solution_id)

    def _solve(self, now_ns: int, hosts: Reporters, keepers: Flags, anchor: int) -> tuple[Solution, Flags]:
        """Also returns the hosts that it took as steady."""
        rows, graph, steady = hosts.rows, hosts.graph, steady_hosts(hosts, keepers, anchor)
        kept = Lines.at(graph.raw_ns, rows["line_raw_ns"], rows["line_ns"], rows["line_rate"])
        lines = kept.spread(graph, keepers)
        solution = solve(graph, lines, steady, anchor, self._settings, self.interval)
        displacement = Displacement(hosts, solution, keepers, anchor)
        if (steadier := displacement.steadier_host()) is not None:
            steady = np.arange(len(hosts)) == steadier
            solution = solve(graph, lines, steady, anchor, self._settings, self.interval)
            displacement = Displacement(hosts, solution, keepers, anchor)
        solution.is_withheld = displacement.misplaced_hosts(is_mixed=self._mixed.is_in(now_ns, solution))
        return solution, steady

    def _finish(
        self, now_ns: int, census: Census, hosts: Reporters, solution: Solution, draft: SolutionId
    ) -> Solved:
        """`draft` is this solution's id, with the fewest hosts that it must count."""
        size = self._headcount.count(census.everyone, hosts, draft.timescale, draft.solved_ns)
        last, solution_id = self._last, replace(draft, electorate=max(size, draft.electorate))
        self._last, self._is_suspended, graph = solution_id, False, hosts.graph
        self._membership.sites.learn(hosts.rows["id"], graph.a, graph.b, graph.floors_ns)
        elapsed_ns = solution_id.solved_ns - last.solved_ns if last else 0
        selection = self._utc.select(now_ns, solution_id.timescale, hosts, solution)
        utc_update = self._utc.steer(selection, solution_id, elapsed_ns)
        turn_ns = self._mesh_ns(now_ns, hosts, solution) + CLOCK.lead_ns
        targets = Targets(hosts, solution, utc_update, turn_ns, self._holdover.handover_ns)
        return Solved(targets, utc_update.problems, utc_update.restart_at)

    def _mesh_ns(self, now_ns: int, hosts: Reporters, solution: Solution) -> int:
        """About when hosts take up their lines. A rate that changes then leaves them nothing to slew."""
        own, lines_ns = np.flatnonzero(hosts.rows["instance"] == self._instance), solution.lines.ns
        if not len(own):
            return min(int(lines_ns.max()), MAX_VALUE)
        return min(max(int(lines_ns[own[0]]) + now_ns - hosts.report(int(own[0])).raw_ns, 0), MAX_VALUE)
