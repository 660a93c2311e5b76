"""The soft-margin SVM of ext/estimator/svm.h, solved by cvxpy for a piecewise linear offset."""

import warnings
from typing import Any

import cvxpy
import numpy as np

from huygens.analysis.captures.svm import Points, support_size
from huygens.analysis.files import InputError
from huygens.core.arrays import Floats

_BINS = 600
_SHARE = 0.02
# Where the points leave the line free, these keep it straight and near zero.
_BEND_COST, _SIZE_COST = 1e-3, 1e-7


def innermost(points: Points, side: int, bins: int = _BINS) -> Points:
    """The point nearest to the margin from each slice of time."""
    span_s = max(float(np.ptp(points.time_s)), 1e-9)
    slices = ((points.time_s - points.time_s.min()) * bins / span_s).astype(np.int64)
    order = np.lexsort((side * points.offset_ns, slices))
    chosen = order[np.unique(slices[order], return_index=True)[1]]
    return Points(points.time_s[chosen], points.offset_ns[chosen])


def fit(above: Points, below: Points, knots_s: Floats) -> Floats:
    """The margin's centre at each knot.

    Ordinary traffic comes near the minimum delay only in rare bursts, and a soft margin would ignore those.
    So it is softened only if packets contradict each other, as a false match does.
    """
    centre_ns, is_open = _solve(above, below, knots_s, 0.0)
    return centre_ns if is_open else _solve(above, below, knots_s, _SHARE)[0]


def _solve(above: Points, below: Points, knots_s: Floats, share: float) -> tuple[Floats, bool]:
    program: Any = cvxpy
    sides = [(1, innermost(above, 1)), (-1, innermost(below, -1))]
    unit_ns = max(float(np.median(np.abs(np.concatenate([each.offset_ns for _, each in sides])))), 1.0)
    centre, margin = program.Variable(len(knots_s)), program.Variable()
    cost = _SIZE_COST * program.norm1(centre) - 2 * margin
    for side, points in sides:
        weights = np.array([np.interp(points.time_s, knots_s, each) for each in np.eye(len(knots_s))]).T
        inside = margin - side * (np.clip(points.offset_ns / unit_ns, -1e6, 1e6) - weights @ centre)
        # Slightly more than the support's share, which picks one of the equally good margins.
        cost += program.sum(program.pos(inside)) * 1.001 / support_size(len(points.time_s), share)
    if len(knots_s) > 2:
        cost += _BEND_COST * program.norm1(program.diff(centre, 2))
    try:
        with warnings.catch_warnings(action="ignore"):
            problem = program.Problem(program.Minimize(cost))
            problem.solve(solver=program.SCIPY, scipy_options={"method": "highs"})
    except program.SolverError:
        centre.value = None
    if centre.value is None:
        raise InputError("no offset fits these packets: check that the captures are of different hosts")
    return centre.value * unit_ns, margin.value >= 0
