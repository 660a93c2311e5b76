"""Between solutions, and without them, a host moves to where its neighbours' clocks are.

A solution rests on probes that are a second or two old. Each link's newer ones show how the two clocks have
parted since. What a link always shows is its asymmetry, which the solution has already corrected.
"""

import math
from collections import deque
from statistics import median
from typing import NamedTuple

from huygens.core.clock.tuning import CLOCK
from huygens.core.protocol.messages import ClockState


class Gap(NamedTuple):
    """How far another clock is ahead of this host's mesh time."""

    ns: float
    ppb: float
    sigma_ns: float


class UsualGap:
    """Of one link, between the lines of solutions."""

    def __init__(self) -> None:
        self._gaps_ns = deque[float](maxlen=CLOCK.usual_gaps)

    def add(self, gap_ns: int, own: ClockState, theirs: ClockState) -> None:
        """Adjustments are taken out, or an error here would confirm itself."""
        if own.adjusted_ns is not None and theirs.adjusted_ns is not None:
            self._gaps_ns.append(gap_ns - theirs.adjusted_ns + own.adjusted_ns)

    def ns(self) -> float | None:
        """0 unless it stands out from the noise."""
        if len(gaps_ns := self._gaps_ns) < CLOCK.min_usual_gaps:
            return None
        middle_ns = median(gaps_ns)
        noise_ns = median(abs(each - middle_ns) for each in gaps_ns) / math.sqrt(len(gaps_ns))
        return middle_ns if abs(middle_ns) > CLOCK.usual_deviations * noise_ns else 0.0


def _centre(values: list[float], weights: list[float], noise: float) -> float:
    """The weighted mean of those that are near the weighted median."""
    half, passed = sum(weights) / 2, 0.0
    ordered = sorted(zip(values, weights, strict=True))
    middle = next(value for value, weight in ordered if (passed := passed + weight) >= half)
    limit = CLOCK.outlier_deviations * max(median(abs(each - middle) for each in values), noise)
    near = [(value, weight) for value, weight in ordered if abs(value - middle) <= limit]
    return sum(value * weight for value, weight in near) / sum(weight for _, weight in near)


def consensus(gaps: list[Gap]) -> Gap:
    """This host's own clock counts as one more, so that two hosts meet and do not change places."""
    # No one link may outweigh all others, whatever it claims.
    least_ns = max(sorted(each.sigma_ns for each in gaps)[min(1, len(gaps) - 1)], 1.0)
    gaps = [*gaps, Gap(0.0, 0.0, least_ns)]
    weights = [max(each.sigma_ns, least_ns) ** -2 for each in gaps]
    return Gap(
        _centre([each.ns for each in gaps], weights, least_ns),
        _centre([each.ppb for each in gaps], weights, least_ns),
        sum(weights) ** -0.5,
    )
