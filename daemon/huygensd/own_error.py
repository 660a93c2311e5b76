"""How far this host's system clock may be from UTC, which matters if it is a reference."""

import time

from huygens._units import DAY, MINUTE, SECOND
from huygens.linux import clocks

# A host in holdover cannot hear of a leap second, so its UTC bound has to allow for one beforehand.
_LEAP_WARNING_NS = 10 * MINUTE
_LEAP_SEEN_NS = 10 * SECOND  # after midnight, by when the leap shows in the clock's own offset


class OwnError:
    def __init__(self, configured_ns: int | None) -> None:
        self.configured_ns = configured_ns
        self._leap_ns = 0

    def now_ns(self) -> int | None:
        error_ns, system_ns = self.configured_ns, time.time_ns()
        try:
            kernel = clocks.discipline()
        except OSError:
            return error_ns
        if kernel.leap_announced and -system_ns % DAY <= _LEAP_WARNING_NS:
            self._leap_ns = system_ns + -system_ns % DAY
        if error_ns is None:
            error_ns = kernel.max_error_ns
        is_leaping = -_LEAP_SEEN_NS < self._leap_ns - system_ns <= _LEAP_WARNING_NS
        return error_ns + SECOND if is_leaping and error_ns is not None else error_ns
