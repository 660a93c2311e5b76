"""The fast solver, against the same problem posed in cvxpy."""

import numpy as np
import pytest

from huygens.analysis.captures.svm import Points, fit_margin, support_size

cp = pytest.importorskip("cvxpy")


def window(rng, counts, slope_ppb, floor_ns=2000, offset_ns=0):
    """Forward and reverse probes, a third of them queued."""

    def side(count, sign):
        time_s = np.sort(rng.uniform(0, 1, count))
        delay_ns = (
            floor_ns + rng.exponential(200, count) + (rng.random(count) < 0.3) * rng.exponential(1e4, count)
        )
        return Points(time_s, offset_ns + slope_ppb * time_s + sign * delay_ns)

    return side(counts[0], 1), side(counts[1], -1)


def reference(above, below, stiffness, share, slope_ppb=None):
    """The best objective and its slope; with a slope given, the best boundaries for that one."""
    f, a, b = cp.Variable(), cp.Variable(), cp.Variable()
    over, under = (cp.Variable(len(side.time_s), nonneg=True) for side in (above, below))
    slack = cp.sum(over) / support_size(over.size, share) + cp.sum(under) / support_size(under.size, share)
    limits = [above.offset_ns - f * above.time_s >= a - over, below.offset_ns - f * below.time_s <= b + under]
    limits += [] if slope_ppb is None else [f == slope_ppb]
    problem = cp.Problem(cp.Maximize(a - b - slack - stiffness * cp.square(f) / 2), limits)
    return problem.solve(solver=cp.CLARABEL), float(f.value)


@pytest.mark.parametrize("stiffness", [1e-7, 1e-3, 1.0])
@pytest.mark.parametrize("seed", range(12))
def test_it_finds_the_optimum(seed, stiffness):
    rng = np.random.default_rng(seed)
    above, below = window(rng, rng.integers(5, 400, 2), rng.normal(0, 3000))
    problem = above, below, stiffness, (0.08, 0.6)[seed % 2]
    fit, (best, slope_ppb) = fit_margin(*problem), reference(*problem)
    assert 2 * fit.floor_ns - stiffness * fit.slope_ppb**2 / 2 == pytest.approx(best, abs=0.05)
    assert reference(*problem, fit.slope_ppb)[0] == pytest.approx(best, abs=0.05)
    assert fit.slope_ppb == pytest.approx(slope_ppb, abs=(0.1 / stiffness) ** 0.5)


def test_it_recovers_the_truth_within_the_error_that_it_states():
    rng, misses = np.random.default_rng(1), []
    for _ in range(200):
        fit = fit_margin(*window(rng, (50, 50), 30_000, offset_ns=12_345), 1e-9, 0.08)
        misses.append((fit.offset_ns - 12_345 - 30_000 * fit.time_s) / fit.variance_ns2**0.5)
        assert 1950 < fit.floor_ns < 2150
        assert fit.slope_ppb == pytest.approx(30_000, abs=400)
    assert 0.5 < np.std(misses) < 2.5


def test_a_probe_inside_the_corridor_moves_it_by_a_fraction():
    above, below = window(np.random.default_rng(2), (400, 400), 0)
    before = fit_margin(above, below, 1.0, 0.08)
    above.offset_ns[200] = 1000
    assert fit_margin(above, below, 1.0, 0.08).offset_ns == pytest.approx(before.offset_ns, abs=25)
