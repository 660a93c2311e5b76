"""Decides whether a link's measurements have been at odds with the mesh for long enough to say so."""

from typing import Literal

Fault = Literal["lopsided", "impossible"]

_SIGMAS = 16.0  # an asymmetry is twice the offset that it causes, so this is eight of the offset's
_MIN_ASYMMETRY_NS = 2000
_USUAL_SHARE = 0.2  # of the delay: routes between sites differ by direction, and that is no fault
_NAMED_AT = 4  # windows: a clock that jumps or changes its rate upsets fewer
_MAX_SCORE = 6


def is_asymmetric(asymmetry_ns: float, error_ns: float, floor_ns: float) -> bool:
    return abs(asymmetry_ns) > max(_SIGMAS * error_ns, _MIN_ASYMMETRY_NS, _USUAL_SHARE * floor_ns)


class ConsistencyCheck:
    def __init__(self) -> None:
        self.fault: Fault | None = None
        self._score = 0

    def note(self, fault: Fault | None) -> None:
        """Takes one window's finding."""
        self._score = min(max(self._score + (1 if fault else -1), 0), _MAX_SCORE)
        if fault and self._score >= _NAMED_AT:
            self.fault = fault
        elif self._score <= _MAX_SCORE - _NAMED_AT:
            self.fault = None
