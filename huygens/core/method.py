"""The estimator's stages. A daemon uses the defaults; the simulator swaps one to show what it earns."""

from collections.abc import Callable
from dataclasses import dataclass

from huygens.core.pace import Pace
from huygens.core.purity import PurityFilter
from huygens.core.svm import Corridor, Points, fit_corridor
from huygens.core.wire import Flags, Ints

RINGS = 4

EdgeChoice = Callable[[int, Ints, Ints], Flags]
"""Takes the number of hosts and the two ends of every edge, and says which edges set the clocks."""


@dataclass(frozen=True)
class Method:
    purity: Callable[[], PurityFilter] = PurityFilter
    pace: Callable[[], Pace] = Pace
    fit: Callable[[Points, Points, float, float], Corridor] = fit_corridor
    edges: EdgeChoice | None = None  # None: all of them, so that loops correct each other
    rings: int = RINGS  # each gives a host two neighbours
