"""The estimator's stages. A daemon uses the defaults; the simulator swaps one to show its effect."""

from collections.abc import Callable
from dataclasses import dataclass

from huygens.core.arrays import Flags, Ints
from huygens.core.estimator.purity import PurityFilter
from huygens.core.estimator.svm import MarginFit, Points, fit_margin
from huygens.core.estimator.tx_latency import TxLatency

RINGS = 4

EdgeChoice = Callable[[int, Ints, Ints], Flags]
"""Takes the number of hosts and the two ends of every edge, and says which edges set the clocks."""


@dataclass(frozen=True)
class Method:
    purity: Callable[[], PurityFilter] = PurityFilter
    tx_latency: Callable[[], TxLatency] = TxLatency
    fit: Callable[[Points, Points, float, float], MarginFit] = fit_margin
    edges: EdgeChoice | None = None  # None: all of them, so that loops correct each other
    rings: int = RINGS  # each gives a host two neighbours
