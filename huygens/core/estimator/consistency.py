"""Decides whether a link's measurements have disagreed with the mesh for long enough to say so."""

from typing import Literal

from huygens.core.estimator.tuning import ESTIMATOR

Fault = Literal["lopsided", "impossible"]


def is_asymmetric(asymmetry_ns: float, error_ns: float, floor_ns: float) -> bool:
    usual_ns = max(ESTIMATOR.min_asymmetry_ns, ESTIMATOR.usual_asymmetry_share * floor_ns)
    return abs(asymmetry_ns) > max(ESTIMATOR.asymmetry_sigmas * error_ns, usual_ns)


class ConsistencyCheck:
    def __init__(self) -> None:
        self.fault: Fault | None = None
        self._score = 0

    def note(self, fault: Fault | None) -> None:
        """Takes one window's finding."""
        self._score = min(max(self._score + (1 if fault else -1), 0), ESTIMATOR.max_inconsistent_windows)
        if fault and self._score >= ESTIMATOR.inconsistent_windows:
            self.fault = fault
        elif self._score <= ESTIMATOR.max_inconsistent_windows - ESTIMATOR.inconsistent_windows:
            self.fault = None
