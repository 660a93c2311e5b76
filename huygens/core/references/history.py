"""Checks a reference against its earlier reports: how fast UTC runs, and whether its clock has jumped.

Each report says that UTC is within an error of that host's system clock. Against the host's own oscillator
UTC is nearly a straight line, so two such claims limit its rate, and a third can contradict them. No network
delay enters into that, and no steering of mesh time.
"""

from typing import NamedTuple

from huygens._units import SECOND, TOLERANCE
from huygens.core.protocol.messages import MAX_RATE, Reference, SolutionId
from huygens.core.references.tuning import REFERENCES


class Rates(NamedTuple):
    """Limits on UTC's rate against an oscillator."""

    low: float
    high: float

    def meets(self, other: "Rates", slack: float) -> bool:
        return self.low - slack <= other.high and other.low <= self.high + slack

    @property
    def width(self) -> float:
        return self.high - self.low


_ANY = Rates(-MAX_RATE, MAX_RATE)


class _Claim(NamedTuple):
    raw_ns: int
    offset_ns: int  # the system clock less the oscillator
    error_ns: int
    rates: Rates  # as they were known then

    def rates_until(self, later: "_Claim") -> Rates:
        span_ns, gained_ns = later.raw_ns - self.raw_ns, later.offset_ns - self.offset_ns
        errors_ns = self.error_ns + later.error_ns
        return Rates((gained_ns - errors_ns) / span_ns, (gained_ns + errors_ns) / span_ns)


class ReferenceHistory:
    def __init__(self, max_drift: float) -> None:
        self._max_drift = max_drift
        self._claims: list[_Claim] = []
        self._last: Reference | None = None
        self._epoch = 0
        self._timescale: int | None = None  # that its host was on, at its last claim
        self._jumped_ns = 0
        self._jumped_on: int | None = None

    def has_jumped(self, now_ns: int, timescale: int) -> bool:
        """Only a timescale that ran through the jump is evidence against it."""
        return timescale == self._jumped_on and now_ns - self._jumped_ns < REFERENCES.jump_shown_ns

    @property
    def watched_ns(self) -> int:
        """For how long its claims have been consistent."""
        return self._claims[-1].raw_ns - self._claims[0].raw_ns

    @property
    def rates(self) -> Rates:
        assert self._last
        measured, rate = self._claims[-1].rates, self._last.system.rate
        assumed = Rates(min(rate, 0) - TOLERANCE, max(rate, 0) + TOLERANCE)
        return assumed if assumed.width < measured.width and assumed.meets(measured, 0) else measured

    def add(self, now_ns: int, epoch: int, reference: Reference, solution_id: SolutionId | None) -> None:
        system, last = reference.system, self._last
        if not last or epoch != self._epoch or (reference.error_ns is None) != (last.error_ns is None):
            self._claims = []
        elif system.raw_ns <= last.system.raw_ns:
            return
        self._last, self._epoch = reference, epoch
        error_ns = REFERENCES.unknown_error_ns if reference.error_ns is None else reference.error_ns
        claim = _Claim(system.raw_ns, system.ns - system.raw_ns, error_ns + REFERENCES.reading_ns, _ANY)
        kept = [each for each in self._claims if claim.raw_ns - each.raw_ns < REFERENCES.oldest_claim_ns]
        since = [each.rates_until(claim) for each in kept]
        if not all(each.rates.meets(rates, self._max_drift) for each, rates in zip(kept, since, strict=True)):
            if not (last and _is_leap(last, claim.offset_ns - kept[-1].offset_ns)):
                self._jumped_ns, self._jumped_on = now_ns, self._timescale
            kept, since = [], []
        self._timescale = solution_id.timescale if solution_id else None
        if len(kept) >= REFERENCES.max_claims:
            # The claim that leaves the smallest gap for its age, so that the rest spread over the hour.
            del kept[min(range(1, len(kept) - 1), key=lambda place: _gap_share(kept, place, claim.raw_ns))]
        self._claims = [*kept, claim._replace(rates=min([*since, _ANY], key=lambda each: each.width))]


def _is_leap(last: Reference, moved_ns: int) -> bool:
    return bool(last.leap) and abs(moved_ns + last.leap * SECOND) < SECOND // 8


def _gap_share(claims: list[_Claim], place: int, raw_ns: int) -> float:
    return (claims[place + 1].raw_ns - claims[place - 1].raw_ns) / (raw_ns - claims[place].raw_ns)
