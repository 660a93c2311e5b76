"""The soft-margin SVM: the widest margin between forward and reverse probes.

A forward probe shows offset + delay, so it lies above the offset; a reverse probe lies below. With
slope f and boundaries a and b the problem is

    maximise    a - b - sum(over) / k_above - sum(under) / k_below - stiffness * f**2 / 2
    subject to  above - f t >= a - over,   below - f t <= b + under,   over >= 0,   under >= 0

a nu-SVM whose margin is measured along the offset axis. For a given slope each side's best value is the
mean of its k innermost points. That leaves a concave function of the slope alone, which a few cutting
planes maximise exactly.
"""

from dataclasses import dataclass
from typing import NamedTuple

from huygens.core.arrays import Floats
from huygens.core.estimator.tuning import ESTIMATOR


class Points(NamedTuple):
    time_s: Floats
    offset_ns: Floats


@dataclass(frozen=True, slots=True)
class MarginFit:
    """The centre line passes `offset_ns` at `time_s`, where an error in the slope does not move it."""

    time_s: float
    offset_ns: float
    slope_ppb: float
    floor_ns: float  # half the width: the least one-way delay, if the path is symmetric
    variance_ns2: float  # of the offset, and equally of the floor


class _Boundary(NamedTuple):
    level_ns: float  # at the support's mean time
    time_s: float
    scatter_ns2: float


class _Cut(NamedTuple):
    """The margin at one slope, and its tangent there."""

    slope_ppb: float
    margin_ns: float
    gradient_s: float
    above: _Boundary
    below: _Boundary


def support_size(count: int, share: float) -> int:
    return max(1, round(share * count))


def _boundary(points: Points, slope_ppb: float, side: int, share: float) -> _Boundary:
    support = support_size(len(points.time_s), share)
    line_ns = slope_ppb * points.time_s if slope_ppb else 0.0
    inward = points.offset_ns - line_ns if side > 0 else line_ns - points.offset_ns
    nearest = inward.argsort()[: support + ESTIMATOR.svm_noise_points]
    levels, times = inward[nearest].tolist(), points.time_s[nearest].tolist()
    level, time = sum(levels[:support]) / support, sum(times[:support]) / support
    return _Boundary(side * level + slope_ppb * time, time, (levels[-1] - levels[0]) ** 2 / len(levels))


def _cut(above: Points, below: Points, slope_ppb: float, share: float) -> _Cut:
    top, bottom = _boundary(above, slope_ppb, 1, share), _boundary(below, slope_ppb, -1, share)
    gradient = bottom.time_s - top.time_s
    return _Cut(slope_ppb, top.level_ns - bottom.level_ns + slope_ppb * gradient, gradient, top, bottom)


def _best_slope(left: _Cut, right: _Cut, stiffness: float) -> float:
    """Maximises the lower of two tangents less the penalty."""
    bend = left.gradient_s - right.gradient_s
    if bend <= 0:
        return left.gradient_s / stiffness
    rise = right.margin_ns - left.margin_ns - right.gradient_s * (right.slope_ppb - left.slope_ppb)
    return min(max(left.slope_ppb + rise / bend, right.gradient_s / stiffness), left.gradient_s / stiffness)


def _solve(above: Points, below: Points, stiffness: float, share: float) -> _Cut:
    left = right = cut = _cut(above, below, 0.0, share)
    for _ in range(ESTIMATOR.svm_max_steps):
        slope = _best_slope(left, right, stiffness)
        upper_bound = min(end.margin_ns + end.gradient_s * (slope - end.slope_ppb) for end in (left, right))
        cut = _cut(above, below, slope, share)
        if upper_bound - cut.margin_ns <= ESTIMATOR.svm_tolerance_ns:
            break
        if cut.gradient_s > stiffness * slope:
            left = cut
        else:
            right = cut
    return cut


def fit_margin(above: Points, below: Points, stiffness: float, share: float) -> MarginFit:
    """`stiffness` (ns per ppb squared, positive) holds the slope toward zero: subtract a known one first.

    `share` is nu: how many of each side's points may lie inside the margin.
    """
    cut = _solve(above, below, stiffness, share)
    top, bottom = cut.above, cut.below
    variance = (top.scatter_ns2 + bottom.scatter_ns2) / 48
    return MarginFit(
        time_s=(top.time_s + bottom.time_s) / 2,
        offset_ns=(top.level_ns + bottom.level_ns) / 2,
        slope_ppb=cut.slope_ppb,
        floor_ns=cut.margin_ns / 2,
        variance_ns2=variance,
    )
