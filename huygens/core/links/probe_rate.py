"""Decides whether a link can do with half of its probes. Both ends must find that it can.

Silence is still noticed as soon, since it is counted in rounds. Loss and queues are measured by counting, and
queues and a restless oscillator leave little to average, so each of those brings back the full rate.
"""

from huygens.core import _native
from huygens.core.clock.tuning import CLOCK
from huygens.core.estimator.edge import Edge
from huygens.core.links.tuning import LINKS


class ProbeRate:
    def __init__(self, now_ns: int) -> None:
        self.restart(now_ns)

    def restart(self, now_ns: int) -> None:
        self._full_until_ns = now_ns + LINKS.settling_ns

    def is_content(self, now_ns: int) -> bool:
        return not 0 < self._full_until_ns - now_ns <= LINKS.settling_ns

    def note_trouble(self, now_ns: int) -> None:
        if not LINKS.troubled_ns < self._full_until_ns - now_ns <= LINKS.settling_ns:
            self._full_until_ns = now_ns + LINKS.troubled_ns

    def note_fit(self, now_ns: int, estimator: _native.EdgeEstimator, edge: Edge | None) -> None:
        """A long path's asymmetry is unknown, so an error that is small beside its delay is of no account."""
        is_hard = estimator.is_queued or estimator.wander_ppb2_per_s > 2 * CLOCK.restless_ppb2_per_s
        if not edge or (is_hard and edge.sigma_ns > LINKS.needless_error_share * (estimator.floor_ns or 0)):
            self.note_trouble(now_ns)
