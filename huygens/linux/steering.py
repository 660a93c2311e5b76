"""Changes the system clock: see ext/host/steering.h. Each call needs CAP_SYS_TIME, and raises OSError."""

from huygens.linux import _native

check_permission = _native.try_steering
take = _native.take_clock
set_rate = _native.set_clock_rate
step = _native.step_clock
vouch = _native.vouch_for_clock


def mark_unsynchronised() -> None:
    """Marks the system clock as unsynchronised."""
    vouch(-1, -1)
