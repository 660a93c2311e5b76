"""One simulated host's oscillator and system clock, as functions of true time."""

from collections.abc import Callable

import numpy as np

from huygens._units import SECOND
from huygens.core.arrays import Floats, Ints
from huygens.sim.oscillator import GRID_NS, Oscillator, Oscillators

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


def random_slews(rng: np.random.Generator, at_s: float, ppm: float, for_s: float, every_s: float) -> Phase:
    """Another daemon's steering: the rate flips between +ppm and -ppm at random moments."""
    spans_s = rng.exponential(every_s, int(2 * for_s / every_s) + 20)
    moments_s = at_s + np.minimum(np.concatenate(([0], spans_s.cumsum())), for_s)
    gains_ns = np.diff(moments_s) * ppm * 1000 * (-1.0) ** np.arange(len(spans_s))
    phases_ns = np.concatenate(([0], gains_ns.cumsum()))
    return lambda seconds: np.interp(seconds, moments_s, phases_ns)


def swing(ppm: float, period_s: float, angle: float) -> Phase:
    """A frequency that follows a temperature up and down."""
    turn = 2 * np.pi / period_s
    return lambda seconds: ppm * 1000 / turn * np.sin(turn * seconds + angle)


class HostClocks:
    """True time counts nanoseconds from the start of the simulation."""

    def __init__(self, rng: np.random.Generator, system_base_ns: int, kind: Oscillators) -> None:
        self.oscillator_faults: list[Phase] = []  # these move the system clock too
        self.system_faults: list[Phase] = []
        self.system_base_ns = system_base_ns
        self.is_disciplined = False  # the system clock keeps true time's rate, as under NTP
        self._oscillator = Oscillator(rng, kind)
        self._uptime_ns = int(rng.uniform(1e13, 1e14))
        if kind.thermal_ppm:
            angle = rng.uniform(0, 2 * np.pi)
            self.oscillator_faults.append(swing(kind.thermal_ppm, kind.thermal_period_s, angle))

    def _phase(self, true_ns: Ints) -> Floats:
        rows, rest = np.divmod(true_ns, GRID_NS)
        phase_ns = self._oscillator.phase_ns(rows.max(initial=0) + 2)
        before, after = phase_ns[rows], phase_ns[rows + 1]
        phase: Floats = before + (after - before) * (rest / GRID_NS)
        for fault in self.oscillator_faults:
            phase = phase + fault(true_ns / SECOND)
        return phase

    def read(self, true_ns: Ints) -> tuple[Ints, Ints]:
        """The oscillator and the system clock."""
        elapsed_ns = true_ns + np.rint(self._phase(true_ns)).astype(np.int64)
        system_ns = (true_ns if self.is_disciplined else elapsed_ns) + self.system_base_ns
        for fault in self.system_faults:
            system_ns += np.rint(fault(true_ns / SECOND)).astype(np.int64)
        return elapsed_ns + self._uptime_ns, system_ns

    def set_raw(self, true_ns: int, raw_ns: int) -> None:
        """Only while no daemon runs: at a boot, or on a clone."""
        self._uptime_ns += raw_ns - self.raw_at(true_ns)

    def raw_at(self, true_ns: int) -> int:
        row, rest = divmod(true_ns, GRID_NS)
        if self.oscillator_faults:
            return int(self.read(np.array([true_ns]))[0][0])
        before, after = self._oscillator.phase_ns(row + 2)[row : row + 2].tolist()
        return self._uptime_ns + true_ns + round(float(before + (after - before) * (rest / GRID_NS)))

    def system_at(self, true_ns: int) -> int:
        return int(self.read(np.array([true_ns]))[1][0])
