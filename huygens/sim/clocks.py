"""One simulated host's oscillator and system clock, as functions of true time."""

from collections.abc import Callable

import numpy as np

from huygens._units import MS, SECOND
from huygens.core.wire import Floats, Ints

_GRID_NS = 50 * MS
_CHUNK = 400  # grid points made at a time

Phase = Callable[[Floats], Floats]
"""Nanoseconds added to a clock, for true times in seconds."""


def step(at_s: float, size_ns: float) -> Phase:
    return lambda seconds: np.where(seconds >= at_s, size_ns, 0.0)


def slew(at_s: float, ppm: float, for_s: float = np.inf) -> Phase:
    return lambda seconds: np.clip(seconds - at_s, 0, for_s) * ppm * 1000


def ramp(at_s: float, ppm_per_s: float, for_s: float) -> Phase:
    """A frequency that climbs for a while and then stays, as when a machine warms up."""

    def phase(seconds: Floats) -> Floats:
        climbing = np.clip(seconds - at_s, 0, for_s)
        result: Floats = ppm_per_s * 1000 * climbing * (seconds - at_s - climbing / 2)
        return result

    return phase


class HostClocks:
    """True time counts nanoseconds from the start of the simulation."""

    def __init__(
        self, rng: np.random.Generator, date_ns: int, offset_ns: int, frequency_ppm: float, wander_ppb: float
    ) -> None:
        self.oscillator_faults: list[Phase] = []  # these move the system clock too
        self.system_faults: list[Phase] = []
        self.system_base_ns = date_ns + offset_ns
        self._uptime_ns = int(rng.uniform(1e13, 1e14))
        self._rng, self._wander_ppb, self._frequency_ppb = rng, wander_ppb, frequency_ppm * 1000
        self._phase_ns = np.zeros(1)

    def _phase(self, true_ns: Ints) -> Floats:
        rows, rest = np.divmod(true_ns, _GRID_NS)
        while rows.size and rows.max() + 2 > len(self._phase_ns):
            grid_s = _GRID_NS / SECOND
            frequency_ppb = (
                self._frequency_ppb + self._rng.normal(0, self._wander_ppb * grid_s**0.5, _CHUNK).cumsum()
            )
            self._frequency_ppb = float(frequency_ppb[-1])
            self._phase_ns = np.append(self._phase_ns, self._phase_ns[-1] + (frequency_ppb * grid_s).cumsum())
        phase: Floats = self._phase_ns[rows] + (self._phase_ns[rows + 1] - self._phase_ns[rows]) * (
            rest / _GRID_NS
        )
        for fault in self.oscillator_faults:
            phase = phase + fault(true_ns / SECOND)
        return phase

    def raw_ns(self, true_ns: Ints) -> Ints:
        return self._uptime_ns + true_ns + np.rint(self._phase(true_ns)).astype(np.int64)

    def system_ns(self, true_ns: Ints) -> Ints:
        system_ns = self.raw_ns(true_ns) - self._uptime_ns + self.system_base_ns
        for fault in self.system_faults:
            system_ns += np.rint(fault(true_ns / SECOND)).astype(np.int64)
        return system_ns

    def raw_at(self, true_ns: int) -> int:
        return int(self.raw_ns(np.array([true_ns]))[0])

    def system_at(self, true_ns: int) -> int:
        return int(self.system_ns(np.array([true_ns]))[0])
