"""The knots that trace a system clock, against the clock that they were read from."""

import numpy as np
import pytest

from huygens._units import MS, SECOND
from huygens.core.clock.system_clock import SystemClock


@pytest.mark.parametrize("seed", range(20))
def test_a_slew_that_begins_between_two_readings_is_traced_closely(seed):
    rng = np.random.default_rng(seed)
    begins_ns = rng.integers(SECOND, 2 * SECOND)

    def ahead_ns(raw_ns):
        return np.rint(-200e-6 * raw_ns + 400e-6 * np.maximum(raw_ns - begins_ns, 0)).astype(np.int64)

    clock, readings_ns = SystemClock(), rng.integers(15 * MS, 25 * MS, 150).cumsum()
    knots = [
        knot
        for raw_ns in np.split(readings_ns, 6)
        for knot in clock.observe(np.column_stack((raw_ns, raw_ns + ahead_ns(raw_ns))).tolist())
    ]
    between_ns = np.arange(knots[0].raw_ns, knots[-1].raw_ns, MS)
    traced_ns = np.interp(
        between_ns, *np.array([(each.raw_ns, each.system_ns - each.raw_ns) for each in knots]).T
    )
    assert np.abs(traced_ns - ahead_ns(between_ns)).max() < 150  # a straight line would miss by up to 2500
    assert clock.steps == 0
