"""Bounds the system clock's distance from UTC, and how fast that can grow, for ClockBound's clients."""

import math
from typing import NamedTuple

from huygens._types import State
from huygens._units import DAY, SECOND
from huygens.core.clock.leap import unsmeared
from huygens.core.clock.segment import HOLDOVER_NS, STALE_DRIFT, Segment
from huygens.core.clock.tuning import CLOCK
from huygens.core.protocol.messages import Target

_KERNEL_SLEW = 0.101  # the fastest: a tenth through the tick, and 500 ppm each through frequency and adjtime
_LASTS_NS = round(HOLDOVER_NS * (1 - _KERNEL_SLEW))  # a synced segment cannot become stale in this time


class SystemBound(NamedTuple):
    bound_ns: int
    drift: float  # for each unit of CLOCK_MONOTONIC, which is slewed too
    lasts_ns: int
    is_synced: bool


def _may_miss_leap(target: Target, mesh_ns: int) -> bool:
    """Whether a leap second that this solution does not include may come before a bound from now is void."""
    midnight_ns = (target.solution_id.solved_ns // DAY + 1) * DAY
    return target.leap is not None and midnight_ns <= mesh_ns + 2 * HOLDOVER_NS


class SystemBounds:
    def __init__(self, own_slew: float) -> None:
        """`own_slew` is the fastest that this daemon steers."""
        self._slew = max(CLOCK.unseen_slew, own_slew)
        self._last: tuple[int, int] | None = None
        self._rate: float | None = None
        self.is_steady = False  # if not, the next sample should come soon

    def _drift(self, raw_ns: int, offset_ns: int) -> float:
        """A change of rate between two samples does not show the new rate, so the fastest is assumed."""
        before, last = self._rate, self._last
        self._rate = (offset_ns - last[1]) / (raw_ns - last[0]) if last and raw_ns > last[0] else None
        self._last, self.is_steady = (raw_ns, offset_ns), False
        if before is None or self._rate is None or abs(self._rate - before) > CLOCK.unseen_slew / 5:
            return _KERNEL_SLEW
        self.is_steady = True
        return min(abs(self._rate) + self._slew, _KERNEL_SLEW)

    def sample(
        self, raw_ns: int, system_ns: int, segment: Segment | None, target: Target | None
    ) -> SystemBound | None:
        """None if the distance is unknown."""
        drift = self._drift(raw_ns, system_ns - raw_ns)
        if not segment or (state := segment.state_at(raw_ns)) == State.UNSYNCED:
            return None
        utc = unsmeared(segment, target, raw_ns) if target else None
        utc_ns, utc_bound_ns = utc[:2] if utc else (segment.ns_at(raw_ns), segment.utc_bound_at(raw_ns))
        if utc_bound_ns is None:
            return None
        if utc and target and _may_miss_leap(target, utc_ns):
            utc_bound_ns += SECOND
        if state == State.HOLDOVER:
            drift += STALE_DRIFT
        slew = abs(segment.lag_ns) / segment.slew_ns if segment.slew_ns else 0
        drift += abs(segment.rate) + slew + 2 * segment.drift + segment.utc_drift_ppm / 1e6
        drift /= 1 - _KERNEL_SLEW
        bound_ns = abs(system_ns - utc_ns) + utc_bound_ns + math.ceil(drift * CLOCK.coarse_lag_ns)
        return SystemBound(bound_ns, drift, _LASTS_NS, state == State.SYNCED)
