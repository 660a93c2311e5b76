"""Takes samples of the system clock, and returns the adjustments that make it show mesh time."""

from dataclasses import dataclass
from typing import NamedTuple

from huygens._types import State
from huygens.core.clock.segment import Segment
from huygens.core.clock.tuning import CLOCK
from huygens.core.protocol.messages import Line


@dataclass(frozen=True)
class Limits:
    step_threshold_ns: int
    max_slew: float
    max_offset_ns: int


class Sample(NamedTuple):
    raw_ns: int
    system_ns: int
    width_ns: int  # within which those two were read
    rate: float  # of the system clock against the oscillator, as the kernel has it set
    has_loop: bool  # one of the kernel's own loops is on


class PauseBaseline(NamedTuple):
    """Mesh time against the oscillator, when the system clock last kept up with it."""

    timescale: int
    line: Line


class PauseDetector:
    """In a pause the oscillator stops with the system clock, so mesh time gains on both.

    That tells a pause from a step by another program, and from a wrong date on the references.
    """

    def __init__(self, threshold_ns: int, baseline: PauseBaseline | None) -> None:
        self._threshold_ns, self._baseline = threshold_ns, baseline

    def _gain_ns(self, segment: Segment, raw_ns: int) -> int | None:
        if not self._baseline or self._baseline.timescale != segment.timescale:
            return None
        return segment.line.at(raw_ns) - self._baseline.line.at(raw_ns)

    def paused_ns(self, segment: Segment, raw_ns: int, offset_ns: int) -> int:
        """How much of an offset over the threshold a pause explains."""
        gain_ns = self._gain_ns(segment, raw_ns) or 0
        is_pause = offset_ns > self._threshold_ns and gain_ns > self._threshold_ns // 2
        return min(gain_ns, offset_ns) if is_pause else 0

    def update(self, segment: Segment, raw_ns: int, offset_ns: int) -> PauseBaseline | None:
        """Takes the offset that is left. Returns a new baseline, seldom, for the caller to store."""
        gain_ns = self._gain_ns(segment, raw_ns)
        if gain_ns is not None and (
            offset_ns > self._threshold_ns or abs(gain_ns) <= self._threshold_ns // 4
        ):
            return None
        self._baseline = PauseBaseline(segment.timescale, segment.line)
        return self._baseline


class Adjustment(NamedTuple):
    rate: float | None = None  # None: the clock is not ours, so leave all of it alone
    step_ns: int = 0
    joins: int | None = None  # the timescale that has now had its one chance of a step in either direction
    baseline: PauseBaseline | None = None  # to store, once the step is made
    left_ns: int = 0  # the offset that is being slewed
    max_error_ns: int | None = None  # from UTC; None if the clock is not synchronised to it
    estimated_error_ns: int = 0
    refused_ns: int | None = None  # an offset that is too large to correct
    tracking: bool = False


class Servo:
    def __init__(self, limits: Limits, joined: list[int], baseline: PauseBaseline | None = None) -> None:
        """`joined`: the timescales that the system clock has been steered to since the host booted."""
        self._limits, self._joined = limits, set(joined)
        self._pauses = PauseDetector(limits.step_threshold_ns, baseline)
        self._bias = 0.0
        self._last: Sample | None = None
        self._steering = False
        self._slewed = 0

    def interference(self, sample: Sample) -> str | None:
        """What shows that another program steers. Call it with every sample, before `adjustment`."""
        last, self._last = self._last, sample
        if not last:
            return None
        if abs(sample.rate - last.rate) > CLOCK.kernel_rate_resolution:
            return "changed the system clock's frequency"
        if sample.has_loop and not last.has_loop:
            return "switched on the kernel's own discipline of the system clock"
        span_ns = sample.raw_ns - last.raw_ns
        # Until we take the clock, a slew may be what a daemon that has been stopped left behind.
        if not self._steering or span_ns <= 0:
            return None
        residual_ns = sample.system_ns - last.system_ns - span_ns - last.rate * span_ns
        noise_ns = CLOCK.sample_noise_ns + sample.width_ns + last.width_ns
        if abs(residual_ns) > CLOCK.max_kernel_bias * span_ns + noise_ns:
            self._slewed += 1
        else:
            self._slewed = 0
            self._bias += CLOCK.bias_gain * (residual_ns / max(span_ns, CLOCK.servo_period_ns) - self._bias)
        return "is slewing the system clock" if self._slewed >= CLOCK.slewed_samples else None

    def applied(self, sample: Sample) -> None:
        """Takes a sample from just after a rate was applied."""
        self._last, self._steering = sample, True

    def holdover_rate(self, segment: Segment) -> float:
        """Mesh time's own, with no correction of phase in it: the one to leave behind."""
        return segment.rate - self._bias

    def adjustment(self, sample: Sample, segment: Segment | None) -> Adjustment:
        if not segment:
            return Adjustment()
        state, joined = segment.state_at(sample.raw_ns), segment.timescale in self._joined
        hold = Adjustment(self.holdover_rate(segment) if self._steering or joined else None)
        if segment.void or state == State.UNSYNCED or (state == State.HOLDOVER and not joined):
            return hold
        offset_ns, limits = segment.ns_at(sample.raw_ns) - sample.system_ns, self._limits
        may_step = limits.step_threshold_ns < limits.max_offset_ns
        paused_ns = self._pauses.paused_ns(segment, sample.raw_ns, offset_ns) if may_step else 0
        if abs(offset_ns - paused_ns) > limits.max_offset_ns:
            return hold._replace(refused_ns=offset_ns)
        self._joined.add(segment.timescale)
        step_ns = offset_ns if (paused_ns or not joined) and abs(offset_ns) > limits.step_threshold_ns else 0
        left_ns = offset_ns - step_ns
        slew = min(max(left_ns / CLOCK.servo_time_constant_ns, -limits.max_slew), limits.max_slew)
        utc_ns = segment.utc_bound_at(sample.raw_ns + CLOCK.servo_period_ns)
        return Adjustment(
            rate=self.holdover_rate(segment) + slew,
            step_ns=step_ns,
            joins=None if joined else segment.timescale,
            baseline=self._pauses.update(segment, sample.raw_ns, left_ns),
            left_ns=left_ns,
            max_error_ns=None if utc_ns is None else utc_ns + abs(left_ns) + sample.width_ns,
            # A reference states a limit and no estimate, and its error is a part of ours.
            estimated_error_ns=segment.error_at(sample.raw_ns)
            + abs(left_ns)
            + max(segment.utc_margin_ns, 0) // 2,
            tracking=True,
        )
