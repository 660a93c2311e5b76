"""Tracks the offset between two hosts' oscillators, window after window."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from huygens._units import SECOND
from huygens.core.floor import Floor
from huygens.core.kalman import Estimate, FilterBank
from huygens.core.method import Method
from huygens.core.svm import Corridor, Points
from huygens.core.wire import Floats, Ints

_FREE = 1e-9  # a stiffness that leaves the slope to the data
_FIRST_SHARE = 0.08  # nu, while queued pairs cannot be told from the rest
_SHARE = 0.6
_SIGNS = 1, -1  # of a delay in the offset, outbound and inbound
_KNOWN_SLOPE_PPB = 500.0  # with more doubt than this, a window finds its own slope first
_STIFFNESS_NS = 30.0  # of margin, that a window must gain to move the slope by a standard error
_LEAST_STIFFNESS = 1e-3  # the two sides' supports may not overlap in time, and then nothing else holds it
_LEAST_NOISE_NS2 = 25.0
_LEAST_PAIRS = 2
_FIRST_PAIRS = 5  # to start from nothing
_JUMP_SIGMAS = 6.0
_MOST_SLOPE_PPB = 5e7


class Pairs(NamedTuple):
    """Coded pairs in one direction: a row a pair, each time on the clock that took it."""

    sent_ns: Ints
    arrived_ns: Ints


class Offset(NamedTuple):
    """The peer's oscillator less ours, at one reading of ours."""

    ns: int
    slope_ppb: float
    variance_ns2: float
    slope_variance_ppb2: float


class _Pure(NamedTuple):
    time_s: Floats
    gap_ns: Floats
    delay_ns: Floats


class Tracker:
    def __init__(self, method: Method) -> None:
        self._fit = method.fit
        self._filters: FilterBank | None = None
        self._floor: Floor | None = None
        self._purity = method.purity(), method.purity()
        self._pace = method.pace()
        self._origin_ns = self._origin_offset_ns = 0
        self._skew_ns = self._skew_variance_ns2 = 0.0  # what a lopsided path adds to the measured offset
        self.purity: float | None = None

    @property
    def floor_ns(self) -> float | None:
        return self._floor.level_ns if self._floor else None

    def at(self, local_ns: int) -> Offset | None:
        if not self._filters:
            return None
        estimate = self._filters.at((local_ns - self._origin_ns) / SECOND)
        variance = estimate.variance_ns2 + self._skew_variance_ns2
        offset_ns = self._origin_offset_ns + round(estimate.offset_ns)
        return Offset(offset_ns, estimate.slope_ppb, variance, estimate.slope_variance_ppb2)

    def restart(self) -> None:
        """Forgets the offset, as when a clock has jumped, but not what is known of the path."""
        self._filters = None

    def update(self, outbound: Pairs, inbound: Pairs) -> None:
        least = _LEAST_PAIRS if self._filters else _FIRST_PAIRS
        if min(len(outbound.sent_ns), len(inbound.sent_ns)) < least:
            return
        prior = self._move_origin(outbound)
        points = self._points(outbound, inbound, prior.slope_ppb, least)
        if not points:
            return
        if self._filters and self._floor and prior.slope_variance_ppb2 < _KNOWN_SLOPE_PPB**2:
            fit = self._fit_near(points, 0.0, _STIFFNESS_NS / max(prior.slope_variance_ppb2, 1.0))
            if fit.floor_ns >= self._floor.level_ns - self._floor.gate_ns and not self._is_jump(fit, prior):
                self._learn(fit, prior)
                return
        rough = self._fit(points[0], points[1], _FREE, _FIRST_SHARE)
        fit = self._fit_near(points, rough.slope_ppb, 0.0)
        doubt_ppb2 = max(fit.slope_variance_ppb2, rough.slope_variance_ppb2)
        self._learn(replace(fit, slope_variance_ppb2=doubt_ppb2), prior)

    def _move_origin(self, outbound: Pairs) -> Estimate:
        """Puts the origin at the start of the window, and returns what is expected there."""
        origin_ns = int(outbound.sent_ns[0, 1])
        seconds, self._origin_ns = (origin_ns - self._origin_ns) / SECOND, origin_ns
        if not self._filters:
            self._origin_offset_ns = int(outbound.arrived_ns[0, 1]) - origin_ns
            return Estimate(0.0, 0.0, 0.0, 0.0, 0.0)
        prior = self._filters.at(seconds)
        self._filters.shift(seconds, round(prior.offset_ns))
        self._origin_offset_ns += round(prior.offset_ns)
        return prior._replace(offset_ns=prior.offset_ns - round(prior.offset_ns))

    def _pure(self, pairs: Pairs, side: int, slope_ppb: float) -> _Pure:
        """Both directions are laid out against our own clock, less the expected slope."""
        sign, local_ns = _SIGNS[side], pairs[side]
        first, second = (pairs.arrived_ns - pairs.sent_ns - sign * self._origin_offset_ns).T.astype(
            np.float64
        )
        time_s = (local_ns[:, 1] - self._origin_ns) / SECOND
        gap_ns = (pairs.sent_ns[:, 1] - pairs.sent_ns[:, 0]).astype(np.float64)
        delay_ns = (first + second) / 2 - sign * slope_ppb * time_s
        pure = self._purity[side].select(second - first, delay_ns)
        return _Pure(time_s[pure], gap_ns[pure], delay_ns[pure])

    def _points(self, outbound: Pairs, inbound: Pairs, slope_ppb: float, least: int) -> list[Points] | None:
        sides = self._pure(outbound, 0, slope_ppb), self._pure(inbound, 1, slope_ppb)
        counts = [len(each.time_s) for each in sides]
        self.purity = sum(counts) / (len(outbound.sent_ns) + len(inbound.sent_ns))
        if min(counts) < least:
            return None
        points = []
        for side, kept in enumerate(self._pace.quickest((sides[0].gap_ns, sides[1].gap_ns))):
            if len(kept) < _LEAST_PAIRS:
                return None
            time_s, gap_ns, delay_ns = (column[kept] for column in sides[side])
            if self._filters:
                self._pace.learn(side, gap_ns, delay_ns)
            points.append(Points(time_s, _SIGNS[side] * (delay_ns - self._pace.excess_ns(side, gap_ns))))
        return points

    def _fit_near(self, points: list[Points], slope_ppb: float, stiffness: float) -> Corridor:
        """Given a rough slope, drops what was queued, so that most of the rest can be averaged."""
        near, variance = [], 0.0
        for (time_s, offset_ns), sign, purity in zip(points, _SIGNS, self._purity, strict=True):
            level_ns = offset_ns - slope_ppb * time_s
            kept = purity.unqueued(sign * level_ns)
            near.append(Points(time_s[kept], level_ns[kept]))
            # A few points can lie close together by luck.
            variance += purity.noise_ns**2 / (6 * len(near[-1].time_s))
        fit = self._fit(near[0], near[1], max(stiffness, _LEAST_STIFFNESS), _SHARE)
        return replace(
            fit,
            offset_ns=fit.offset_ns + slope_ppb * fit.time_s,
            slope_ppb=fit.slope_ppb + slope_ppb,
            variance_ns2=fit.variance_ns2 + variance,
        )

    def _measurement(self, fit: Corridor, prior: Estimate) -> tuple[float, float]:
        """A window's offset and its variance."""
        offset_ns = fit.offset_ns + prior.slope_ppb * fit.time_s - self._skew_ns
        variance = _LEAST_NOISE_NS2 + fit.variance_ns2
        if self._floor:
            variance += self._floor.surprise_ns(fit.floor_ns) ** 2 / 2
        return offset_ns, variance

    def _is_jump(self, fit: Corridor, prior: Estimate) -> bool:
        if not self._filters:
            return True
        offset_ns, variance = self._measurement(fit, prior)
        miss_ns = offset_ns - prior.offset_ns - prior.slope_ppb * fit.time_s
        return miss_ns**2 > _JUMP_SIGMAS**2 * (variance + self._filters.widest_variance_ns2(fit.time_s))

    def _learn(self, fit: Corridor, prior: Estimate) -> None:
        slope_ppb = prior.slope_ppb + fit.slope_ppb
        if fit.floor_ns < -_JUMP_SIGMAS * fit.variance_ns2**0.5 - 1000 or abs(slope_ppb) > _MOST_SLOPE_PPB:
            return  # no straight line explains this window
        if self._floor is None:
            self._floor = Floor(fit.floor_ns)
        elif not self._floor.accept(fit.floor_ns):
            if not self._floor.move():
                return
            self._blame_path(fit, prior, self._floor.detour_ns)
        offset_ns, variance = self._measurement(fit, prior)
        if self._filters and not self._is_jump(fit, prior):
            self._filters.update(fit.time_s, offset_ns, variance)
        else:
            # One window says little about its own quality, so start humbly.
            first = Estimate(
                offset_ns, slope_ppb, 9 * variance, 0.0, 9 * fit.slope_variance_ppb2 + 100 * variance
            )
            self._filters = FilterBank(fit.time_s, first)

    def _blame_path(self, fit: Corridor, prior: Estimate, detour_ns: float) -> None:
        """The floor has moved: the offset keeps its course, and the path takes the difference."""
        self._skew_ns = self._skew_variance_ns2 = 0.0
        if not detour_ns:
            return
        if not self._filters:
            self._skew_variance_ns2 = detour_ns**2
            return
        expected = self._filters.at(fit.time_s)
        offset_ns, variance = self._measurement(fit, prior)
        self._skew_variance_ns2 = min(variance + expected.variance_ns2, detour_ns**2)
        if (offset_ns - expected.offset_ns) ** 2 > 9 * self._skew_variance_ns2:
            self._skew_ns = offset_ns - expected.offset_ns
            self._skew_ns = min(max(self._skew_ns, -1.1 * detour_ns), 1.1 * detour_ns)
