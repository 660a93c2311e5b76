"""Keeps true the bounds of hosts that are still on an older solution, heard or not.

Such a host's bound grows by `max_drift`, by any allowance that its target carried, and far faster once its
segment is stale. Mesh time must not move away from it any faster than that.
"""

from collections import deque
from typing import NamedTuple

from msgspec import Struct

from huygens._units import SECOND
from huygens.core.clock.segment import STALE_DRIFT
from huygens.core.clock.tuning import CLOCK
from huygens.core.interval import Interval
from huygens.core.protocol.messages import Report, SolutionId, Tracking
from huygens.core.timescale.tuning import TIMESCALE

_MAX_STEERED = STALE_DRIFT / 4  # either way from a timescale's first rate
_STALE_HANDOVER = STALE_DRIFT / 2
_UNKNOWN_HOSTS = ""  # no host has this name


class _Held(Struct, gc=False):
    solved_ns: int  # the oldest solution that the host may be on
    stale_ns: int  # when the newest will be stale


class _Limit(NamedTuple):
    """What one solution lets mesh time's rate become."""

    solved_ns: int
    low: float
    high: float


class Holdover:
    """Instants are in mesh time. Rates are counted from the timescale's first."""

    def __init__(self, max_drift: float, interval: Interval) -> None:
        self.handover_ns = 0.0  # what is added to every bound, since the anchor has moved
        self._max_drift, self._interval = max_drift, interval
        self._held: dict[str, _Held] = {}
        self._limits: deque[_Limit] = deque()
        self._oldest_ns = self._moved_ns = self._solved_ns = 0
        self._allowed_ns = 0.0

    @property
    def _late_ns(self) -> int:
        """What a host's holdover may outlast a solution by, beyond what it states."""
        return self._interval.scaled(TIMESCALE.late_ns + CLOCK.synced_for_ns) - CLOCK.synced_for_ns

    def inherit(self, newest: SolutionId, tracking: Tracking, holdover_ns: int, solved_ns: int) -> None:
        """Nothing is known of whom another leader served, so some host is presumed to be on its last."""
        stale_ns = newest.solved_ns + holdover_ns + self._late_ns
        self._held[_UNKNOWN_HOSTS] = _Held(newest.solved_ns, stale_ns)
        if tracking.room:
            self._limits.append(_Limit(newest.solved_ns, *tracking.room))
        else:
            self.record(newest.solved_ns, tracking.steered, 0.0)
        self._allowed_ns = _STALE_HANDOVER * max(solved_ns - stale_ns, 0)

    def serve(self, timescale: int, solved_ns: int, reports: list[Report]) -> None:
        """These hosts are about to be sent a solution, which may not reach them."""
        held, late_ns = self._held, self._late_ns
        for report in reports:
            name, last = report.member.name, report.solution_id
            lasts_ns = report.holdover_ns + late_ns
            if last and last.timescale == timescale and solved_ns - last.solved_ns < lasts_ns:
                oldest_ns = last.solved_ns
            else:
                oldest_ns = max(held[name].solved_ns, solved_ns - late_ns) if name in held else solved_ns
            held[name] = _Held(oldest_ns, solved_ns + lasts_ns)
        for name in [name for name, each in held.items() if each.stale_ns < solved_ns]:
            del held[name]
        self._oldest_ns = min([each.solved_ns for each in held.values()])
        while len(self._limits) > 1 and self._limits[1].solved_ns <= self._oldest_ns:
            self._limits.popleft()
        elapsed_ns, self._solved_ns = min(max(solved_ns - self._solved_ns, 0), SECOND), solved_ns
        is_known = self._oldest_ns >= self._moved_ns
        decay = _STALE_HANDOVER if is_known else TIMESCALE.handover_share * self._max_drift
        self.handover_ns = max(self.handover_ns - decay * elapsed_ns, 0.0)

    def hand_over(self, distance_ns: float) -> None:
        """Hosts on older solutions were bounded around a point that is up to this far from the new anchor."""
        distance_ns, self._allowed_ns = max(distance_ns - self._allowed_ns, 0.0), 0.0
        self.handover_ns += distance_ns
        if distance_ns > TIMESCALE.handover_share * self._max_drift * SECOND:
            self._moved_ns = self._solved_ns

    @property
    def room(self) -> tuple[float, float]:
        """The least and the most rate that breaks no bound."""
        low = max([-_MAX_STEERED, *(each.low for each in self._limits)])
        return low, min([_MAX_STEERED, *(each.high for each in self._limits)])

    def limit(self, steered: float) -> float:
        low, high = self.room
        return min(max(steered, low), high)

    def record(self, solved_ns: int, steered: float, allowance: float) -> None:
        room = allowance + TIMESCALE.steering_share * self._max_drift
        self._limits.append(_Limit(solved_ns, steered - room, steered + room))
        if len(self._limits) > TIMESCALE.max_limits:
            first, second = self._limits.popleft(), self._limits.popleft()
            self._limits.appendleft(
                _Limit(first.solved_ns, max(first.low, second.low), min(first.high, second.high))
            )
