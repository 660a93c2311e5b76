"""Steers the whole mesh toward the references' system clocks, too gently to disturb agreement."""

import math
from datetime import UTC, datetime

from huygens._units import DAY, MINUTE, MS, SECOND
from huygens.core.coordinator.references import Sighting, is_plausible

FAR_NS = 128 * MS
_FAR_FOR_NS = MINUTE
_PHASE_TIME_S, _RATE_TIME_S = 16.0, 4.0  # critically damped
_MOST_PULL = 100e-6
_LEAST_ACCELERATION, _MOST_ACCELERATION = 0.01e-6, 0.1e-6  # per second


def _in_leap_season(mesh_ns: int) -> bool:
    """Leap seconds end June or December, and smearing one takes up to a day on either side."""
    date = datetime.fromtimestamp((mesh_ns + DAY) // SECOND, UTC)
    return date.month in (1, 7) and date.day <= 2


class Gauge:
    def __init__(self, max_drift: float, max_bound_ns: int) -> None:
        # A host in holdover misses the pull. This keeps what it misses, until it is unsynced anyway,
        # within a quarter of the drift that its bound allows for.
        limit = max_drift**2 / (4 * max_bound_ns / SECOND)
        self._acceleration = min(max(limit, _LEAST_ACCELERATION), _MOST_ACCELERATION)
        self._far_since_ns: int | None = None

    def is_far(self, mesh_ns: int, sighting: Sighting) -> bool:
        leap_ns = SECOND if is_plausible(mesh_ns) and _in_leap_season(mesh_ns) else 0
        return abs(sighting.ahead_ns) > FAR_NS + leap_ns

    def should_restart(self, now_ns: int, mesh_ns: int, sighting: Sighting | None) -> bool:
        """Whether to give up this timescale and found one at the reference."""
        if (
            not sighting
            or not self.is_far(mesh_ns, sighting)
            or not is_plausible(sighting.reference.system.ns)
        ):
            self._far_since_ns = None
            return False
        if self._far_since_ns is None:
            self._far_since_ns = now_ns
        return not is_plausible(mesh_ns) or now_ns - self._far_since_ns >= _FAR_FOR_NS

    def pull(self, mesh_ns: int, sighting: Sighting | None) -> float:
        """The change in every host's rate for the coming second."""
        if not sighting or self.is_far(mesh_ns, sighting):
            return 0.0
        ahead_s = abs(sighting.ahead_ns) / SECOND
        # No faster than can be stopped in the distance left, using half of the acceleration.
        closing = min(ahead_s / _PHASE_TIME_S, math.sqrt(self._acceleration * ahead_s), _MOST_PULL)
        wanted = (sighting.gaining + math.copysign(closing, sighting.ahead_ns)) / _RATE_TIME_S
        return min(max(wanted, -self._acceleration), self._acceleration)
