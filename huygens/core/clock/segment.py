"""One segment of the map from a host's oscillator to mesh time. ext/host/page.c reads the same formulas."""

import math
from dataclasses import dataclass

from huygens._types import State
from huygens._units import SECOND
from huygens.core.protocol.messages import Line, SolutionId

HOLDOVER_NS = 60 * SECOND  # the least time from the end of `synced` until a segment is stale
STALE_DRIFT = 2000e-6  # mesh time may move this fast from a host whose segment is stale
MAX_UTC_DRIFT_PPM = 0xFFFF


@dataclass(frozen=True, slots=True)
class Segment:
    """From `start_ns` on, mesh time is a straight line plus a lag that is gone after `slew_ns`."""

    start_ns: int
    mesh_ns: int
    rate: float
    lag_ns: int
    slew_ns: int
    bound_ns: int
    drift: float
    error_ns: float
    error_rate: float
    wander: float  # ns squared per second cubed
    synced_until_ns: int
    max_bound_ns: int
    utc_margin_ns: int  # negative if unknown
    timescale: int
    solved_ns: int
    electorate: int
    void: bool  # probes contradicted it
    utc_drift_ppm: int = 0  # how far this line's rate may be from UTC's, beyond `drift`

    @property
    def line(self) -> Line:
        return Line(self.start_ns, self.mesh_ns, self.rate)

    @property
    def solution_id(self) -> SolutionId:
        return SolutionId(self.timescale, self.solved_ns, self.electorate)

    def _age_ns(self, raw_ns: int) -> int:
        return max(raw_ns - self.start_ns, 0)

    def _lag_at(self, raw_ns: int) -> float:
        age_ns = self._age_ns(raw_ns)
        return self.lag_ns * (1 - age_ns / self.slew_ns) if age_ns < self.slew_ns else 0.0

    def ns_at(self, raw_ns: int) -> int:
        elapsed_ns = raw_ns - self.start_ns
        return self.mesh_ns + elapsed_ns + math.floor(self.rate * elapsed_ns + self._lag_at(raw_ns))

    def _stale_ns(self, raw_ns: int) -> float:
        """For how long the segment has been both past its holdover and past `max_bound_ns`."""
        overdue_ns = raw_ns - self.synced_until_ns - HOLDOVER_NS
        if overdue_ns <= 0 or self.drift <= 0:
            return 0.0
        within_ns = (self.max_bound_ns - self.bound_ns) / self.drift
        return max(min(overdue_ns, self._age_ns(raw_ns) - within_ns), 0.0)

    def _own_bound_ns(self, raw_ns: int) -> float:
        return self.bound_ns + self.drift * self._age_ns(raw_ns) + abs(self._lag_at(raw_ns))

    def own_bound_at(self, raw_ns: int) -> int:
        """The bound if the mesh has had no later solution than this segment's."""
        return math.floor(self._own_bound_ns(raw_ns)) + 1

    def bound_at(self, raw_ns: int) -> int:
        return math.floor(self._own_bound_ns(raw_ns) + STALE_DRIFT * self._stale_ns(raw_ns)) + 1

    def error_at(self, raw_ns: int) -> int:
        age_ns = self._age_ns(raw_ns)
        wandered = math.sqrt(self.wander * (age_ns / SECOND) ** 3 / 3)
        drifted = self.error_ns + self.error_rate * age_ns
        return math.floor(math.hypot(drifted, self._lag_at(raw_ns), wandered)) + 1

    def utc_bound_at(self, raw_ns: int) -> int | None:
        if self.utc_margin_ns < 0:
            return None
        return self.bound_at(raw_ns) + self.utc_margin_at(raw_ns)

    def utc_margin_at(self, raw_ns: int) -> int:
        """The references drift away too."""
        drift = self.drift + self.utc_drift_ppm * 1e-6
        return self.utc_margin_ns + math.floor(drift * self._age_ns(raw_ns))

    def state_at(self, raw_ns: int) -> State:
        if self._own_bound_ns(raw_ns) > self.max_bound_ns:
            return State.UNSYNCED
        return State.SYNCED if raw_ns < self.synced_until_ns else State.HOLDOVER
