"""Follows the system clock against the oscillator, while other programs slew and step it."""

import itertools
from collections import deque
from dataclasses import dataclass
from statistics import median

from huygens.core.clock.tuning import CLOCK
from huygens.core.protocol.messages import MAX_RATE, MAX_VALUE, Line

_UNWATCHED = -1


@dataclass(frozen=True, slots=True)
class Knot:
    """The system clock ran straight from the knot before to this one, to within `uncertainty_ns`."""

    raw_ns: int
    system_ns: int
    uncertainty_ns: int  # negative: nobody watched it
    rate: float


def _breakpoints(raw_ns: list[int], offset_ns: list[int]) -> list[int]:
    """The fewest readings that describe the rest (Douglas and Peucker's method)."""
    breakpoints, spans = {0, len(raw_ns) - 1}, [(0, len(raw_ns) - 1)]
    while spans:
        first, last = spans.pop()
        start_ns, base_ns = raw_ns[first], offset_ns[first]
        rate = (offset_ns[last] - base_ns) / (raw_ns[last] - start_ns)
        misses_ns = [
            abs(offset_ns[each] - base_ns - rate * (raw_ns[each] - start_ns)) for each in range(first, last)
        ]
        if (miss_ns := max(misses_ns)) > CLOCK.straight_ns:
            worst = first + misses_ns.index(miss_ns)
            breakpoints.add(worst)
            spans += [(first, worst), (worst, last)]
    return sorted(breakpoints)


def _plausible(rate: float) -> float:
    return min(max(rate, -MAX_RATE), MAX_RATE)


class SystemClock:
    def __init__(self) -> None:
        self.steps = 0
        self._last: Knot | None = None
        self._held: list[tuple[int, int]] = []  # a reading just after a change, until the new rate shows
        self._batch_rates: deque[float] = deque(maxlen=CLOCK.rate_batches)
        self._suspect: tuple[int, float] | None = (
            None  # the span and rate of an interval that may hold a step
        )
        self._own_step = range(0)

    @property
    def settled(self) -> bool:
        """Whether one step can no longer spoil the rate."""
        return len(self._batch_rates) >= 3

    def ignore_step(self, before_ns: int, after_ns: int) -> None:
        """This daemon stepped the clock between these two instants, which is not to be counted."""
        self._own_step = range(before_ns, after_ns + 1)

    def line(self) -> Line | None:
        """The latest reading and the usual rate, which leaves out steps and short slews."""
        if not self._last:
            return None
        system_ns = min(max(self._last.system_ns, 0), MAX_VALUE)
        return Line(self._last.raw_ns, system_ns, _plausible(median(self._batch_rates)))

    def observe(self, readings_ns: list[tuple[int, int]]) -> list[Knot]:
        """Takes paired readings of the oscillator and the system clock, about fifty a second."""
        earlier_ns = [(self._last.raw_ns, self._last.system_ns), *self._held] if self._last else []
        raws, offsets = list[int](), []
        for raw_ns, system_ns in earlier_ns + readings_ns:
            if not raws or raw_ns > raws[-1]:
                raws.append(raw_ns)
                offsets.append(system_ns - raw_ns)
        if len(raws) < 2:
            return []
        self._batch_rates.append((offsets[-1] - offsets[0]) / (raws[-1] - raws[0]))
        knots = []
        if not self._last:
            self._last = Knot(raws[0], raws[0] + offsets[0], _UNWATCHED, _plausible(self._batch_rates[0]))
            knots.append(self._last)
        rate = self._last.rate
        spans, self._held = list(itertools.pairwise(_breakpoints(raws, offsets))), []
        if len(spans) > 1 and spans[-1][1] - spans[-1][0] == 1:
            spans, self._held = spans[:-1], [(raws[-1], raws[-1] + offsets[-1])]
        rates = [(offsets[last] - offsets[first]) / (raws[last] - raws[first]) for first, last in spans]
        for (first, last), own, after in zip(spans, rates, [*rates[1:], rates[-1]], strict=True):
            span_ns, before = raws[last] - raws[first], rate
            uncertainty_ns, rate = self._interval(span_ns, own, before, last - first)
            if raws[first] < self._own_step.stop and self._own_step.start <= raws[last]:
                self._suspect = None
            if (
                uncertainty_ns
                and min(before, after) < own < max(before, after)
                and after == _plausible(after)
            ):
                # A slew began between two readings, where the old line meets the new.
                early_ns = round(span_ns * (own - after) / (before - after))
                if 0 < early_ns < span_ns:
                    kink_ns = raws[first] + early_ns
                    system_at_ns = kink_ns + offsets[first] + round(before * early_ns)
                    knots.append(Knot(kink_ns, system_at_ns, uncertainty_ns, after))
            knots.append(Knot(raws[last], raws[last] + offsets[last], uncertainty_ns, rate))
        self._last = knots[-1]
        return knots

    def _interval(self, span_ns: int, rate: float, before: float, intervals: int) -> tuple[int, float]:
        """Its uncertainty, and the rate after it. Only one between adjacent readings can hide a step."""
        if self._suspect:
            suspect_ns, suspect_rate = self._suspect
            # A slew that began there leaves a rate between the old one and the new; a step, one outside.
            outside = max(suspect_rate - max(before, rate), min(before, rate) - suspect_rate)
            self.steps += outside * suspect_ns > CLOCK.min_step_ns
            self._suspect = None
        residual_ns = round(abs(rate - before) * span_ns)
        if intervals > 1:
            return 0, _plausible(rate)
        if residual_ns <= CLOCK.reading_noise_ns:
            return 0, before
        self._suspect = span_ns, rate
        return residual_ns, before
