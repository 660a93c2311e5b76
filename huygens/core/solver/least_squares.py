"""Loop correction: the corrections to the hosts that best close every edge's gap, bad edges aside."""

from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from huygens.core.arrays import Flags, Floats, Ints
from huygens.core.solver.adjacency import Adjacency
from huygens.core.solver.tuning import SOLVER

_SIGMA_PER_MEDIAN = 1.48


class Fit(NamedTuple):
    corrections: Floats  # that of host 0 is zero
    residuals: Floats
    weights: Floats


def _sample(values: Floats) -> Floats:
    """Enough for a median."""
    return values[:: len(values) // SOLVER.median_sample + 1]


def _least_squares(
    adjacency: Adjacency, gaps: Floats, weights: Floats, guess: Floats, tolerance: float
) -> Floats:
    """Conjugate gradients on the weighted Laplacian, scaled to a unit diagonal."""
    size, matrix, scale = adjacency.size, adjacency.matrix(weights), adjacency.totals(weights) ** -0.5
    transposed, pulls = matrix.T, weights * gaps
    shift = 1 / scale / np.linalg.norm(1 / scale)  # of all hosts alike, which the edges leave free

    def times(scaled: Floats) -> Floats:
        corrections = scaled * scale
        pulled = (matrix @ corrections + transposed @ corrections) * scale
        product: Floats = scaled - pulled + shift * shift.dot(scaled)
        return product

    start = guess / scale
    corrections: Floats = (
        scale
        * cg(
            LinearOperator((size, size), times, dtype=np.float64),
            (np.bincount(adjacency.a, pulls, size) - np.bincount(adjacency.b, pulls, size)) * scale,
            start - shift * shift.dot(start),
            rtol=SOLVER.relative_tolerance,
            atol=tolerance * np.linalg.norm(1 / scale),
            maxiter=SOLVER.max_iterations,
        )[0]
    )
    return corrections - float(corrections[0])


def _weights(sigmas: Floats, excess: Floats) -> Floats:
    weights: Floats = (
        np.maximum(1 / (1 + excess**2) ** 2, SOLVER.min_outlier_weight / (1 + excess)) / sigmas**2
    )
    return weights


def _capped(sigmas: Floats) -> Floats:
    # The lower median: in a mesh of two, a restarted host's first guess must not count against the other.
    median = float(np.quantile(_sample(sigmas), 0.5, method="lower"))
    return np.maximum(sigmas, max(median / SOLVER.max_confidence, 1e-3))


def _to_majority(a: Ints, b: Ints, residuals: Floats, outliers: Flags, corrections: Floats) -> Floats:
    """Moves each host that half of its edges reject to their median; of two, to the smaller correction.

    A few precise edges that are wrong alike can balance the rest by weight, and leave a host between the two.
    """
    ends, shifts = np.concatenate((a, b)), np.zeros(len(corrections))
    degrees = np.bincount(ends, minlength=len(shifts))
    is_rejected = (2 * np.bincount(ends, np.tile(outliers, 2), len(shifts)) >= degrees) & (degrees > 0)
    if is_rejected.any():
        wanted, ends = np.concatenate((residuals, -residuals))[is_rejected[ends]], ends[is_rejected[ends]]
        wanted, counts = wanted[np.lexsort((wanted, ends))], degrees[is_rejected]
        starts, moved = counts.cumsum() - counts, corrections[is_rejected] - np.median(corrections)
        low, high = wanted[starts + (counts - 1) // 2], wanted[starts + counts // 2]
        shifts[is_rejected] = np.where(np.abs(moved + low) <= np.abs(moved + high), low, high)
    return shifts


class Loops:
    """A connected graph. Its clusters are the groups that only its long edges join."""

    def __init__(
        self, size: int, a: Ints, b: Ints, is_long: Flags | None = None, clusters: Ints | None = None
    ) -> None:
        self.size, self.a, self.b, self.adjacency = size, a, b, Adjacency(size, a, b)
        self.clusters = np.zeros(size, np.int64) if clusters is None else clusters
        self._is_long = is_long if is_long is not None and is_long.any() and not is_long.all() else None
        self.crossing = np.zeros(0, np.int64)  # the edges between clusters
        if is_long is not None:
            long = np.flatnonzero(is_long)
            self.crossing = long[self.clusters[a[long]] != self.clusters[b[long]]]
        self.between = Adjacency(
            int(self.clusters.max()) + 1, self.clusters[a[self.crossing]], self.clusters[b[self.crossing]]
        )

    def correct(self, gaps: Floats, sigmas: Floats) -> Fit:
        """Minimises the weighted squares of gap + correction[b] - correction[a].

        An edge that disagrees with the loops around it loses its weight. The threshold starts wide and
        narrows, so that the worst edge goes first and does not take its neighbours with it.
        """
        if not len(gaps):
            return Fit(np.zeros(self.size), gaps, sigmas)
        sigmas, scales = self._scales(sigmas)
        short = slice(None) if self._is_long is None else ~self._is_long
        fit, threshold = Fit(np.zeros(self.size), gaps, 1 / scales**2), np.inf
        for _ in range(SOLVER.max_rounds):
            fit = self._fit(gaps, fit.weights, fit.corrections)
            misses = np.abs(fit.residuals) / sigmas
            usual = SOLVER.outlier_sigmas * max(
                1.0, _SIGMA_PER_MEDIAN * float(np.median(_sample(misses[short])))
            )
            if threshold <= 1.5 * usual <= 3 * SOLVER.outlier_sigmas or misses.max() <= SOLVER.outlier_sigmas:
                break
            threshold = max(
                usual if threshold < np.inf else SOLVER.outlier_sigmas, min(threshold / 8, misses.max() / 2)
            )
            fit = fit._replace(weights=_weights(scales, misses / threshold))
        if not (outliers := misses[short] > threshold).any():
            return fit
        a, b = self.a, self.b
        shifts = _to_majority(a[short], b[short], fit.residuals[short], outliers, fit.corrections)
        if not shifts.any():
            return fit
        weights = _weights(scales, np.abs(fit.residuals + shifts[b] - shifts[a]) / sigmas / threshold)
        return self._fit(gaps, weights, fit.corrections)

    def _scales(self, sigmas: Floats) -> tuple[Floats, Floats]:
        """What each edge may miss by, and what it is weighted by."""
        if (is_long := self._is_long) is None:
            return (capped := _capped(sigmas)), capped
        short, long, sigmas = _capped(sigmas[~is_long]), _capped(sigmas[is_long]), sigmas.copy()
        sigmas[~is_long], sigmas[is_long] = short, long
        discount = max(SOLVER.long_edge_sigmas * np.median(_sample(short)) / np.median(_sample(long)), 1.0)
        return sigmas, np.where(is_long, discount * sigmas, sigmas)

    def _fit(self, gaps: Floats, weights: Floats, guess: Floats) -> Fit:
        tolerance = SOLVER.tolerance if self.size > SOLVER.exact_hosts else 0.0
        corrections = _least_squares(self.adjacency, gaps, weights, guess, tolerance)
        if tolerance and len(crossing := self.crossing):
            # Long edges pull so weakly that a cluster can be far off, with every host near its edges' mean.
            left = gaps[crossing] + corrections[self.b[crossing]] - corrections[self.a[crossing]]
            start = np.zeros(self.between.size)
            corrections += _least_squares(self.between, left, weights[crossing], start, 0.0)[self.clusters]
        return Fit(corrections, gaps + corrections[self.b] - corrections[self.a], weights)
