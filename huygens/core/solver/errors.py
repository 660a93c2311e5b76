"""The standard errors of a solution, from what the edges claim and what the loops show."""

import numpy as np

from huygens.core.arrays import Floats
from huygens.core.solver.least_squares import Fit, Loops


def cluster_sigmas(loops: Loops, anchor: int, fit: Fit, sigmas: Floats) -> Floats:
    """For each host, the standard error of its whole cluster against the anchor's.

    Edges between two clusters mostly share their route, so only their scatter averages away.
    """
    if loops.between.size == 1:
        return np.zeros(loops.size)
    weights, residuals, sigmas = (each[loops.crossing] for each in (fit.weights, fit.residuals, sigmas))
    total = loops.between.totals
    weight = total(weights)
    edges = np.maximum(weight**2 / total(weights**2) / 2, 1.0)
    variances = (total(weights * sigmas**2) + total(weights * residuals**2) / edges) / weight
    variances[loops.clusters[anchor]] = 0
    result: Floats = np.sqrt(variances)[loops.clusters]
    return result


def host_sigmas(loops: Loops, fit: Fit, sigmas: Floats) -> Floats:
    """Each host's standard error.

    Loops reveal, and average away, the noise that differs from edge to edge. The rest of what an edge
    claims belongs to its two hosts (their oscillators and their send paths), and stays.
    """
    if not len(sigmas):
        return np.zeros(loops.size)
    total = loops.adjacency.totals
    weight = total(fit.weights)
    claimed, seen = total(fit.weights * sigmas**2) / weight, total(fit.weights * fit.residuals**2) / weight
    neighbours = np.maximum(weight**2 / total(fit.weights**2) / 2, 1.0)  # both ends report an edge
    result: Floats = np.sqrt(np.maximum(claimed - seen, 0) / 2 + seen / neighbours)
    return result
