"""Decides how far a reference's clock may be from UTC, and which source says so."""

from typing import NamedTuple

from huygens._units import SECOND, TOLERANCE
from huygens.linux.chronyd import NOBODY_ANSWERS
from huygens.linux.clocks import Discipline, Instant
from huygensd.utc.chronyd import UNNOTICED_STEP_NS
from huygensd.utc.estimate import UtcEstimate

_PTP_SILENCE_NS = 10 * SECOND
_UNSYNCHRONISED = (
    "the kernel says that it is not synchronised, so `reference_error` does not hold: check the time daemon"
)


class Assessment(NamedTuple):
    error_ns: int | None
    text: str
    is_problem: bool = False


class ClockFacts(NamedTuple):
    now: Instant
    kernel: Discipline | None  # None if it may not be read
    daemon: str | None  # the NTP daemon that answers
    estimate: UtcEstimate | None  # that daemon's
    fault: str | None  # why it gives none
    has_ptp: bool


def _unknown(reason: str) -> Assessment:
    return Assessment(None, f"nobody vouches for this reference's clock, since {reason}", is_problem=True)


def _by_daemon(evidence: ClockFacts, estimate: UtcEstimate, min_ns: int = 0) -> Assessment:
    error_ns = abs(estimate.offset_at(evidence.now)) + estimate.error_at(evidence.now)
    return Assessment(max(error_ns, min_ns), f"{evidence.daemon} vouches for this reference's clock")


class Assessor:
    def __init__(self, max_drift: float) -> None:
        self._max_drift = max_drift
        self._is_disciplined = False  # some program keeps the kernel's status, or is meant to
        self._unsynchronised_ns: int | None = None  # when the kernel last said so

    def assess(self, evidence: ClockFacts, stated_ns: int | None) -> Assessment:
        if stated_ns is not None:
            return self._check(evidence, stated_ns)
        if evidence.estimate:
            return _by_daemon(evidence, evidence.estimate)
        return _unknown(evidence.fault or NOBODY_ANSWERS)

    def _check(self, evidence: ClockFacts, stated_ns: int) -> Assessment:
        """`reference_error` describes a clock whose discipline works. It holds until that is seen to fail."""
        now, kernel, estimate = evidence.now, evidence.kernel, evidence.estimate
        text = "`reference_error` vouches for this reference's clock"
        if estimate and abs(estimate.offset_at(now)) - estimate.error_at(now) > stated_ns:
            text = (
                f"{evidence.daemon} finds this reference's clock further from UTC than `reference_error`, so "
                "its figure is used: if that lasts, raise `reference_error` or take it out"
            )
            return _by_daemon(evidence, estimate)._replace(text=text, is_problem=True)
        if not kernel:
            return Assessment(stated_ns, text)
        self._is_disciplined |= bool(
            kernel.synchronised or kernel.rate or evidence.daemon or evidence.has_ptp
        )
        if not self._is_disciplined:
            return Assessment(stated_ns, f"{text}, though no time daemon has ever synchronised it")
        # chronyd without `rtcsync` keeps `maxerror`, and never clears the flag.
        if kernel.max_error_ns is None or not (kernel.synchronised or evidence.daemon):
            self._unsynchronised_ns = now.raw_ns
            return _by_daemon(evidence, estimate, stated_ns) if estimate else _unknown(_UNSYNCHRONISED)
        # An NTP daemon calls the clock synchronised before it has measured the whole of a step.
        lost_ns = self._unsynchronised_ns
        if estimate and lost_ns is not None and estimate.sampled_ns < lost_ns + UNNOTICED_STEP_NS:
            return _by_daemon(evidence, estimate, stated_ns)
        # linuxptp zeroes `maxerror` at each update, so it shows for how long there has been none.
        silent_ns = kernel.max_error_ns / TOLERANCE
        if evidence.has_ptp and not evidence.daemon and silent_ns > _PTP_SILENCE_NS:
            text = "linuxptp has stopped updating this reference's clock: check ptp4l and phc2sys"
            return Assessment(stated_ns + round(self._max_drift * silent_ns), text, is_problem=True)
        return Assessment(stated_ns, text)
