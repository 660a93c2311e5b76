"""Tracks the offset between two hosts' oscillators, window after window."""

from typing import NamedTuple

import numpy as np

from huygens._units import SECOND
from huygens.core.floor import Floor
from huygens.core.kalman import Estimate, FilterBank
from huygens.core.method import Method
from huygens.core.svm import Corridor, Points
from huygens.core.wire import Ints

_FREE = 1e-9  # a stiffness that leaves the slope to the data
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


class Tracker:
    def __init__(self, method: Method) -> None:
        self._fit = method.fit
        self._filters: FilterBank | None = None
        self._floor: Floor | None = None
        self._purity = method.purity(), method.purity()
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
        # Both directions are laid out against our own clock.
        above = self._pure(outbound, outbound.sent_ns, 1, prior.slope_ppb)
        below = self._pure(inbound, inbound.arrived_ns, -1, prior.slope_ppb)
        counts = len(above.time_s), len(below.time_s)
        self.purity = sum(counts) / (len(outbound.sent_ns) + len(inbound.sent_ns))
        if min(counts) < least:
            return

        fit = None
        if self._filters and self._floor:
            noise_ns = (self._floor.spread_ns**2 + _LEAST_NOISE_NS2) ** 0.5
            fit = self._fit(above, below, max(noise_ns / max(prior.slope_variance_ppb2, 1.0), _FREE))
            if fit.floor_ns < self._floor.level_ns - self._floor.gate_ns or self._is_jump(fit, prior):
                fit = None
        self._learn(fit or self._fit(above, below, _FREE), prior)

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

    def _pure(self, pairs: Pairs, local_ns: Ints, side: int, slope_ppb: float) -> Points:
        """The second packet of each pure pair, which has the warmest caches, less the expected slope."""
        transit = (pairs.arrived_ns - pairs.sent_ns - side * self._origin_offset_ns).astype(np.float64)
        time_s = (local_ns[:, 1] - self._origin_ns) / SECOND
        delay_ns = transit[:, 1] - side * slope_ppb * time_s
        pure = self._purity[side < 0].select(transit[:, 1] - transit[:, 0], delay_ns)
        return Points(time_s[pure], side * delay_ns[pure])

    def _measurement(self, fit: Corridor, prior: Estimate) -> tuple[float, float]:
        """A window's offset and its variance."""
        offset_ns = fit.offset_ns + prior.slope_ppb * fit.time_s - self._skew_ns
        variance = _LEAST_NOISE_NS2 + fit.variance_ns2
        if self._floor:
            # The weights come from fitting probes recorded on idle, congested and busy hosts.
            variance += 0.5 * (fit.floor_ns - self._floor.level_ns) ** 2 + 0.1 * self._floor.spread_ns**2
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
