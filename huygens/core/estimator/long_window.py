"""Fits one margin to many seconds' quickest probes, for when a single window has none that met no queue."""

from collections import deque
from typing import NamedTuple

import numpy as np

from huygens._units import SECOND
from huygens.core.estimator.sample_filter import Prediction
from huygens.core.estimator.stages import Method
from huygens.core.estimator.svm import MarginFit, Points
from huygens.core.estimator.tuning import ESTIMATOR


class _Kept(NamedTuple):
    prediction: Prediction  # that its points are measured from
    above: Points
    below: Points


class LongFit(NamedTuple):
    fit: MarginFit
    span_s: float


class LongWindow:
    def __init__(self, method: Method) -> None:
        self._fit, self._kept = method.fit, deque[_Kept]()

    def clear(self) -> None:
        self._kept.clear()

    def add(self, prediction: Prediction, above: Points, below: Points) -> None:
        self._kept.append(_Kept(prediction, above, below))
        while prediction.origin_ns - self._kept[0].prediction.origin_ns > ESTIMATOR.long_window_s * SECOND:
            self._kept.popleft()

    def _points(self, side: int) -> Points:
        """From the latest prediction."""
        latest, times_s, offsets_ns = self._kept[-1].prediction, [], []
        for each in self._kept:
            points, prediction = each.above if side > 0 else each.below, each.prediction
            time_s = points.time_s + (prediction.origin_ns - latest.origin_ns) / SECOND
            line_ns = prediction.offset_ns - latest.offset_ns + prediction.slope_ppb * points.time_s
            times_s.append(time_s)
            offsets_ns.append(points.offset_ns + line_ns - latest.slope_ppb * time_s)
        return Points(np.concatenate(times_s), np.concatenate(offsets_ns))

    def fit(self) -> LongFit | None:
        """A hard margin. Each boundary may still be queued by a part of its distance from the next points."""
        if len(self._kept) < ESTIMATOR.min_long_windows:
            return None
        above, below = self._points(1), self._points(-1)
        fit = self._fit(above, below, ESTIMATOR.free_stiffness, 0.0)
        variance, span_s = ESTIMATOR.long_noise_ns**2, 1 - above.time_s.item(0)
        for points, side in ((above, 1), (below, -1)):
            delays_ns = np.sort(side * (points.offset_ns - fit.slope_ppb * points.time_s))
            variance += (ESTIMATOR.long_queued_share * (delays_ns[:4].item(-1) - delays_ns.item(0))) ** 2
        return LongFit(MarginFit(fit.time_s, fit.offset_ns, fit.slope_ppb, fit.floor_ns, variance), span_s)
