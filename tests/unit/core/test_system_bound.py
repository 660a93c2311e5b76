"""The bound that ClockBound's clients get, where real daemons cannot be taken in a test."""

import dataclasses

import pytest

from huygens._units import MINUTE, MS, SECOND
from huygens.core.clock.segment import Segment
from huygens.core.clock.system_bound import SystemBounds
from huygens.core.protocol.messages import Leap, Line, SolutionId, Target

MIDNIGHT, RAW = 1_814_400_000 * SECOND, 1000 * SECOND


def solved_at(mesh_ns, margin_ns=5000):
    return Segment(
        RAW,
        mesh_ns,
        0,
        0,
        0,
        10_000,
        16e-6,
        50,
        0,
        0,
        RAW + 5 * SECOND,
        100 * MS,
        margin_ns,
        1,
        mesh_ns,
        1,
        False,
    )


def samples(segment, target, seconds):
    """Each with the time since the solution. The system clock is steered, and there is no later solution."""
    bounds = SystemBounds(500e-6)
    for age_ns in range(0, seconds * SECOND, SECOND):
        yield age_ns, bounds.sample(RAW + age_ns, segment.mesh_ns + age_ns, segment, target)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_bound_that_may_be_read_after_a_leap_second_includes_it(sign):
    solved_ns = MIDNIGHT - 5 * MINUTE
    segment = solved_at(solved_ns, SECOND + 5000)
    target = Target(
        SolutionId(1, solved_ns, 1),
        segment.line,
        10_000,
        RAW,
        16e-6,
        50,
        0.0,
        SECOND + 5000,
        leap=Leap(sign, Line(solved_ns, solved_ns, 0.0), 5000),
    )
    for age_ns, found in samples(segment, target, 6 * 60):
        if solved_ns + age_ns + found.lasts_ns >= MIDNIGHT:
            assert found.bound_ns > SECOND
        elif age_ns < 2 * MINUTE:
            assert found.bound_ns < SECOND // 10


@pytest.mark.parametrize(("max_bound_ns", "holdover_s"), [(1_050_000, 65), (3_210_000, 200)])
def test_it_is_known_through_holdover_and_covers_the_page_until_it_is_void(max_bound_ns, holdover_s):
    segment = dataclasses.replace(solved_at(MIDNIGHT), max_bound_ns=max_bound_ns)
    for age_ns, found in samples(segment, None, 250):
        if abs(age_ns - holdover_s * SECOND) > SECOND:
            assert bool(found) == (age_ns < holdover_s * SECOND)
        if found:
            widest_ns = found.bound_ns + found.drift * found.lasts_ns
            assert widest_ns >= segment.utc_bound_at(RAW + age_ns + found.lasts_ns)
