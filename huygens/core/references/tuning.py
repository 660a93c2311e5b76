"""How references are compared and followed. A rate is in seconds per second."""

from dataclasses import dataclass

from huygens._units import HOUR, MINUTE, MS, SECOND, US


@dataclass(frozen=True)
class ReferencesTuning:
    # history.py
    unknown_error_ns: int = 5 * MS  # allowed to a reference that states none: usual for NTP over a WAN
    reading_ns: int = US  # the error in reading the system clock against the oscillator
    max_claims: int = 48  # kept of one reference, and spread over their ages
    oldest_claim_ns: int = HOUR  # an oscillator's rate is no longer steady
    jump_shown_ns: int = 30 * SECOND  # the leader has by then put it in its `Tracking`

    # selection.py
    far_ns: int = 128 * MS  # NTP's own threshold for a step
    lag_ns: int = 200 * US  # by which mesh time usually trails a reference, at most
    near_median_ns: int = 500 * US  # the followed one is kept within this, so that they do not take turns
    far_worse_ratio: int = 10  # to the error of another source, at which a reference gives way to it
    presumed_error_ns: int = SECOND  # in that comparison, of a reference that states none

    # utc_steering.py
    close_ns: int = MS  # mesh time is on a reference while it is within this
    give_up_after_ns: int = MINUTE  # before a new timescale, so that a reference can jump back
    deadline_ns: int = 110 * SECOND  # to be close again; within the two minutes that the manual promises
    fallback_deadline_ns: int = 10 * MINUTE  # for another reference, if their errors cover the distance
    outage_ns: int = 10 * SECOND  # with no solution, after which those waits begin again
    urgent_ns: int = 500 * US  # a fast correction begins, in time to stay close
    settled_ns: int = 100 * US  # it ends, and the gentle pull can finish
    max_allowance_rate: float = 200e-6  # by which it may widen bounds; a tenth of a stale host's drift
    closing_share: float = 0.8  # of the allowance; the rest is for matching the reference's rate
    allowance_ns: int = 8 * SECOND  # of allowance, that a user's `max_bound` must have room for
    # A host in holdover cannot hear of a leap, so the bound widens beforehand.
    leap_warning_ns: int = 10 * MINUTE
    leap_taken_ns: int = 10 * SECOND  # either side of midnight, within which the references step
    # Time constant in s, change of rate a second, and rate: too slow to disturb agreement.
    gentle_loop: tuple[float, float, float] = 16.0, 0.06e-6, 100e-6
    fast_loop: tuple[float, float] = 8.0, 10e-6  # the first two of those, for an announced correction


REFERENCES = ReferencesTuning()
