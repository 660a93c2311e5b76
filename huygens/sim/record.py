"""What every host's clock showed at shared true instants, and the scores computed from that."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from huygens._types import State
from huygens.core.arrays import Floats


class Reading(NamedTuple):
    ns: int
    error_ns: int
    bound_ns: int
    state: State
    timescale: int
    utc_bound_ns: int | None


def rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))


class Record:
    def __init__(self, rows: list[tuple[float, dict[str, Reading | None]]] | None = None) -> None:
        self.rows = rows or []

    def during(self, start_s: float, end_s: float = np.inf) -> "Record":
        return Record([row for row in self.rows if start_s <= row[0] <= end_s])

    def only(self, *names: str) -> "Record":
        return Record([(time_s, {name: readings[name] for name in names}) for time_s, readings in self.rows])

    def pairs(self) -> Floats:
        """A row for two hosts on one timescale at one instant: seconds, difference, claimed error, bound."""
        rows = [
            (time_s, a.ns - b.ns, math.hypot(a.error_ns, b.error_ns), a.bound_ns + b.bound_ns)
            for time_s, readings in self.rows
            for a, b in itertools.combinations(filter(None, readings.values()), 2)
            if a.timescale == b.timescale
        ]
        return np.array(rows, np.float64).reshape(-1, 4)

    def _column(self, index: int) -> Floats:
        pairs = self.pairs()
        assert len(pairs), "no two hosts shared a timescale"
        return pairs[:, index]

    @property
    def rms_ns(self) -> float:
        return rms(self._column(1))

    @property
    def worst_ns(self) -> float:
        return float(np.abs(self._column(1)).max())

    @property
    def claimed_rms_ns(self) -> float:
        return rms(self._column(2))

    @property
    def bound_violations(self) -> int:
        pairs = self.pairs()
        return int(np.count_nonzero(np.abs(pairs[:, 1]) > pairs[:, 3]))

    @property
    def _readings(self) -> list[Reading | None]:
        return [each for _, readings in self.rows for each in readings.values()]

    @property
    def states(self) -> set[State]:
        return {each.state if each else State.STARTING for each in self._readings}

    @property
    def timescales(self) -> set[int]:
        return {each.timescale for each in self._readings if each}

    @property
    def synced_share(self) -> float:
        synced = [bool(each and each.state == State.SYNCED) for each in self._readings]
        return sum(synced) / max(len(synced), 1)

    @property
    def steps_back(self) -> int:
        """How often a host's time failed to increase within one timescale."""
        return sum(
            later.timescale == earlier.timescale and later.ns <= earlier.ns
            for (_, before), (_, after) in itertools.pairwise(self.rows)
            for name in before
            if (earlier := before[name]) and (later := after[name])
        )
