"""UTC as a line on the oscillator, so that no step or slew of the system clock can make it wrong."""

import math
from typing import NamedTuple

from huygens.linux.clocks import Instant


class UtcEstimate(NamedTuple):
    raw_ns: int
    utc_ns: int
    error_ns: int
    rate: float  # what UTC gains on the oscillator
    drift: float  # how wrong that may be
    sampled_ns: int  # the measurement behind it is no older than this reading of the oscillator

    def offset_at(self, now: Instant) -> int:
        """UTC minus the system clock."""
        elapsed_ns = now.raw_ns - self.raw_ns
        return self.utc_ns + elapsed_ns + round(self.rate * elapsed_ns) - now.system_ns

    def error_at(self, now: Instant) -> int:
        """Of that offset."""
        return self.error_ns + math.ceil(self.drift * abs(now.raw_ns - self.raw_ns)) + now.width_ns
