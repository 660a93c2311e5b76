"""Follows an offset and its frequency with Kalman filters that differ in how much wander they expect.

This is the interacting multiple model estimator: the slow filter averages noise for many seconds, and
the fast ones take over within a window or two when an oscillator really moves.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from huygens.core.estimator.tuning import ESTIMATOR


class Estimate(NamedTuple):
    offset_ns: float
    slope_ppb: float
    variance_ns2: float
    covariance: float
    slope_variance_ppb2: float

    def after(self, seconds: float, wander: float) -> "Estimate":
        offset, slope, variance, covariance, slope_variance = self
        return Estimate(
            offset + slope * seconds,
            slope,
            variance + seconds * (2 * covariance + seconds * (slope_variance + wander * abs(seconds) / 3)),
            covariance + seconds * (slope_variance + wander * abs(seconds) / 2),
            slope_variance + wander * abs(seconds),
        )

    def given(self, offset_ns: float, variance_ns2: float) -> "Estimate":
        offset, slope, variance, covariance, slope_variance = self
        total, residual = variance + variance_ns2, offset_ns - offset
        return Estimate(
            offset + variance / total * residual,
            slope + covariance / total * residual,
            variance * variance_ns2 / total,
            covariance * variance_ns2 / total,
            max(slope_variance - covariance * covariance / total, 0.0),
        )


def _blend(estimates: list[Estimate], weights: list[float]) -> Estimate:
    total = sum(weights)
    offset = slope = variance = covariance = slope_variance = 0.0
    for estimate, weight in zip(estimates, weights, strict=True):
        offset += weight / total * estimate.offset_ns
        slope += weight / total * estimate.slope_ppb
    for estimate, weight in zip(estimates, weights, strict=True):
        off, tilt = estimate.offset_ns - offset, estimate.slope_ppb - slope
        variance += weight / total * (estimate.variance_ns2 + off * off)
        covariance += weight / total * (estimate.covariance + off * tilt)
        slope_variance += weight / total * (estimate.slope_variance_ppb2 + tilt * tilt)
    return Estimate(offset, slope, variance, covariance, slope_variance)


def _mean_wander(probabilities: Sequence[float]) -> float:
    """The geometric mean, or else the fastest filter's least share would decide it."""
    return math.prod(map(math.pow, ESTIMATOR.wanders_ppb2_per_s, probabilities))


class Wander:
    """How often each filter has been the best for two oscillators. It outlasts a restart of the filters."""

    def __init__(self) -> None:
        self.priors, self.ppb2_per_s = list(ESTIMATOR.priors), _mean_wander(ESTIMATOR.priors)
        self._windows = 0

    def learn(self, probabilities: list[float]) -> None:
        self._windows = min(self._windows + 1, ESTIMATOR.wander_windows)
        gain = 1 / (self._windows + ESTIMATOR.prior_windows)
        self.priors = [
            max(prior + gain * (probability - prior), ESTIMATOR.min_prior)
            for prior, probability in zip(self.priors, probabilities, strict=True)
        ]
        # The first windows only repeat the priors, so they are forgotten sooner.
        self.ppb2_per_s *= (_mean_wander(probabilities) / self.ppb2_per_s) ** (3 * gain)


class FilterBank:
    def __init__(self, time_s: float, first: Estimate, wander: Wander) -> None:
        self._time_s, self._wander = time_s, wander
        self._filters = [first] * len(wander.priors)
        self._probabilities = list(wander.priors)

    def _predictions(self, time_s: float) -> list[Estimate]:
        seconds = time_s - self._time_s
        return [
            each.after(seconds, wander)
            for each, wander in zip(self._filters, ESTIMATOR.wanders_ppb2_per_s, strict=True)
        ]

    def at(self, time_s: float) -> Estimate:
        return _blend(self._predictions(time_s), self._probabilities)

    def widest_variance_ns2(self, time_s: float) -> float:
        return max(prediction.variance_ns2 for prediction in self._predictions(time_s))

    def update(self, time_s: float, offset_ns: float, variance_ns2: float) -> None:
        filters, probabilities = [], []
        for prediction, probability in zip(self._predictions(time_s), self._probabilities, strict=True):
            total = prediction.variance_ns2 + variance_ns2
            miss = (offset_ns - prediction.offset_ns) ** 2 / total
            freedom = ESTIMATOR.tail_freedom
            probabilities.append(
                probability * (1 + miss / freedom) ** (-(freedom + 1) / 2) / math.sqrt(total)
            )
            filters.append(prediction.given(offset_ns, variance_ns2))
        overall, scale = _blend(filters, probabilities), (1 - ESTIMATOR.switch_chance) / sum(probabilities)
        shares = [
            [probability * scale, ESTIMATOR.switch_chance * prior]
            for probability, prior in zip(probabilities, self._wander.priors, strict=True)
        ]
        self._filters = [_blend([each, overall], share) for each, share in zip(filters, shares, strict=True)]
        self._probabilities = [sum(share) for share in shares]
        self._time_s = time_s
        self._wander.learn(self._probabilities)

    def release_offset(self, variance_ns2: float) -> None:
        """The offset may have stepped by about this much, which says nothing about the frequency."""
        self._filters = [
            each._replace(variance_ns2=each.variance_ns2 + variance_ns2) for each in self._filters
        ]

    def shift(self, seconds: float, offset_ns: float) -> None:
        """Moves the origin, so that the floats stay small."""
        self._time_s -= seconds
        self._filters = [each._replace(offset_ns=each.offset_ns - offset_ns) for each in self._filters]
