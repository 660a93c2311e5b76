"""The estimator's stages. A daemon uses the defaults; the simulator leaves one out to show its effect."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from huygens.core import _native

if TYPE_CHECKING:
    from huygens.core.arrays import Flags, Ints

RINGS = 4

EdgeChoice = Callable[[int, "Ints", "Ints"], "Flags"]
"""Takes the number of hosts and the two ends of every edge, and says which edges set the clocks."""


@dataclass(frozen=True)
class Method:
    has_purity: bool = True
    has_tx_latency: bool = True
    has_svm: bool = True  # or else a min-filter
    edges: EdgeChoice | None = None  # None: all of them, so that loops correct each other
    rings: int = RINGS  # each gives a host two neighbours

    def estimator(self, max_drift: float) -> _native.EdgeEstimator:
        return _native.EdgeEstimator(max_drift, self.has_purity, self.has_tx_latency, self.has_svm)
