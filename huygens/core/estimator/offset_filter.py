"""Tracks the offset between two hosts' oscillators, window after window."""

from typing import NamedTuple

from huygens._units import SECOND
from huygens.core.estimator.kalman import Estimate, FilterBank, Wander
from huygens.core.estimator.long_window import LongWindow
from huygens.core.estimator.min_delay import MinDelay
from huygens.core.estimator.sample_filter import Prediction, SampleFilter, Window
from huygens.core.estimator.stages import Method
from huygens.core.estimator.svm import MarginFit
from huygens.core.estimator.tuning import ESTIMATOR
from huygens.core.probing.timestamp_buffer import Pairs


class Offset(NamedTuple):
    """The peer's oscillator less ours, at one reading of ours."""

    ns: int
    slope_ppb: float
    variance_ns2: float
    slope_variance_ppb2: float


class OffsetFilter:
    def __init__(self, method: Method) -> None:
        self._fit = method.fit
        self._filters: FilterBank | None = None
        self._floor: MinDelay | None = None
        self.sample_filter, self.wander = SampleFilter(method), Wander()
        self._long_window, self._has_stepped = LongWindow(method), False
        self.impossible = False  # the last window showed a round trip that took less than no time
        self._origin_ns = self._origin_offset_ns = self._windows = 0
        self.skew_ns = self._skew_variance_ns2 = 0.0  # what an asymmetric path adds to the measured offset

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
        self._long_window.clear()

    def update(self, outbound: Pairs, inbound: Pairs) -> None:
        self.impossible = False
        min_pairs = ESTIMATOR.min_pairs if self._filters else ESTIMATOR.first_pairs
        if min(len(outbound.sent_ns), len(inbound.sent_ns)) < min_pairs:
            return
        prior, self._windows = self._move_origin(outbound), self._windows + 1
        known = bool(self._filters) and prior.slope_variance_ppb2 < ESTIMATOR.known_slope_ppb**2
        prediction = Prediction(self._origin_ns, self._origin_offset_ns, prior.slope_ppb)
        window = self.sample_filter.select(outbound, inbound, prediction, known=known)
        self._take_window(window, prior, known=known)
        if window.quickest and self._filters and self._floor:
            self._long_window.add(prediction, *window.quickest)
            if self._filters.at(1).variance_ns2 > (2 * ESTIMATOR.long_noise_ns) ** 2:
                self._take_long_window(prior, self._filters, self._floor)

    def _take_long_window(self, prior: Estimate, filters: FilterBank, floor: MinDelay) -> None:
        """Its fit shares probes with the filters' windows, so it replaces their estimate, if it is better."""
        if not (found := self._long_window.fit()):
            return
        fit, span_s = found
        variance = fit.variance_ns2 + max(fit.floor_ns - floor.level_ns, 0) ** 2
        variance += self.wander.ppb2_per_s * span_s**3 / 100
        middle_s, slope_ppb = 1 - span_s / 2, prior.slope_ppb + fit.slope_ppb
        offset_ns = fit.offset_ns + fit.slope_ppb * (middle_s - fit.time_s) + prior.slope_ppb * middle_s
        offset_ns -= self.skew_ns
        long = Estimate(offset_ns, slope_ppb, variance, 0.0, 12 * variance / span_s**2).after(span_s / 2, 0.0)
        if fit.floor_ns >= ESTIMATOR.min_floor_ns and long.variance_ns2 < filters.at(1).variance_ns2:
            self._filters = FilterBank(1, long, self.wander)

    def _take_window(self, window: Window, prior: Estimate, *, known: bool) -> None:
        if known and self._floor:
            fit = self._fit_near(window, 0.0, ESTIMATOR.stiffness_ns / max(prior.slope_variance_ppb2, 1.0))
            if fit.floor_ns >= self._floor.level_ns - self._floor.gate_ns and not self._is_jump(fit, prior):
                self._learn(fit, prior, window.overlap_s)
                return
        if window.overlap_s >= ESTIMATOR.min_overlap_s:
            rough = self._fit(
                window.above,
                window.below,
                ESTIMATOR.free_stiffness,
                ESTIMATOR.first_nu if window.paired else 0.0,
            )
            self._learn(self._fit_near(window, rough.slope_ppb, 0.0), prior, window.overlap_s)

    def _move_origin(self, outbound: Pairs) -> Estimate:
        """Puts the origin at the start of the window, and returns what is expected there."""
        origin_ns = outbound.sent_ns.item(0)
        seconds, self._origin_ns = (origin_ns - self._origin_ns) / SECOND, origin_ns
        if not self._filters:
            self._origin_offset_ns = outbound.arrived_ns.item(0) - origin_ns
            return Estimate(0.0, 0.0, 0.0, 0.0, 0.0)
        prior = self._filters.at(seconds)
        self._filters.shift(seconds, round(prior.offset_ns))
        self._origin_offset_ns += round(prior.offset_ns)
        return prior._replace(offset_ns=prior.offset_ns - round(prior.offset_ns))

    def _fit_near(self, window: Window, slope_ppb: float, stiffness: float) -> MarginFit:
        """Given a rough slope, drops what was queued, so that most of the rest can be averaged."""
        above, below, variance, queued = self.sample_filter.unqueued(window, slope_ppb)
        fit = self._fit(above, below, max(stiffness, ESTIMATOR.min_stiffness), ESTIMATOR.nu)
        if queued and self._floor:
            queued = self._floor.queued_ns2(fit.floor_ns, queued)
        offset_ns, variance = fit.offset_ns + slope_ppb * fit.time_s, fit.variance_ns2 + variance + queued
        return MarginFit(fit.time_s, offset_ns, fit.slope_ppb + slope_ppb, fit.floor_ns, variance)

    def _measurement(self, fit: MarginFit, prior: Estimate) -> tuple[float, float]:
        """A window's offset and its variance."""
        offset_ns = fit.offset_ns + prior.slope_ppb * fit.time_s - self.skew_ns
        variance = ESTIMATOR.min_noise_ns2 + fit.variance_ns2 + (ESTIMATOR.unsettled_ns / self._windows) ** 2
        if self._floor:
            variance += self._floor.variance_ns2(fit.floor_ns)
        return offset_ns, variance

    def _is_jump(self, fit: MarginFit, prior: Estimate) -> bool:
        if not self._filters:
            return True
        offset_ns, variance = self._measurement(fit, prior)
        miss_ns = offset_ns - prior.offset_ns - prior.slope_ppb * fit.time_s
        return miss_ns**2 > ESTIMATOR.jump_sigmas**2 * (
            variance + self._filters.widest_variance_ns2(fit.time_s)
        )

    def _learn(self, fit: MarginFit, prior: Estimate, span_s: float) -> None:
        slope_ppb = prior.slope_ppb + fit.slope_ppb
        self.impossible = fit.floor_ns < ESTIMATOR.min_floor_ns
        if self.impossible or abs(slope_ppb) > ESTIMATOR.max_slope_ppb:
            return  # no straight line explains this window
        if self._floor is None:
            self._floor = MinDelay(fit.floor_ns)
        elif not self._floor.accept(fit.floor_ns):
            if self._floor.move():
                self._attribute_to_path(fit, prior, self._floor.detour_ns)
            elif fit.floor_ns < self._floor.level_ns:
                return
        offset_ns, variance = self._measurement(fit, prior)
        is_jump, had_stepped = self._is_jump(fit, prior), self._has_stepped
        # If the window's own slope is as expected, only the offset has stepped. Twice in a row is a new rate.
        self._has_stepped = (
            is_jump
            and not had_stepped
            and (fit.slope_ppb * span_s) ** 2 < ESTIMATOR.jump_sigmas**2 * variance
        )
        if self._filters and (self._has_stepped or not is_jump):
            if is_jump:
                self._long_window.clear()
                self._filters.release_offset((offset_ns - self._filters.at(fit.time_s).offset_ns) ** 2)
            self._filters.update(fit.time_s, offset_ns, variance)
        else:
            self._long_window.clear()
            # One window says little about its own quality. Only its margin is certain.
            variance = 9 * variance + fit.floor_ns**2 / 4
            first = Estimate(
                offset_ns, slope_ppb, variance, 0.0, 4 * variance / max(span_s, ESTIMATOR.min_overlap_s) ** 2
            )
            self._filters = FilterBank(fit.time_s, first, self.wander)

    def _attribute_to_path(self, fit: MarginFit, prior: Estimate, detour_ns: float) -> None:
        """The floor has moved: the offset keeps its predicted value, and the rest is put down to the path."""
        self.skew_ns = self._skew_variance_ns2 = 0.0
        if not detour_ns:
            return
        self._long_window.clear()
        if not self._filters:
            self._skew_variance_ns2 = detour_ns**2
            return
        expected = self._filters.at(fit.time_s)
        offset_ns, variance = self._measurement(fit, prior)
        self._skew_variance_ns2 = min(variance + expected.variance_ns2, detour_ns**2)
        if (offset_ns - expected.offset_ns) ** 2 > 9 * self._skew_variance_ns2:
            self.skew_ns = offset_ns - expected.offset_ns
            self.skew_ns = min(max(self.skew_ns, -1.1 * detour_ns), 1.1 * detour_ns)
