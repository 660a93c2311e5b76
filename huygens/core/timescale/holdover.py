"""Keeps true the bounds of hosts that are still on an older solution, heard or not.

Such a host's bound grows by `max_drift`, by any allowance that its target carried, and far faster once its
segment is stale. Mesh time must not move away from it any faster than that.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from huygens._units import SECOND
from huygens.core.clock.segment import STALE_DRIFT
from huygens.core.clock.tuning import CLOCK
from huygens.core.cluster.hosts import Hosts
from huygens.core.interval import Interval
from huygens.core.lookup import places_of
from huygens.core.protocol.messages import SolutionId, Tracking
from huygens.core.timescale.tuning import TIMESCALE

_MAX_STEERED = STALE_DRIFT / 4  # either way from a timescale's first rate
_STALE_HANDOVER = STALE_DRIFT / 2
_UNKNOWN_HOSTS = -1  # no host has this id
# The oldest solution that a host may be on, and when the newest will be stale.
_HELD = np.dtype([("id", np.int64), ("solved_ns", np.int64), ("stale_ns", np.int64)])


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
        self._held = np.zeros(0, _HELD)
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
        self._held = np.array([(_UNKNOWN_HOSTS, newest.solved_ns, stale_ns)], _HELD)
        if tracking.room:
            self._limits.append(_Limit(newest.solved_ns, *tracking.room))
        else:
            self.record(newest.solved_ns, tracking.steered, 0.0)
        self._allowed_ns = _STALE_HANDOVER * max(solved_ns - stale_ns, 0)

    def serve(self, timescale: int, solved_ns: int, hosts: Hosts) -> None:
        """These hosts are about to be sent a solution, which may not reach them."""
        rows, late_ns, served = hosts.rows, self._late_ns, np.empty(len(hosts), _HELD)
        lasts_ns, before = rows["holdover_ns"] + late_ns, places_of(rows["id"], self._held["id"])
        is_on_stated = (
            rows["states_solution"]
            & (rows["timescale"] == timescale)
            & (rows["solved_ns"] > solved_ns - lasts_ns)
        )
        presumed_ns = np.maximum(np.append(self._held["solved_ns"], solved_ns)[before], solved_ns - late_ns)
        served["id"], served["stale_ns"] = rows["id"], solved_ns + lasts_ns
        served["solved_ns"] = np.where(is_on_stated, rows["solved_ns"], presumed_ns)
        is_kept = self._held["stale_ns"] >= solved_ns
        is_kept[before[before >= 0]] = False
        self._held = np.concatenate((served, self._held[is_kept]))
        self._oldest_ns = int(self._held["solved_ns"].min())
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
