"""The soft-margin SVM of ext/estimator/svm.h, as a linear program, for a piecewise linear offset."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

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
    """The variables are the centre, the margin, each point's slack, and limits on the penalised sizes."""
    sides, knots = [(1, innermost(above, 1)), (-1, innermost(below, -1))], np.eye(len(knots_s))
    unit_ns = max(float(np.median(np.abs(np.concatenate([each.offset_ns for _, each in sides])))), 1.0)
    weights = np.vstack(
        [
            side * np.array([np.interp(points.time_s, knots_s, each) for each in knots]).T
            for side, points in sides
        ]
    )
    offsets = np.concatenate(
        [side * np.clip(points.offset_ns / unit_ns, -1e6, 1e6) for side, points in sides]
    )
    # Slightly more than the support's share, which picks one of the equally good margins.
    slack_costs = [
        np.full(len(each.time_s), 1.001 / support_size(len(each.time_s), share)) for _, each in sides
    ]
    bends = np.diff(knots, 2, axis=0)
    penalised = np.vstack([knots, bends])
    penalties = [_SIZE_COST] * len(knots) + [_BEND_COST] * len(bends)
    rows = [
        [weights, np.ones((len(offsets), 1)), -sparse.identity(len(offsets)), None],
        *([sign * penalised, None, None, -sparse.identity(len(penalised))] for sign in (1, -1)),
    ]
    found = linprog(
        np.concatenate([np.zeros(len(knots)), [-2], *slack_costs, penalties]),
        A_ub=sparse.bmat(rows),
        b_ub=np.concatenate([offsets, np.zeros(2 * len(penalised))]),
        bounds=[(None, None)] * (len(knots) + 1) + [(0, None)] * (len(offsets) + len(penalised)),
    )
    if found.x is None:
        raise InputError("no offset fits these packets: check that the captures are of different hosts")
    return found.x[: len(knots)] * unit_ns, found.x[len(knots)] >= 0
