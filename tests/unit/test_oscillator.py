"""The simulator's oscillators have the Allan deviations that their settings name."""

import numpy as np
import pytest

from huygens._units import SECOND
from huygens.sim.oscillator import GRID_NS, Oscillator, Oscillators

QUIET = {"white_ppb": 0, "flicker_ppb": 0, "wander_ppb": 0, "step_ppb": 0, "spread": 1}


def phase_ns(seconds, **levels):
    oscillator = Oscillator(np.random.default_rng(1), Oscillators(**QUIET | levels))
    return oscillator.phase_ns(seconds * SECOND // GRID_NS)[:: SECOND // GRID_NS]


@pytest.mark.parametrize(
    ("level", "at_1_s", "at_30_s"),
    [("white_ppb", 1, 30**-0.5), ("flicker_ppb", 1, 1), ("wander_ppb", 3**-0.5, 10**0.5)],
)
def test_each_noise_has_its_slope(level, at_1_s, at_30_s):
    phases_ns = phase_ns(10_000, **{level: 1})
    deviations = [np.sqrt(np.mean(np.diff(phases_ns[::each], 2) ** 2) / 2) / each for each in (1, 30)]
    assert deviations == pytest.approx([at_1_s, at_30_s], rel=0.15)


def test_a_thermal_step_comes_on_gradually_and_stays():
    rates_ppb = np.diff(phase_ns(5000, step_ppb=100, step_every_s=500))
    assert np.ptp(rates_ppb) > 100 > 4 * np.abs(np.diff(rates_ppb)).max()
