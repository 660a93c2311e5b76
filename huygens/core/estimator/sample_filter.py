"""Chooses the probes of a window that say most about the offset, and lays them out for the SVM."""

from typing import NamedTuple

import numpy as np

from huygens._units import SECOND
from huygens.core.arrays import Floats
from huygens.core.estimator.stages import Method
from huygens.core.estimator.svm import Points
from huygens.core.estimator.tuning import ESTIMATOR
from huygens.core.probing.timestamp_buffer import Pairs

_SIGNS = 1, -1  # of a delay in the offset, outbound and inbound


class Prediction(NamedTuple):
    """The offset that is expected, from an origin on our clock."""

    origin_ns: int
    offset_ns: int
    slope_ppb: float


class Window(NamedTuple):
    """Each direction's points, less the prediction."""

    above: Points
    below: Points
    paired: bool  # each point is a pure pair; else a single packet
    quickest: tuple[Points, Points] | None  # single packets as they are, if queues or noise hide the floor

    @property
    def overlap_s(self) -> float:
        """Only the span that both directions cover says anything about the slope."""
        above, below = self.above.time_s, self.below.time_s
        return min(above.item(-1), below.item(-1)) - max(above.item(0), below.item(0))


class Unqueued(NamedTuple):
    above: Points
    below: Points
    variance_ns2: float  # that a few points, close together by luck, do not show
    queued_ns2: float  # if a boundary rests on so few that they may all have queued: by about how much


class _Side(NamedTuple):
    time_s: Floats
    gap_ns: Floats
    first_ns: Floats
    second_ns: Floats
    quicker_ns: Floats
    lead_ns: Floats  # of the probe before the pair


def _lay_out(pairs: Pairs, side: int, prediction: Prediction) -> _Side:
    """Both directions go against our own clock: mixing two would cost offset times frequency."""
    time_s = ((pairs.arrived_ns if side else pairs.sent_ns) - prediction.origin_ns) / SECOND
    offset_ns, drift_ns = _SIGNS[side] * prediction.offset_ns, _SIGNS[side] * prediction.slope_ppb * time_s
    first_ns = pairs.first_arrived_ns - pairs.first_sent_ns - offset_ns - drift_ns
    second_ns = pairs.arrived_ns - pairs.sent_ns - offset_ns - drift_ns
    gap_ns = (pairs.sent_ns - pairs.first_sent_ns).astype(np.float64)
    quicker_ns, lead_ns = (
        np.minimum(first_ns, second_ns),
        pairs.lead_arrived_ns - pairs.lead_sent_ns - offset_ns - drift_ns,
    )
    return _Side(time_s, gap_ns, first_ns, second_ns, quicker_ns, lead_ns)


def _single_delays_ns(sides: tuple[_Side, _Side]) -> list[Floats]:
    """Of one probe in each train.

    A NIC that moderates its interrupts holds every pair, but not the probe before it. That one is slower to
    send, so both directions then use it.
    """
    if any(np.mean(side.lead_ns < side.quicker_ns) > ESTIMATOR.held_share for side in sides):
        return [side.lead_ns for side in sides]
    return [np.minimum(side.lead_ns, side.quicker_ns) for side in sides]


def _quickest(sides: tuple[_Side, _Side], delays_ns: list[Floats]) -> tuple[Points, Points]:
    points = []
    for side, delay_ns, sign in zip(sides, delays_ns, _SIGNS, strict=True):
        rows = delay_ns.argsort()[: ESTIMATOR.long_window_points]
        points.append(Points(side.time_s[rows], sign * delay_ns[rows]))
    return points[0], points[1]


class SampleFilter:
    def __init__(self, method: Method) -> None:
        self._filters, self._tx_latency = (method.purity(), method.purity()), method.tx_latency()
        self.purity: float | None = None

    def select(self, outbound: Pairs, inbound: Pairs, prediction: Prediction, *, known: bool) -> Window:
        """`known`: the prediction's slope can be trusted."""
        sides = _lay_out(outbound, 0, prediction), _lay_out(inbound, 1, prediction)
        pure = [
            purity.select(side.second_ns - side.first_ns, side.quicker_ns).nonzero()[0]
            for purity, side in zip(self._filters, sides, strict=True)
        ]
        self.purity = sum(map(len, pure)) / (len(outbound.sent_ns) + len(inbound.sent_ns))
        if any(
            len(each) < max(ESTIMATOR.min_pure_pairs, ESTIMATOR.min_pure_share * len(side.time_s))
            for each, side in zip(pure, sides, strict=True)
        ):
            # Under heavy load one packet gets through unqueued far more often than two in a row do.
            self._tx_latency.quickest((sides[0].gap_ns, sides[1].gap_ns))
            delays_ns = _single_delays_ns(sides)
            above, below = (
                self._corrected(number, side.time_s, side.gap_ns, delays_ns[number], known=known)
                for number, side in enumerate(sides)
            )
            return Window(above, below, False, _quickest(sides, delays_ns))
        quick = self._tx_latency.quickest((sides[0].gap_ns[pure[0]], sides[1].gap_ns[pure[1]]))
        points = []
        for number, side in enumerate(sides):
            rows = pure[number][quick[number]]
            delay_ns = (side.first_ns + side.second_ns)[rows] / 2.0
            points.append(
                self._corrected(number, side.time_s[rows], side.gap_ns[rows], delay_ns, known=known)
            )
        is_noisy = max(each.noise_ns for each in self._filters) > ESTIMATOR.max_stamp_noise_ns
        return Window(
            points[0], points[1], True, _quickest(sides, _single_delays_ns(sides)) if is_noisy else None
        )

    def _corrected(
        self, number: int, time_s: Floats, gap_ns: Floats, delay_ns: Floats, *, known: bool
    ) -> Points:
        if known:
            self._tx_latency.learn(number, gap_ns, delay_ns, self._filters[number].band_ns)
        excess_ns = self._tx_latency.excess_ns(number, gap_ns)
        return Points(time_s, excess_ns - delay_ns if number else delay_ns - excess_ns)

    def unqueued(self, window: Window, slope_ppb: float) -> Unqueued:
        """The points near each boundary, less a further slope.

        Both packets of a pair can wait equally long by chance, which shows only once the slope is known.
        """
        near, variance, queued = [], 0.0, 0.0
        # Single packets have a long tail. Unequal bands would keep more of it in one direction.
        single_ns = min(each.band_ns for each in self._filters)
        for points, sign, purity in zip((window.above, window.below), _SIGNS, self._filters, strict=True):
            level_ns = points.offset_ns - slope_ppb * points.time_s
            delay_ns = level_ns if sign > 0 else -level_ns
            ordered = sorted(delay_ns.tolist())
            boundary_ns = ordered[len(ordered) // 8 if window.paired else 0]
            kept = (delay_ns <= boundary_ns + (purity.band_ns if window.paired else single_ns)).nonzero()[0]
            near.append(Points(points.time_s[kept], level_ns[kept]))
            variance += purity.noise_ns**2 / (6 * len(kept))
            if len(kept) < ESTIMATOR.cluster_points:
                queued += (ordered[: ESTIMATOR.cluster_points][-1] - ordered[0]) ** 2 / 16
        return Unqueued(near[0], near[1], variance, queued)
