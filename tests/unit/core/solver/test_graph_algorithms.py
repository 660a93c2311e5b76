"""Neighbours, loop correction and the bound, on graphs whose truth is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from huygens.core.cluster.neighbours import ring_neighbours
from huygens.core.protocol.messages import host_id
from huygens.core.solver.bounds import anchor_bound_ns
from huygens.core.solver.least_squares import Loops

seeds = st.integers(0, 2**32)


def edges_of(size):
    rows = ring_neighbours([host_id(f"gpu-{number}") for number in range(size)])
    return {(host, other) for host, row in enumerate(rows) for other in row}


def graph(size):
    return np.array(sorted(edges_of(size))).T


@pytest.mark.parametrize("size", [2, 9, 10, 500])
def test_neighbours_are_mutual_and_few(size):
    edges = edges_of(size)
    assert edges == {(b, a) for a, b in edges}
    degrees = np.bincount([a for a, _ in edges])
    assert min(size - 1, 3) <= degrees.min() <= degrees.max() <= 8
    assert size > 9 or len(edges) == size * (size - 1)


def test_a_join_moves_few_edges():
    assert len(edges_of(500) ^ edges_of(501)) <= 2 * 3 * 4


@given(seeds, st.integers(2, 60))
def test_exact_gaps_give_exact_corrections(seed, size):
    rng, (a, b) = np.random.default_rng(seed), graph(size)
    truth = rng.normal(0, 1e6, size)
    fit = Loops(size, a, b).correct(truth[b] - truth[a], rng.uniform(5, 500, len(a)))
    assert np.ptp(fit.corrections + truth) < 0.1


def test_loops_halve_the_noise_of_an_edge():
    rng, (a, b) = np.random.default_rng(1), graph(300)
    noise = rng.normal(0, 100, (300, 300))
    fit = Loops(300, a, b).correct(np.where(a < b, noise[a, b], -noise[b, a]), np.full(len(a), 100.0))
    assert np.std(fit.corrections[a] - fit.corrections[b]) < 55


@given(seeds, st.floats(1e3, 1e10))
def test_a_bad_edge_is_discounted_even_if_it_is_sure_of_itself(seed, wrong_ns):
    rng, (a, b) = np.random.default_rng(seed), graph(20)
    gaps, sigmas, bad = rng.normal(0, 10, len(a)), np.full(len(a), 10.0), rng.integers(len(a))
    gaps[bad], sigmas[bad] = wrong_ns, 0
    assert np.ptp(Loops(20, a, b).correct(gaps, sigmas).corrections) < 40


@given(seeds, st.integers(2, 40))
def test_the_anchor_bound_holds_whatever_the_asymmetry(seed, size):
    rng, (a, b) = np.random.default_rng(seed), graph(size)
    errors_ns, anchor = rng.normal(0, 3e4, size), int(rng.integers(size))
    shown_ns = 10 ** rng.uniform(0, 6, len(a)) + errors_ns[b] - errors_ns[a]
    assert (
        np.abs(errors_ns - errors_ns[anchor])
        <= anchor_bound_ns(size, anchor, a, b, shown_ns, np.zeros(len(a)))
    ).all()


def test_the_anchor_bound_takes_the_tightest_of_parallel_edges():
    a, b = np.array([0, 0, 1, 1]), np.array([1, 1, 0, 0])
    assert anchor_bound_ns(2, 0, a, b, np.array([9e5, 2e3, 3e3, 9e5]), np.zeros(4))[1] == pytest.approx(
        3e3, rel=0.1
    )


@pytest.mark.parametrize("wrong", [2, 3])
@pytest.mark.parametrize("wrong_sigma", [6.0, 9.0, 10.5, 12.0, 15.0])
def test_precise_edges_that_are_wrong_alike_do_not_outvote_a_hosts_others(wrong, wrong_sigma):
    """Host 0 has six edges. With three wrong it is a tie, and it stays where it is."""
    pairs = [(one, other) for one in range(10) for other in range(one + 1, 10) if one or other <= 6]
    (a, b), rng = np.array(pairs).T, np.random.default_rng(1)
    sigmas = np.full(len(pairs), 15.0)
    gaps = rng.normal(0, 10, len(pairs))
    gaps[:wrong], sigmas[:wrong] = gaps[:wrong] + 5000, wrong_sigma
    assert np.abs(Loops(10, a, b).correct(gaps, sigmas).corrections).max() < 40


@pytest.mark.parametrize("networks", [1, 2])
def test_of_two_hosts_the_one_that_knows_is_not_discredited_by_the_one_that_guesses(networks):
    a, b = np.tile([0, 1], networks), np.tile([1, 0], networks)
    fit = Loops(2, a, b).correct(np.tile([0.0, 1e6], networks), np.tile([100.0, 1e6], networks))
    assert np.ptp(fit.corrections) < 1
