"""Mode "steer": applies the servo's adjustments to the kernel, and stops if anyone else steers."""

import contextlib
import logging

from huygens._config import Config
from huygens._units import format_duration
from huygens.core.clock.segment import Segment
from huygens.core.clock.servo import Adjustment, Limits, Sample, Servo
from huygens.core.clock.system_clock import SystemClock
from huygens.linux import clocks, steering
from huygensd.storage.step_state import StepState
from huygensd.tuning import DAEMON

log = logging.getLogger(__name__)

_NO_PERMISSION = (
    'mode "steer" needs CAP_SYS_TIME and the clock system calls, so the system clock is left alone: run '
    '`huygens install` again as root, or give the container that capability, or use mode "observe"'
)


def describe_offset(offset_ns: int) -> str:
    side = "behind" if offset_ns > 0 else "ahead of"
    return f"the system clock is {format_duration(abs(offset_ns))} {side} mesh time"


def describe_refusal(offset_ns: int, max_ns: int) -> str:
    return (
        f"{describe_offset(offset_ns)}, which is past "
        f"`max_offset`, {format_duration(max_ns)}, so it is not corrected: check the references' date; "
        "if that is right, set this clock by hand or raise `max_offset`"
    )


def _sample() -> Sample:
    kernel = clocks.discipline()
    return Sample(*clocks.instant(), kernel.rate, kernel.has_loop)


class KernelSteering:
    def __init__(self, config: Config, system_clock: SystemClock) -> None:
        self.is_working, self.steps = False, 0
        self._limits = Limits(config.step_threshold_ns, config.max_slew_ppm / 1e6, config.max_offset_ns)
        self._system_clock, self._step_state = system_clock, StepState(config.run_dir, config.state_dir)
        self._servo: Servo | None = None
        self._rate: float | None = None  # the kernel's rate after our last adjustment, while we steer
        self._stopped: str | None = None

    def resume(self) -> None:
        self._stopped = None

    def update(self, segment: Segment | None) -> str | None:
        if self._stopped:
            return self._stopped
        try:
            return self._steer(segment)
        except PermissionError:
            self._stopped = _NO_PERMISSION
        except OSError as error:
            self._stopped = f"steering has stopped, since the kernel refused it: {error.strerror}"
        self.release(segment)
        return self._stopped

    def release(self, segment: Segment | None) -> None:
        """Ends any slew. The kernel goes on widening `maxerror` by itself."""
        with contextlib.suppress(OSError):
            if segment and self._servo and clocks.discipline().rate == self._rate:
                steering.set_rate(self._servo.holdover_rate(segment))
        self._servo, self._rate, self.is_working = None, None, False

    def _steer(self, segment: Segment | None) -> str | None:
        if not self._servo:
            steering.check_permission()
            self._servo = Servo(self._limits, self._step_state.timescales, self._step_state.baseline)
        sample = _sample()
        if evidence := self._servo.interference(sample):
            if self._rate is not None:
                steering.mark_unsynchronised()
            self.release(segment)
            self._stopped = (
                f"steering has stopped, since another program {evidence}: stop that program "
                '(`huygens doctor` names it) and reload huygens, or use mode "chrony"'
            )
            return self._stopped
        adjustment = self._servo.adjustment(sample, segment)
        if adjustment.rate is not None:
            self._apply(adjustment, adjustment.rate)
            self._servo.applied(after := _sample())
            self._rate = after.rate
        self.is_working = adjustment.tracking
        if adjustment.refused_ns is not None:
            steering.mark_unsynchronised()
            return describe_refusal(adjustment.refused_ns, self._limits.max_offset_ns)
        if (slew_ns := abs(adjustment.left_ns) / self._limits.max_slew) > DAEMON.long_slew_ns:
            return (
                f"{describe_offset(adjustment.left_ns)}, and slewing that away will take "
                f"{format_duration(slew_ns)}: wait, or set the clock by hand, or raise `max_slew_ppm`"
            )
        return None

    def _apply(self, adjustment: Adjustment, rate: float) -> None:
        if self._rate is None:
            steering.take()
            log.info("steering the system clock")
        if adjustment.joins is not None:
            self._step_state.add(adjustment.joins)  # first, so that no crash can cause a second step
        steering.set_rate(rate)
        if adjustment.step_ns:
            before_ns = clocks.raw_ns()
            steering.step(adjustment.step_ns)
            self._system_clock.ignore_step(before_ns, clocks.raw_ns())
            self.steps += 1
            log.warning(
                "stepped the system clock by %s, %s",
                format_duration(adjustment.step_ns, signed=True),
                "since this host's clocks fell behind the mesh, as in a pause"
                if adjustment.joins is None
                else f"on first joining timescale {adjustment.joins:016x}",
            )
        if adjustment.baseline:
            self._step_state.keep(
                adjustment.baseline
            )  # last, so that no crash can lose the step after a pause
        if adjustment.max_error_ns is None:
            steering.mark_unsynchronised()
        else:
            steering.vouch(adjustment.max_error_ns, adjustment.estimated_error_ns)
