"""Keeps a host's map to mesh time continuous and increasing as targets arrive."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass

from huygens._types import State
from huygens._units import SECOND, TOLERANCE
from huygens.core.clock.following import Gap
from huygens.core.clock.segment import HOLDOVER_NS, MAX_UTC_DRIFT_PPM, Segment
from huygens.core.clock.tuning import CLOCK
from huygens.core.interval import Interval
from huygens.core.protocol.messages import (
    MAX_RATE,
    MAX_SPAN_NS,
    MAX_VALUE,
    ClockState,
    ClockSummary,
    Line,
    SolutionId,
    Target,
)


@dataclass(slots=True)
class Publish:
    """If the segment's start has passed, the driver calls `MeshClock.republish` instead of publishing it."""

    segment: Segment


class MeshClock:
    def __init__(
        self,
        max_drift: float,
        max_bound_ns: int | None,
        restored: Segment | None,
        emit: Callable[[Publish], None],
    ) -> None:
        self.segment = restored
        self.target: Target | None = None  # the last that this daemon followed
        self.wander_ppb2_per_s = 0.0  # of this host's oscillator, as its links show it
        self._before = restored
        self._solved: Segment | None = None  # as the last target had it, without any adjustment
        self._solved_ns = 0  # when that came
        self._max_drift, self._max_bound_ns, self._emit = max_drift, max_bound_ns, emit
        self._rough_left = CLOCK.rough_targets
        self._void_ns, self._interval = 0, Interval()  # as it was at the last solution
        self._vouched = restored  # the last segment for which a reference gave the distance from UTC

    @property
    def reference(self) -> str | None:
        return self.target.reference if self.target else None

    @property
    def _acceleration(self) -> float:
        return self.target.acceleration if self.target else 0.0

    @property
    def solution_id(self) -> SolutionId | None:
        return self.segment.solution_id if self.segment else None

    @property
    def holdover_ns(self) -> int:
        """The longest that a segment can last before it is stale, with a report each second."""
        within_ns = round((self._max_bound_ns or 0) / self._max_drift)
        return max(CLOCK.synced_for_ns + HOLDOVER_NS, within_ns)

    def state(self, now_ns: int) -> State:
        return self.segment.state_at(now_ns) if self.segment else State.STARTING

    def own_bound_ns(self, now_ns: int) -> int:
        return min(self.segment.own_bound_at(now_ns), MAX_SPAN_NS) if self.segment else 0

    def line(self, now_ns: int) -> Line | None:
        """The line being followed, unless it is void or is an earlier daemon's and has aged out."""
        segment = self.segment
        if not segment or segment.void or (not self.target and self.state(now_ns) == State.UNSYNCED):
            return None
        return Line(now_ns, segment.line.at(now_ns), segment.rate)

    def clock(self, now_ns: int) -> ClockState | None:
        return (
            self._clock(now_ns, self.segment)
            if self.segment and self.state(now_ns) != State.UNSYNCED
            else None
        )

    def followed_clock(self, now_ns: int) -> ClockState | None:
        """However old its solution is."""
        return self._clock(now_ns, self.segment) if self.segment and self._solved else None

    def _clock(self, now_ns: int, segment: Segment) -> ClockState:
        error_ns, bound_ns, adjusted_ns = segment.error_at(now_ns), segment.bound_at(now_ns), None
        if self._solved and 0 <= now_ns - self._solved_ns <= self._interval.scaled(CLOCK.missed_target_ns):
            adjusted_ns = segment.line.at(now_ns) - self._solved.line.at(now_ns)
        return ClockState(
            segment.timescale,
            segment.line,
            min(error_ns, MAX_SPAN_NS),
            min(bound_ns, MAX_SPAN_NS),
            adjusted_ns,
        )

    def clock_summary(self, now_ns: int, system: Line | None) -> ClockSummary | None:
        if not self.segment or not system:
            return None
        offset_ns = min(max(self.segment.line.at(system.raw_ns) - system.ns, -MAX_VALUE), MAX_VALUE)
        error_ns, bound_ns = self.segment.error_at(now_ns), self.segment.bound_at(now_ns)
        return ClockSummary(
            self.state(now_ns), min(error_ns, MAX_SPAN_NS), offset_ns, min(bound_ns, MAX_SPAN_NS)
        )

    def follow(self, now_ns: int, target: Target, interval_s: int) -> bool:
        """Returns False for a target that answers a report too old to trust, or is not worth having."""
        reported_ns = target.line.raw_ns
        if (
            reported_ns <= self._void_ns
            or not 0 <= now_ns - reported_ns <= CLOCK.oldest_target_ns * interval_s
        ):
            return False
        self._interval.seconds = interval_s
        wanted = self._segment_for(now_ns, target)
        is_rough = self._rough_left > 0 and (
            wanted.drift > self._max_drift + CLOCK.rough_drift
            or wanted.state_at(now_ns + self._interval.scaled(CLOCK.next_target_ns)) == State.UNSYNCED
        )
        self._rough_left = self._rough_left - 1 if is_rough else 0
        if is_rough:
            if self._can_hold_over(now_ns, wanted.timescale):
                return False
            wanted = dataclasses.replace(wanted, synced_until_ns=now_ns, max_bound_ns=0)
        self.target, self._solved, self._solved_ns = target, None if is_rough else wanted, now_ns
        self._publish(now_ns, wanted)
        if target.utc_margin_ns is not None:
            self._vouched = self.segment
        return True

    def _segment_for(self, now_ns: int, target: Target) -> Segment:
        reported_ns, drift = target.line.raw_ns, max(target.drift, self._max_drift)
        bound_ns = target.bound_ns + round(drift * (abs(now_ns - target.evidence_ns) - now_ns + reported_ns))
        until_ns = min(reported_ns, target.evidence_ns) + self._interval.scaled(CLOCK.synced_for_ns)
        # Readers know only a limit on the bound, so by default it is the bound at the end of holdover.
        stale_bound_ns = bound_ns + round(drift * (until_ns + HOLDOVER_NS - reported_ns))
        margin_ns, utc_drift = self._from_utc(now_ns, target)
        utc_drift_ppm = math.ceil(utc_drift * 1e6)
        return Segment(
            start_ns=reported_ns,
            mesh_ns=target.line.ns,
            rate=target.line.rate,
            lag_ns=0,
            slew_ns=0,
            bound_ns=bound_ns,
            drift=drift,
            error_ns=target.error_ns,
            error_rate=target.error_rate,
            wander=self.wander_ppb2_per_s,
            synced_until_ns=until_ns,
            max_bound_ns=self._max_bound_ns or stale_bound_ns,
            utc_margin_ns=margin_ns if utc_drift_ppm <= MAX_UTC_DRIFT_PPM else -1,
            timescale=target.solution_id.timescale,
            solved_ns=target.solution_id.solved_ns,
            electorate=target.solution_id.electorate,
            void=False,
            utc_drift_ppm=min(utc_drift_ppm, MAX_UTC_DRIFT_PPM),
        )

    def is_due_for_adjustment(self, now_ns: int) -> bool:
        if not self._solved or not self.segment or now_ns - self.segment.start_ns < CLOCK.adjustment_gap_ns:
            return False
        age_ns, is_restless = now_ns - self._solved_ns, self.wander_ppb2_per_s > CLOCK.restless_ppb2_per_s
        is_restless &= not self._acceleration  # `review` must then see how old the segment is
        return age_ns > CLOCK.next_target_ns or (is_restless and age_ns < SECOND - CLOCK.adjustment_gap_ns)

    def adjust(self, now_ns: int, gap: Gap, *, hears_all: bool) -> None:
        """Moves toward the neighbours. The bound stays the solution's, and widens by the distance from it.

        `hears_all`: no neighbour is cut off, so these hosts are not drifting away from others together.
        """
        if not (solved := self._solved) or not (segment := self.segment):
            return
        solved = dataclasses.replace(solved, wander=self.wander_ppb2_per_s)
        age_ns, limit = now_ns - solved.start_ns, 2 * self._max_drift
        rate = min(max(segment.rate + gap.ppb / SECOND, solved.rate - limit), solved.rate + limit)
        mesh_ns = segment.line.at(now_ns) + round(gap.ns)
        wanted = dataclasses.replace(
            solved,
            start_ns=now_ns,
            mesh_ns=mesh_ns,
            rate=min(max(rate, -MAX_RATE), MAX_RATE),
            bound_ns=solved.own_bound_at(now_ns) + abs(mesh_ns - solved.line.at(now_ns)),
            drift=min(solved.drift + abs(rate - solved.rate), MAX_RATE),
            error_ns=max(solved.error_ns, gap.sigma_ns) if hears_all else solved.error_at(now_ns),
            error_rate=min(solved.error_rate + self._acceleration, MAX_RATE),
            synced_until_ns=segment.synced_until_ns,
            utc_margin_ns=solved.utc_margin_at(now_ns) if solved.utc_margin_ns >= 0 else -1,
        )
        if age_ns >= 0 and wanted.bound_ns < MAX_SPAN_NS:
            self._publish(now_ns, wanted)

    def _can_hold_over(self, now_ns: int, timescale: int) -> bool:
        clock = self.clock(now_ns + self._interval.scaled(CLOCK.next_target_ns))
        return clock is not None and clock.timescale == timescale

    def _from_utc(self, now_ns: int, target: Target) -> tuple[int, float]:
        """The margin, which is negative if unknown, and its extra drift."""
        if target.utc_margin_ns is not None:
            return target.utc_margin_ns, target.utc_drift
        last = self._vouched
        if not last or last.utc_margin_ns < 0 or last.timescale != target.solution_id.timescale:
            return -1, 0.0
        age_ns = now_ns - last.start_ns
        if not 0 <= age_ns < self._interval.scaled(CLOCK.utc_kept_ns) or last.start_ns <= self._void_ns:
            return -1, 0.0
        margin_ns = last.utc_margin_at(now_ns) + round(TOLERANCE * (age_ns + SECOND))
        return margin_ns, last.utc_drift_ppm * 1e-6 + abs(target.line.rate - last.rate)

    def void(self, now_ns: int, miss_ns: int = MAX_SPAN_NS) -> None:
        """The map is wrong by at least this much; by default, by any amount."""
        if self.segment:
            self._void_ns, self._solved = now_ns, None
            bound_ns = min(
                CLOCK.small_correction_ns + 2 * miss_ns + self.segment.bound_at(now_ns), MAX_SPAN_NS
            )
            voided = dataclasses.replace(
                self.segment, bound_ns=bound_ns, error_ns=miss_ns, max_bound_ns=0, utc_margin_ns=-1, void=True
            )
            self._publish(now_ns, voided)

    def enter_holdover(self, now_ns: int) -> None:
        """Tells readers at once that no more solutions are coming."""
        if self.segment and self.segment.synced_until_ns > now_ns:
            self._publish(now_ns, dataclasses.replace(self.segment, synced_until_ns=now_ns))

    def review(self, now_ns: int) -> None:
        """During a large correction, a host that misses a solution soon parts from the others."""
        segment, target = self.segment, self.target
        if not segment or not target or not target.acceleration or segment.error_rate > target.error_rate:
            return
        if segment.state_at(now_ns) == State.SYNCED and now_ns - segment.start_ns > CLOCK.missed_target_ns:
            # The growth counts from the segment's start, which was a second before the hosts parted.
            error_ns = segment.error_ns - target.acceleration * SECOND
            error_rate = min(segment.error_rate + target.acceleration, MAX_RATE)
            self._publish(now_ns, dataclasses.replace(segment, error_ns=error_ns, error_rate=error_rate))

    def republish(self, now_ns: int) -> None:
        """The last segment was not published in time: join it to the one before, further on."""
        if late := self.segment:
            self.segment = self._before
            self._publish(now_ns, late)

    def _publish(self, now_ns: int, wanted: Segment) -> None:
        start_ns = max(now_ns + CLOCK.lead_ns, self.segment.start_ns + 1 if self.segment else 0)
        elapsed_ns = start_ns - wanted.start_ns
        segment = dataclasses.replace(
            wanted,
            start_ns=start_ns,
            mesh_ns=min(max(wanted.line.at(start_ns), 0), MAX_VALUE),
            lag_ns=0,
            slew_ns=0,
            bound_ns=wanted.bound_ns + round(wanted.drift * elapsed_ns),
            error_ns=wanted.error_ns + wanted.error_rate * elapsed_ns,
            utc_margin_ns=wanted.utc_margin_at(start_ns) if wanted.utc_margin_ns >= 0 else -1,
        )
        self._before, self.segment = self.segment, self._joined(segment)
        self._emit(Publish(self.segment))

    def _joined(self, segment: Segment) -> Segment:
        """Adds the lag and the slew that join a segment to the present one."""
        last = self.segment
        if not last or last.timescale != segment.timescale:
            return segment
        lag_ns = last.ns_at(segment.start_ns) - segment.mesh_ns
        if last.void or abs(lag_ns) > self._max_slewed_ns(last, segment):
            # Unsynced anyway. Step forward; to go back, run at half speed so that time still increases.
            is_held_back = 0 < lag_ns <= CLOCK.max_held_back_ns
            return (
                dataclasses.replace(segment, lag_ns=lag_ns, slew_ns=2 * lag_ns) if is_held_back else segment
            )
        usual_ns = min(max(abs(lag_ns) / CLOCK.usual_slew_rate, CLOCK.min_slew_ns), CLOCK.max_slew_ns)
        segment = dataclasses.replace(
            segment, lag_ns=lag_ns, slew_ns=round(max(usual_ns, abs(lag_ns) / CLOCK.fastest_slew_rate))
        )
        if self._max_bound_ns or not 0 <= segment.max_bound_ns - segment.bound_ns <= abs(lag_ns):
            return segment
        # The default limit makes room for the lag, and the drift is raised to reach it no later than before.
        drift = min(max(segment.drift, abs(lag_ns) / HOLDOVER_NS), MAX_RATE)
        return dataclasses.replace(segment, drift=drift, max_bound_ns=segment.bound_ns + abs(lag_ns) + 1)

    def _max_slewed_ns(self, last: Segment, segment: Segment) -> int:
        """A far host's corrections can be large, and it stays synced through any that its bounds allowed."""
        if self._max_bound_ns or last.state_at(segment.start_ns) == State.UNSYNCED:
            return self._max_bound_ns or CLOCK.small_correction_ns
        return max(CLOCK.small_correction_ns, last.bound_at(segment.start_ns) + segment.bound_ns)
