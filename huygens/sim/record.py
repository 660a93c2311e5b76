"""What every host's clock showed at shared true instants, and the scores drawn from that."""

import itertools
from typing import NamedTuple

import numpy as np

from huygens._types import State


class Reading(NamedTuple):
    ns: int
    error_ns: int
    bound_ns: int
    state: State
    timescale: int


class Record:
    def __init__(self, rows: list[tuple[float, dict[str, Reading | None]]] | None = None) -> None:
        self.rows = rows or []

    def during(self, start_s: float, end_s: float = np.inf) -> "Record":
        return Record([row for row in self.rows if start_s <= row[0] <= end_s])

    def only(self, *names: str) -> "Record":
        return Record([(time_s, {name: readings[name] for name in names}) for time_s, readings in self.rows])

    def _pairs(self) -> list[tuple[Reading, Reading]]:
        return [
            (one, other)
            for _, readings in self.rows
            for one, other in itertools.combinations(filter(None, readings.values()), 2)
            if one.timescale == other.timescale
        ]

    def _differences_ns(self) -> list[int]:
        differences = [one.ns - other.ns for one, other in self._pairs()]
        assert differences, "no two hosts shared a timescale"
        return differences

    @property
    def rms_ns(self) -> float:
        """Disagreement between two hosts at one true instant, over all pairs."""
        return float(np.sqrt(np.mean(np.array(self._differences_ns(), np.float64) ** 2)))

    @property
    def worst_ns(self) -> int:
        return max(map(abs, self._differences_ns()))

    @property
    def claimed_rms_ns(self) -> float:
        return float(np.sqrt(np.mean([one.error_ns**2 + other.error_ns**2 for one, other in self._pairs()])))

    @property
    def bound_violations(self) -> int:
        return sum(abs(one.ns - other.ns) > one.bound_ns + other.bound_ns for one, other in self._pairs())

    @property
    def states(self) -> set[State]:
        return {
            each.state if each else State.STARTING for _, readings in self.rows for each in readings.values()
        }

    @property
    def timescales(self) -> set[int]:
        return {each.timescale for _, readings in self.rows for each in readings.values() if each}

    @property
    def steps_back(self) -> int:
        """How often a host's time failed to increase within one timescale."""
        return sum(
            later.timescale == earlier.timescale and later.ns <= earlier.ns
            for (_, before), (_, after) in itertools.pairwise(self.rows)
            for name in before
            if (earlier := before[name]) and (later := after[name])
        )
