"""Mode "steer": carries out the servo's orders on the kernel, and lets go if anyone else steers."""

import contextlib
import logging

from huygens._config import Config
from huygens._units import MINUTE, format_duration
from huygens.core.piece import Piece
from huygens.core.servo import Limits, Order, Sample, Servo
from huygens.core.system_clock import SystemClock
from huygens.linux import clocks, steering
from huygensd.joined import Joined

log = logging.getLogger(__name__)

_LONG_SLEW_NS = MINUTE
_NO_RIGHT = (
    'mode "steer" needs CAP_SYS_TIME and the clock system calls, so the system clock is left alone: run '
    '`huygens install` again as root, or give the container that capability, or use mode "observe"'
)


def describe_offset(offset_ns: int) -> str:
    side = "behind" if offset_ns > 0 else "ahead of"
    return f"the system clock is {format_duration(abs(offset_ns))} {side} mesh time"


def absurdity(offset_ns: int, most_ns: int) -> str:
    return (
        f"{describe_offset(offset_ns)}, which is past "
        f"`max_offset`, {format_duration(most_ns)}, so it is not corrected: check the references' date; "
        "if that is right, set this clock by hand or raise `max_offset`"
    )


def _sample() -> Sample:
    kernel = clocks.discipline()
    return Sample(*clocks.instant(), kernel.rate, kernel.has_loop)


class Helm:
    def __init__(self, config: Config, system_clock: SystemClock) -> None:
        self.is_working, self.steps = False, 0
        self._limits = Limits(config.step_threshold_ns, config.max_slew_ppm / 1e6, config.max_offset_ns)
        self._system_clock, self._joined = system_clock, Joined(config.run_dir, config.state_dir)
        self._servo: Servo | None = None
        self._rate: float | None = None  # what the kernel made of our last order, while the clock is ours
        self._stopped: str | None = None

    def resume(self) -> None:
        self._stopped = None

    def turn(self, piece: Piece | None) -> str | None:
        if self._stopped:
            return self._stopped
        try:
            return self._steer(piece)
        except PermissionError:
            self._stopped = _NO_RIGHT
        except OSError as error:
            self._stopped = f"steering has stopped, since the kernel refused it: {error.strerror}"
        self.release(piece)
        return self._stopped

    def release(self, piece: Piece | None) -> None:
        """Ends any slew. The kernel goes on widening `maxerror` by itself."""
        with contextlib.suppress(OSError):
            if piece and self._servo and clocks.discipline().rate == self._rate:
                steering.set_rate(self._servo.coasting_rate(piece))
        self._servo, self._rate, self.is_working = None, None, False

    def _steer(self, piece: Piece | None) -> str | None:
        if not self._servo:
            steering.check_right()
            self._servo = Servo(self._limits, self._joined.timescales, self._joined.baseline)
        sample = _sample()
        if evidence := self._servo.rival(sample):
            if self._rate is not None:
                steering.disown()
            self.release(piece)
            self._stopped = (
                f"steering has stopped, since another program {evidence}: stop that program "
                '(`huygens doctor` names it) and reload huygens, or use mode "chrony"'
            )
            return self._stopped
        order = self._servo.order(sample, piece)
        if order.rate is not None:
            self._obey(order, order.rate)
            self._servo.obeyed(after := _sample())
            self._rate = after.rate
        self.is_working = order.tracking
        if order.refused_ns is not None:
            steering.disown()
            return absurdity(order.refused_ns, self._limits.max_offset_ns)
        if (slew_ns := abs(order.left_ns) / self._limits.max_slew) > _LONG_SLEW_NS:
            return (
                f"{describe_offset(order.left_ns)}, and slewing that away will take "
                f"{format_duration(slew_ns)}: wait, or set the clock by hand, or raise `max_slew_ppm`"
            )
        return None

    def _obey(self, order: Order, rate: float) -> None:
        if self._rate is None:
            steering.take()
            log.info("steering the system clock")
        if order.joins is not None:
            self._joined.add(order.joins)  # first, so that no crash can earn a second step
        steering.set_rate(rate)
        if order.step_ns:
            before_ns = clocks.raw_ns()
            steering.step(order.step_ns)
            self._system_clock.excuse_step(before_ns, clocks.raw_ns())
            self.steps += 1
            log.warning(
                "stepped the system clock by %s, %s",
                format_duration(order.step_ns, signed=True),
                "since this host's clocks fell behind the mesh, as in a pause"
                if order.joins is None
                else f"on first joining timescale {order.joins:016x}",
            )
        if order.baseline:
            self._joined.keep(order.baseline)  # last, so that no crash can lose the step after a pause
        if order.max_error_ns is None:
            steering.disown()
        else:
            steering.vouch(order.max_error_ns, order.estimated_error_ns)
