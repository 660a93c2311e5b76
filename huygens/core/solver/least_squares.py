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


def _at_both_ends(size: int, a: Ints, b: Ints, values: Floats) -> Floats:
    return np.add(np.bincount(a, values, size), np.bincount(b, values, size), dtype=np.float64)


def _least_squares(
    adjacency: Adjacency, gaps: Floats, weights: Floats, guess: Floats, tolerance: float
) -> Floats:
    """Conjugate gradients on the weighted Laplacian, scaled to a unit diagonal."""
    size, matrix, ones = len(guess), adjacency.matrix(weights), np.ones(len(guess))
    pulls, transposed = adjacency.matrix(weights * gaps), matrix.T
    scale = (matrix @ ones + transposed @ ones) ** -0.5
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
            (pulls @ ones - pulls.T @ ones) * scale,
            start - shift * shift.dot(start),
            rtol=SOLVER.relative_tolerance,
            atol=tolerance * np.linalg.norm(1 / scale),
            maxiter=SOLVER.max_iterations,
        )[0]
    )
    return corrections - float(corrections[0])


def _weights(sigmas: Floats, excess: Floats) -> Floats:
    weights: Floats = sigmas**-2 * np.maximum((1 + excess**2) ** -2, SOLVER.min_outlier_weight / (1 + excess))
    return weights


def _capped(sigmas: Floats) -> Floats:
    # The lower median: in a mesh of two, a restarted host's first guess must not count against the other.
    median = float(np.quantile(sigmas, 0.5, method="lower"))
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


def correct_loops(
    size: int, a: Ints, b: Ints, gaps: Floats, sigmas: Floats, is_long: Flags | None = None
) -> Fit:
    """Minimises the weighted squares of gap + correction[b] - correction[a] over a connected graph.

    An edge that disagrees with the loops around it loses its weight. The threshold starts wide and
    narrows, so that the worst edge goes first and does not take its neighbours with it.
    """
    if not len(gaps):
        return Fit(np.zeros(size), gaps, sigmas)
    short: Flags | slice = slice(None)
    if is_long is not None and is_long.any() and not is_long.all():
        short, sigmas = ~is_long, sigmas.copy()
        sigmas[short], sigmas[is_long] = _capped(sigmas[short]), _capped(sigmas[is_long])
        discount = max(SOLVER.long_edge_sigmas * np.median(sigmas[short]) / np.median(sigmas[is_long]), 1.0)
        scales = np.where(is_long, discount * sigmas, sigmas)
    else:
        scales = sigmas = _capped(sigmas)
    # Long edges pull so weakly that a cluster could be far from its place, with every host near its own.
    tolerance = SOLVER.tolerance if size > SOLVER.exact_hosts and isinstance(short, slice) else 0.0
    adjacency, corrections, weights, threshold = Adjacency(size, a, b), np.zeros(size), scales**-2, np.inf
    for _ in range(SOLVER.max_rounds):
        corrections = _least_squares(adjacency, gaps, weights, corrections, tolerance)
        residuals = gaps + corrections[b] - corrections[a]
        misses = np.abs(residuals) / sigmas
        usual = SOLVER.outlier_sigmas * max(1.0, _SIGMA_PER_MEDIAN * float(np.median(misses[short])))
        if threshold <= 1.5 * usual <= 3 * SOLVER.outlier_sigmas or misses.max() <= SOLVER.outlier_sigmas:
            break
        threshold = max(
            usual if threshold < np.inf else SOLVER.outlier_sigmas, min(threshold / 8, misses.max() / 2)
        )
        weights = _weights(scales, misses / threshold)
    shifts = _to_majority(a[short], b[short], residuals[short], misses[short] > threshold, corrections)
    if shifts.any():
        weights = _weights(scales, np.abs(residuals + shifts[b] - shifts[a]) / sigmas / threshold)
        corrections = _least_squares(adjacency, gaps, weights, corrections, tolerance)
        residuals = gaps + corrections[b] - corrections[a]
    return Fit(corrections, residuals, weights)


def cluster_sigmas(clusters: Ints, home: int, a: Ints, b: Ints, fit: Fit, sigmas: Floats) -> Floats:
    """For each host, the standard error of its whole cluster against the `home` one.

    Edges between two clusters mostly share their route, so only their scatter averages away.
    """
    one, other, count = clusters[a], clusters[b], int(clusters.max()) + 1
    if count == 1:
        return np.zeros(len(clusters))

    def total(values: Floats) -> Floats:
        return _at_both_ends(count, one, other, values * (one != other))

    weight = total(fit.weights)
    edges = np.maximum(weight**2 / total(fit.weights**2) / 2, 1.0)
    variances = (total(fit.weights * sigmas**2) + total(fit.weights * fit.residuals**2) / edges) / weight
    variances[home] = 0
    result: Floats = np.sqrt(variances)[clusters]
    return result


def host_sigmas(size: int, a: Ints, b: Ints, fit: Fit, sigmas: Floats) -> Floats:
    """Each host's standard error.

    Loops reveal, and average away, the noise that differs from edge to edge. The rest of what an edge
    claims belongs to its two hosts (their oscillators and their send paths), and stays.
    """
    if not len(sigmas):
        return np.zeros(size)

    def total(values: Floats) -> Floats:
        return _at_both_ends(size, a, b, values)

    weight = total(fit.weights)
    claimed, seen = total(fit.weights * sigmas**2) / weight, total(fit.weights * fit.residuals**2) / weight
    neighbours = np.maximum(weight**2 / total(fit.weights**2) / 2, 1.0)  # both ends report an edge
    result: Floats = np.sqrt(np.maximum(claimed - seen, 0) / 2 + seen / neighbours)
    return result
