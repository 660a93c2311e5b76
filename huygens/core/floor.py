"""Watches an edge's floor delay, to tell a change in the path from a change in the clocks.

Clocks cannot move the floor. So a window whose floor is x too high has an offset that is wrong by up to
x, and a floor that moves and stays is a new path, whose step in offset must not be believed.
"""

from collections import deque

_MEMORY = 16  # windows
_LEAST_GATE_NS = 1000.0
_GATE_PER_SPREAD = 6.0
_USUAL_SPREADS = 3.0
_WITNESSES = 3
_STEADY_SHARE = 0.1  # of a rise: windows this close to each other agree on a new level
_RISE_WINDOWS = 3
_FALL_WINDOWS = 2  # a window in which a clock jumped shows a low floor too, but only one does


class Floor:
    def __init__(self, first_ns: float) -> None:
        self._recent = deque([first_ns], maxlen=_MEMORY)
        self._odd: list[float] = []
        self._even_ns: float | None = None  # the level before the path got slower
        self._summarise()

    def _summarise(self) -> None:
        ordered = sorted(self._recent)
        self.level_ns = ordered[len(ordered) // 8]
        self.spread_ns = ordered[len(ordered) // 2] - ordered[0]
        self.gate_ns = max(_LEAST_GATE_NS, _GATE_PER_SPREAD * self.spread_ns)
        self._middle_ns = ordered[(len(ordered) - 1) // 2]

    def surprise_ns(self, floor_ns: float) -> float:
        """How far a window's floor lies outside what hosts' changing speeds do to both directions alike."""
        return max(abs(floor_ns - self._middle_ns) - _USUAL_SPREADS * self.spread_ns, 0.0)

    def queued_ns2(self, floor_ns: float, guess_ns2: float) -> float:
        """Improves a guess at the queueing in a thin window. A floor seen several times had none."""
        lowest = sorted([*self._recent, floor_ns])[:_WITNESSES]
        if len(lowest) == _WITNESSES:
            guess_ns2 = min(guess_ns2, (lowest[-1] - lowest[0]) ** 2 / 4)
        return guess_ns2 + (floor_ns - lowest[0]) ** 2 / 2

    @property
    def detour_ns(self) -> float:
        """How much slower than at its best the path now is; it may be lopsided by as much."""
        return 0.0 if self._even_ns is None else self.level_ns - self._even_ns

    def accept(self, floor_ns: float) -> bool:
        """Whether a window belongs to the present level."""
        if abs(floor_ns - self.level_ns) > self.gate_ns:
            self._odd.append(floor_ns)
            return False
        self._odd.clear()
        self._recent.append(floor_ns)
        self._summarise()
        return True

    def move(self) -> bool:
        """Takes the level of the windows that were not accepted, if they show one."""
        fall, rise = self._odd[-_FALL_WINDOWS:], self._odd[-_RISE_WINDOWS:]
        steady_ns = max(self.gate_ns, _STEADY_SHARE * (min(rise) - self.level_ns))
        if len(fall) == _FALL_WINDOWS and max(fall) < self.level_ns:
            floors = fall
        elif len(rise) == _RISE_WINDOWS and max(rise) - min(rise) <= steady_ns:
            floors = rise
        elif len(self._odd) >= _MEMORY:
            floors = self._odd
        else:
            return False
        even_ns = self.level_ns if self._even_ns is None else self._even_ns
        self._recent = deque(floors, maxlen=_MEMORY)
        self._odd = []
        self._summarise()
        self._even_ns = even_ns if self.level_ns > even_ns + _LEAST_GATE_NS else None
        return True
