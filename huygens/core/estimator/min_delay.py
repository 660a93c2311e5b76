"""Watches an edge's floor delay, to tell a change in the path from a change in the clocks.

Clocks cannot move the floor. So a window whose floor is x too high has an offset that is wrong by up to
x, and a floor that moves and stays is a new path, whose step in offset must not be believed. A floor
that rises and wanders is a standing queue: it never becomes the level, and its windows count for little.
"""

from collections import deque

from huygens.core.estimator.tuning import ESTIMATOR


class MinDelay:
    def __init__(self, first_ns: float) -> None:
        self._recent = deque([first_ns], maxlen=ESTIMATOR.floor_windows)
        self._rejected: list[float] = []
        self._base_ns: float | None = None  # the level before the path got slower
        self._last_ns, self._changes_ns = first_ns, deque([0.0], maxlen=ESTIMATOR.floor_windows)
        self._summarise()

    def _summarise(self) -> None:
        ordered = sorted(self._recent)
        self.level_ns = ordered[len(ordered) // 8]
        self.spread_ns = ordered[len(ordered) // 2] - ordered[0]
        self.gate_ns = max(ESTIMATOR.min_gate_ns, ESTIMATOR.gate_per_spread * self.spread_ns)
        self._middle_ns = ordered[(len(ordered) - 1) // 2]

    def variance_ns2(self, floor_ns: float) -> float:
        """What a window's floor adds to the variance of its offset.

        Hosts' changing speeds move both directions alike, so the usual spread is ignored. A queue biases the
        offset the same way in every window, which averaging does not fix.
        """
        residual_ns = max(abs(floor_ns - self._middle_ns) - ESTIMATOR.usual_spreads * self.spread_ns, 0.0)
        weight = ESTIMATOR.floor_windows if floor_ns - self.level_ns > self.gate_ns else 0.5
        return weight * residual_ns**2 + self._noise_ns() ** 2

    def _noise_ns(self) -> float:
        """How much the floor changes from one window to the next, beyond what hosts' speeds explain.

        The two directions then change apart, and so the offset changes as much.
        """
        changes_ns = list(self._changes_ns)
        usual_ns = sorted(changes_ns)[len(changes_ns) * 3 // 4]
        return max(min(usual_ns, max(changes_ns[-ESTIMATOR.quiet_windows :])) - ESTIMATOR.min_gate_ns, 0.0)

    def queued_ns2(self, floor_ns: float, guess_ns2: float) -> float:
        """Improves a guess at the queueing in a thin window. A floor seen several times had none."""
        lowest = sorted([*self._recent, floor_ns])[: ESTIMATOR.confirming_windows]
        if len(lowest) == ESTIMATOR.confirming_windows:
            guess_ns2 = min(guess_ns2, (lowest[-1] - lowest[0]) ** 2 / 4)
        return guess_ns2 + (floor_ns - lowest[0]) ** 2 / 2

    @property
    def detour_ns(self) -> float:
        """How much slower than at its best the path now is; it may be asymmetric by as much."""
        return 0.0 if self._base_ns is None else self.level_ns - self._base_ns

    def accept(self, floor_ns: float) -> bool:
        """Whether a window belongs to the present level."""
        self._changes_ns.append(abs(floor_ns - self._last_ns))
        self._last_ns = floor_ns
        is_back_at_base = self._base_ns is not None and floor_ns - self._base_ns < self.detour_ns / 2
        if abs(floor_ns - self.level_ns) > self.gate_ns or is_back_at_base:
            self._rejected = [*self._rejected[1 - ESTIMATOR.floor_windows :], floor_ns]
            return False
        self._rejected.clear()
        self._recent.append(floor_ns)
        self._summarise()
        return True

    def move(self) -> bool:
        """Takes the level of the windows that were not accepted, if they show one."""
        if not (floors := self._new_floors()):
            return False
        base_ns = self.level_ns if self._base_ns is None else self._base_ns
        self._recent = deque(floors, maxlen=ESTIMATOR.floor_windows)
        self._rejected = []
        self._summarise()
        self._base_ns = base_ns if self.level_ns > base_ns + ESTIMATOR.min_gate_ns else None
        return True

    def _new_floors(self) -> list[float]:
        rise, ordered = self._rejected[-ESTIMATOR.rise_windows :], sorted(self._rejected)
        if len(fall := [each for each in self._rejected if each < self.level_ns]) >= ESTIMATOR.fall_windows:
            # A detour that has ended, or changed, is measured anew from the level before it.
            return fall if self._base_ns is None else [min(self._base_ns, *fall)]
        if len(rise) == ESTIMATOR.rise_windows and max(rise) - min(rise) <= self.gate_ns:
            return rise
        if len(ordered) == ESTIMATOR.floor_windows and ordered[ESTIMATOR.floor_windows // 2] - ordered[
            0
        ] <= ESTIMATOR.steady_share * (ordered[0] - self.level_ns):
            return self._rejected
        return []
