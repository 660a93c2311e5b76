"""The leader's work on UTC in each solution: compares the references, steers, and tells the hosts."""

from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from huygens._units import SECOND
from huygens.core.cluster.membership import Membership
from huygens.core.protocol.messages import MAX_RATE, MAX_VALUE, Leap, Line, SolutionId, Target, Tracking
from huygens.core.references import utc_steering
from huygens.core.references.selection import (
    ReferenceSample,
    Selection,
    select,
    selection_problems,
    utc_margin_ns,
)
from huygens.core.settings import Settings
from huygens.core.solver.solve import Solution
from huygens.core.timescale.holdover import Holdover
from huygens.core.timescale.reporters import Reporters

WIDEST_NS = MAX_VALUE >> 5  # half of what a message holds, since hosts add to it and report it back


class UtcUpdate(NamedTuple):
    shared: Target  # the part of a target that is the same for every host
    pull: float
    allowance: float
    problems: list[str]
    restart_at: str | None  # a reference that has been too far away for too long


class UtcTracker:
    """It lasts for one leader's time on one timescale."""

    def __init__(
        self, settings: Settings, membership: Membership, holdover: Holdover, tracking: Tracking
    ) -> None:
        self.tracking = tracking
        self._max_drift, self._membership, self._holdover = settings.max_drift, membership, holdover
        self._steering = utc_steering.Steering(settings.max_bound_ns, membership.interval)

    def select(self, now_ns: int, timescale: int, hosts: Reporters, solution: Solution) -> Selection:
        may_be_reference = partial(self._membership.may_be_reference, now_ns)
        samples = self._samples(now_ns, timescale, hosts, solution)
        return select(samples, solution.solved_ns, self.tracking, may_be_reference)

    def steer(self, selection: Selection, solution_id: SolutionId, elapsed_ns: int) -> UtcUpdate:
        """`elapsed_ns`: since the solution before."""
        followed, mesh_ns = selection.followed, solution_id.solved_ns
        tracking = utc_steering.track(
            self.tracking, mesh_ns, selection, elapsed_ns, self._max_drift, self._membership.interval
        )
        correction = self._steering.correction(tracking, mesh_ns, followed)
        steered = self._holdover.limit(tracking.steered + correction.pull)
        self._holdover.record(mesh_ns, steered, correction.allowance)
        self.tracking = replace(
            tracking,
            steered=steered,
            room=self._holdover.room,
            usual=steered if correction.is_usual else tracking.usual,
            falsetickers=selection.falsetickers,
        )
        pull = steered - tracking.steered
        return UtcUpdate(
            self._shared(solution_id, selection, pull, correction.acceleration),
            pull,
            correction.allowance,
            utc_steering.problems(tracking, followed) + selection_problems(selection),
            followed.name if followed and correction.restart else None,
        )

    def _samples(
        self, now_ns: int, timescale: int, hosts: Reporters, solution: Solution
    ) -> list[ReferenceSample]:
        lines, samples = solution.lines, []
        used_ns = int(lines.ns.max())
        for index, report in hosts.references().items():
            history = hosts.entry(index).history
            if report.reference and history and not solution.is_withheld[index]:
                line = Line(report.raw_ns, int(lines.ns[index]), float(lines.rate[index]))
                rate_error = float(solution.drift[index]) - self._max_drift
                samples.append(
                    ReferenceSample.of(report, line)._replace(
                        bound_ns=round(solution.anchor_bound_ns[index] + self._holdover.handover_ns),
                        utc_drift=max(abs(rate - line.rate) for rate in history.rates) + rate_error,
                        age_ns=max(used_ns - line.at(report.reference.system.raw_ns), 0),
                        jumped=history.has_jumped(now_ns, timescale),
                    )
                )
        return samples

    def _shared(
        self, solution_id: SolutionId, selection: Selection, pull: float, acceleration: float
    ) -> Target:
        tracking, mesh_ns, followed = self.tracking, solution_id.solved_ns, selection.followed
        covered = [each._replace(utc_drift=each.utc_drift + abs(pull)) for each in selection.covered]

        def margin_ns(expected_ns: int, extra_ns: int = 0) -> int | None:
            found_ns = utc_margin_ns(covered, self._max_drift, expected_ns)
            return None if found_ns is None else min(found_ns + extra_ns, WIDEST_NS)

        leap, is_near = None, utc_steering.is_leap_near(tracking, mesh_ns)
        if followed and (followed.reference.leap or is_near or tracking.smear_ns):
            rate = min(max(followed.gaining - pull, -MAX_RATE), MAX_RATE) if tracking.smear_ns else 0.0
            smear = Line(mesh_ns, max(mesh_ns + tracking.smear_ns, 0), rate)
            leap = Leap(
                0 if tracking.smear_ns else followed.reference.leap,
                None if utc_steering.is_leaping(tracking, mesh_ns) else smear,
                margin_ns(tracking.smear_ns),
            )
        return Target(
            solution_id=solution_id,
            line=Line(0, 0, 0.0),  # this and the next five are each host's own
            bound_ns=0,
            evidence_ns=0,
            drift=0.0,
            error_ns=0,
            error_rate=0.0,
            acceleration=acceleration,
            utc_margin_ns=margin_ns(0, SECOND if is_near else 0),
            reference=followed.name if followed else None,
            utc_drift=min(max((each.utc_drift for each in covered), default=0.0), MAX_RATE),
            tracking=tracking,
            ignored=tuple(each.name for each in selection.ignored),
            leap=leap,
            reference_ahead_ns=min(max(followed.ahead_ns, -MAX_VALUE), MAX_VALUE) if followed else 0,
        )
