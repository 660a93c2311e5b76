"""Decides how far a reference's clock may be from UTC, and which source says so."""

from typing import NamedTuple

from huygens._units import SECOND, TOLERANCE
from huygens.linux.chronyd import NO_NTP_DAEMON
from huygens.linux.clocks import Instant, KernelDiscipline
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
    kernel: KernelDiscipline | None  # None if it may not be read
    daemon: str | None  # the NTP daemon that answers
    estimate: UtcEstimate | None  # that daemon's
    fault: str | None  # why it gives none
    has_ptp: bool


def _unknown(reason: str) -> Assessment:
    return Assessment(None, f"nobody vouches for this reference's clock, since {reason}", is_problem=True)


def _by_daemon(facts: ClockFacts, estimate: UtcEstimate, min_ns: int = 0) -> Assessment:
    error_ns = abs(estimate.offset_at(facts.now)) + estimate.error_at(facts.now)
    return Assessment(max(error_ns, min_ns), f"{facts.daemon} vouches for this reference's clock")


class Assessor:
    def __init__(self, max_drift: float) -> None:
        self._max_drift = max_drift
        self._is_disciplined = False  # some program keeps the kernel's status, or is meant to
        self._unsynchronised_ns: int | None = None  # when the kernel last said so

    def assess(self, facts: ClockFacts, stated_ns: int | None) -> Assessment:
        if stated_ns is not None:
            return self._check(facts, stated_ns)
        if facts.estimate:
            return _by_daemon(facts, facts.estimate)
        return _unknown(facts.fault or NO_NTP_DAEMON)

    def _check(self, facts: ClockFacts, stated_ns: int) -> Assessment:
        """`reference_error` describes a clock whose discipline works. It holds until that is seen to fail."""
        now, kernel, estimate = facts.now, facts.kernel, facts.estimate
        text = "`reference_error` vouches for this reference's clock"
        if estimate and abs(estimate.offset_at(now)) - estimate.error_at(now) > stated_ns:
            text = (
                f"{facts.daemon} finds this reference's clock further from UTC than `reference_error`, so "
                "its figure is used: if that lasts, raise `reference_error` or take it out"
            )
            return _by_daemon(facts, estimate)._replace(text=text, is_problem=True)
        if not kernel:
            return Assessment(stated_ns, text)
        self._is_disciplined |= bool(kernel.synchronised or kernel.rate or facts.daemon or facts.has_ptp)
        if not self._is_disciplined:
            return Assessment(stated_ns, f"{text}, though no time daemon has ever synchronised it")
        # chronyd without `rtcsync` keeps `maxerror`, and never clears the flag.
        if kernel.max_error_ns is None or not (kernel.synchronised or facts.daemon):
            self._unsynchronised_ns = now.raw_ns
            return _by_daemon(facts, estimate, stated_ns) if estimate else _unknown(_UNSYNCHRONISED)
        # An NTP daemon calls the clock synchronised before it has measured the whole of a step.
        lost_ns = self._unsynchronised_ns
        if estimate and lost_ns is not None and estimate.sampled_ns < lost_ns + UNNOTICED_STEP_NS:
            return _by_daemon(facts, estimate, stated_ns)
        # linuxptp zeroes `maxerror` at each update, so it shows for how long there has been none.
        silent_ns = kernel.max_error_ns / TOLERANCE
        if facts.has_ptp and not facts.daemon and silent_ns > _PTP_SILENCE_NS:
            text = "linuxptp has stopped updating this reference's clock: check ptp4l and phc2sys"
            return Assessment(stated_ns + round(self._max_drift * silent_ns), text, is_problem=True)
        return Assessment(stated_ns, text)
