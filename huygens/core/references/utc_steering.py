"""Steers the whole mesh toward the reference that it follows, or gives up a timescale that is too far away.

The usual pull is too gentle to disturb agreement. A large correction is faster, and is announced first: each
target then carries an allowance, which widens the host's bound by what it would miss in holdover.
"""

import math
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from huygens._units import DAY, MINUTE, SECOND, format_duration
from huygens.core.interval import Interval
from huygens.core.protocol.messages import Tracking
from huygens.core.references.selection import ReferenceSample, Selection, is_plausible
from huygens.core.references.tuning import REFERENCES


class _ControlLoop(NamedTuple):
    """A critically damped loop, with limits."""

    phase_time_s: float
    acceleration: float  # a second
    speed: float
    interval: Interval  # the loop acts once in each solution, so its seconds are this long

    def closing(self, ahead_ns: int) -> float:
        """No faster than can be stopped in the distance left, using half of the acceleration."""
        ahead_s = abs(ahead_ns) / self.interval.scaled(SECOND)
        speed = min(ahead_s / self.phase_time_s, math.sqrt(self.acceleration * ahead_s), self.speed)
        return math.copysign(speed, ahead_ns)

    def pull(self, sample: ReferenceSample) -> float:
        return self.limited((sample.gaining + self.closing(sample.ahead_ns)) / (self.phase_time_s / 4))

    def limited(self, pull: float) -> float:
        return min(max(pull, -self.acceleration), self.acceleration)


class Correction(NamedTuple):
    pull: float  # the change in every host's rate for the coming second
    allowance: float = 0.0  # how much further it may change before a host hears again
    acceleration: float = 0.0  # how much of that in one solution
    is_usual: bool = False  # mesh time runs at the rate that it should keep without a reference
    restart: bool = False  # on a new timescale, at the reference


def _is_leap_day(mesh_ns: int) -> bool:
    """Leap seconds end June or December. A reference that was not told steps within the day after."""
    date = datetime.fromtimestamp((mesh_ns + MINUTE) // SECOND, UTC)
    return date.month in (1, 7) and date.day == 1


def is_leap_near(tracking: Tracking, mesh_ns: int) -> bool:
    return -REFERENCES.leap_taken_ns < tracking.leap_ns - mesh_ns <= REFERENCES.leap_warning_ns


def is_leaping(tracking: Tracking, mesh_ns: int) -> bool:
    return abs(tracking.leap_ns - mesh_ns) < REFERENCES.leap_taken_ns


def _may_both_be_right(tracking: Tracking, followed: ReferenceSample) -> bool:
    """Whether the distance is within the errors of that reference and of mesh time."""
    own_ns = REFERENCES.unknown_error_ns if tracking.error_ns is None else tracking.error_ns
    return abs(followed.ahead_ns) <= followed.tolerance_ns + own_ns


def _is_away_from_all(selection: Selection) -> bool:
    """Whether several references are in use, and all are on one side of mesh time."""
    aheads_ns = [each.ahead_ns for each in selection.samples if each not in selection.ignored]
    return len(aheads_ns) > 1 and (
        min(aheads_ns) > REFERENCES.close_ns or max(aheads_ns) < -REFERENCES.close_ns
    )


def track(
    tracking: Tracking,
    mesh_ns: int,
    selection: Selection,
    elapsed_ns: int,
    max_drift: float,
    interval: Interval,
) -> Tracking:
    """Takes one more solution's samples, so long after the last."""
    followed = selection.followed
    if tracking.error_ns is not None:
        drift = max_drift + abs(tracking.steered - tracking.usual)
        tracking = replace(tracking, error_ns=min(tracking.error_ns + round(drift * max(elapsed_ns, 0)), DAY))
    if not followed:
        return replace(tracking, away_since_ns=None)
    if _is_away_from_all(selection):
        tracking = replace(tracking, fell_back=False)
    elif tracking.followed not in (None, followed.name) and _may_both_be_right(tracking, followed):
        tracking = replace(tracking, away_since_ns=None, fell_back=True)
    if elapsed_ns > interval.scaled(REFERENCES.outage_ns):
        tracking = replace(tracking, away_since_ns=None)
    tracking = replace(tracking, followed=followed.name)
    ahead_ns, error_ns = followed.ahead_ns, followed.reference.error_ns
    if followed.reference.leap and -mesh_ns % DAY <= REFERENCES.leap_warning_ns:
        tracking = replace(tracking, leap_ns=mesh_ns + -mesh_ns % DAY)
    if abs(ahead_ns) <= REFERENCES.close_ns:
        known_ns = tracking.error_ns
        if error_ns is not None:
            known_ns = min(error_ns + REFERENCES.close_ns, known_ns or DAY)
        return replace(tracking, fell_back=False, error_ns=known_ns, away_since_ns=None, smear_ns=0)
    is_leap = abs(abs(ahead_ns) - SECOND) < REFERENCES.far_ns and (
        is_leap_near(tracking, mesh_ns) or (is_plausible(mesh_ns) and _is_leap_day(mesh_ns))
    )
    if is_leap or (tracking.smear_ns and abs(ahead_ns - tracking.smear_ns) < REFERENCES.far_ns):
        return replace(tracking, away_since_ns=None, smear_ns=ahead_ns)
    return replace(tracking, away_since_ns=tracking.away_since_ns or mesh_ns, smear_ns=0)


def problems(tracking: Tracking, followed: ReferenceSample | None) -> list[str]:
    if not followed or abs(followed.ahead_ns) <= REFERENCES.close_ns:
        return []
    side = "behind" if followed.ahead_ns > 0 else "ahead of"
    action = "it is being corrected, on a new timescale if need be. Check how that host gets its time"
    if tracking.smear_ns:
        action = "a leap second is being smeared, which takes some hours"
    return [
        f"mesh time is {format_duration(abs(followed.ahead_ns))} {side} reference {followed.name}: {action}"
    ]


class Steering:
    def __init__(self, max_bound_ns: int | None, interval: Interval) -> None:
        self._interval, self._gentle = interval, _ControlLoop(*REFERENCES.gentle_loop, interval)
        self._max_allowance = min(
            REFERENCES.max_allowance_rate, (max_bound_ns or math.inf) / REFERENCES.allowance_ns
        )
        speed = REFERENCES.closing_share * self._max_allowance
        self._fast = _ControlLoop(*REFERENCES.fast_loop, speed, interval)
        self._is_urgent = False

    def correction(self, tracking: Tracking, mesh_ns: int, followed: ReferenceSample | None) -> Correction:
        if not followed:
            return self._give_up(tracking)
        if tracking.smear_ns:
            self._is_urgent = False
            return Correction(self._gentle.pull(followed))
        self._review_urgency(followed)
        if not self._is_urgent:
            return Correction(self._gentle.pull(followed), is_usual=True)
        ahead_ns, gaining = followed.ahead_ns, followed.gaining
        restart = self._should_restart(tracking, mesh_ns, followed)
        if abs(ahead_ns) > self._fast.speed * self._deadline_ns(tracking, followed):
            return self._give_up(tracking)._replace(restart=restart)
        # Enough to reach the closing speed, and to come back to the reference's rate.
        wanted = max(abs(gaining), abs(gaining + self._fast.closing(ahead_ns)))
        return self._announced(self._fast.pull(followed), wanted)._replace(restart=restart)

    def _announced(self, pull: float, wanted: float) -> Correction:
        allowance = min(wanted / REFERENCES.closing_share, self._max_allowance)
        return Correction(pull, allowance, min(allowance, self._fast.acceleration))

    def _give_up(self, tracking: Tracking) -> Correction:
        """Takes back the closing speed of a correction that cannot be finished."""
        back = tracking.usual - tracking.steered
        if tracking.smear_ns:
            return Correction(self._gentle.limited(back))
        return self._announced(self._fast.limited(back), abs(back))

    def _review_urgency(self, followed: ReferenceSample) -> None:
        ahead_ns, gaining = followed.ahead_ns, followed.gaining
        # Where the gentle pull would at last match the reference's rate.
        stop_s = gaining * abs(gaining) / (2 * self._gentle.acceleration)
        stop_ns = abs(ahead_ns + self._interval.scaled(SECOND) * stop_s)
        # A distance within the reference's own error may be its noise, and is left for as long as can be.
        limit_ns = min(max(followed.reference.error_ns or 0, REFERENCES.urgent_ns), REFERENCES.close_ns)
        if abs(ahead_ns) > REFERENCES.settled_ns:
            self._is_urgent |= max(abs(ahead_ns), stop_ns) > limit_ns
        elif stop_ns < REFERENCES.urgent_ns / 2:
            self._is_urgent = False

    def _deadline_ns(self, tracking: Tracking, followed: ReferenceSample) -> int:
        is_fallback = tracking.fell_back and _may_both_be_right(tracking, followed)
        return self._interval.scaled(
            REFERENCES.fallback_deadline_ns if is_fallback else REFERENCES.deadline_ns
        )

    def _should_restart(self, tracking: Tracking, mesh_ns: int, followed: ReferenceSample) -> bool:
        """A minute's wait lets a reference that jumped by mistake jump back."""
        if tracking.away_since_ns is None or not is_plausible(followed.reference.system.ns):
            return False
        away_ns = mesh_ns - tracking.away_since_ns
        reach_ns = REFERENCES.close_ns + self._fast.speed * (self._deadline_ns(tracking, followed) - away_ns)
        return not is_plausible(mesh_ns) or (
            away_ns >= REFERENCES.give_up_after_ns and abs(followed.ahead_ns) > reach_ns
        )
