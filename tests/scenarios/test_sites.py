"""Hosts that are far apart."""

import itertools

import numpy as np
import pytest

from huygens import State
from huygens._units import MS, US
from huygens.core.cluster.neighbours import site_neighbours
from huygens.sim.network import Fabric
from huygens.sim.world import Setup, World
from support.incidents import history
from support.worlds import CALM_NS, SYNCED, assert_sound, delay, from_system_clock_ns, problems, status

NEAR, FAR = ("h1", "h3", "h5"), ("h2", "h4", "h6")


def two_sites(site_ns, **setup):
    fabric = Fabric(sites=2, site_ns=site_ns, site_spread_ns=site_ns // 20, site_jitter_ns=50 * US)
    world = World(Setup(**{"hosts": 6, "references": None, "offset_ns": 10 * US, "fabric": fabric} | setup))
    for name in ("h1", "h2"):
        world.hosts[name].clocks.is_disciplined, world.hosts[name].reference_error_ns = True, 20 * US
    return world


@pytest.mark.parametrize(("site_ns", "seed"), [(2 * MS, 1), (2 * MS, 2), (40 * MS, 3), (100 * MS, 4)])
def test_distance_is_no_fault_and_spoils_nothing_that_is_near(site_ns, seed):
    world = two_sites(site_ns, seed=seed)
    record = world.run(25)
    assert record.during(10).states == SYNCED
    assert max(record.during(8).only(*site).worst_ns for site in (NEAR, FAR)) < US
    assert max(record.during(15).only(*site).rms_ns for site in (NEAR, FAR)) < CALM_NS
    assert abs(from_system_clock_ns(world, "h1")) < 10 * US
    assert status(world, "h3").bound_ns < 50 * US < site_ns < status(world, "h4").bound_ns < 1.2 * site_ns
    local = delay(world, "h1", "h4", "h6")
    assert 0 < local.min_ns < local.bound_ns < 50 * US
    assert local.error_ns < US
    assert [problems(world, name) for name in world.hosts] == [""] * 6
    assert history(world) == []
    assert_sound(record)


def test_a_max_bound_that_is_set_still_makes_a_far_site_unsynced():
    world = two_sites(2 * MS, max_bound_ns=MS)
    record = world.run(15).during(10)
    assert (record.only(*NEAR).states, record.only(*FAR).states) == (SYNCED, {State.UNSYNCED})
    assert "wider than `max_bound`" in problems(world, "h4")


def test_a_far_host_is_stale_as_soon_as_a_near_one():
    world = two_sites(40 * MS, hosts=4)
    world.run(12)
    world.kill("h3")
    world.kill("h4")
    record = world.run(70).only("h3", "h4")
    assert record.during(18, 74).states == {State.HOLDOVER}
    assert record.during(79).states == {State.UNSYNCED}


def test_tight_bounds_return_to_the_site_of_the_reference():
    world = two_sites(2 * MS, hosts=4)
    world.run(10)
    for name in ("h1", "h3"):
        world.stop(name)
    world.run(8)
    for name in ("h1", "h3"):
        world.start(name)
    world.run(45)
    assert status(world, "h3").utc_bound_ns < 300 * US
    assert_sound(world.record)


def test_a_new_anchor_across_an_asymmetric_route_keeps_the_bounds_of_the_hosts_that_were_lost():
    """Mesh time in the far site is wrong by 1 ms, which only its wide bounds covered."""
    world = World(Setup())
    for near, far in itertools.product(("h1", "h3"), ("h2", "h4", "h5")):
        world.path(near, far).extra_ns, world.path(far, near).extra_ns = 3 * MS, MS
    world.run(10)
    for name in ("h1", "h3"):
        world.kill(name)
    record = world.run(80)
    assert record.during(16).only("h2", "h4", "h5").states == SYNCED
    assert record.only("h1", "h2").worst_ns > 900 * US
    assert status(world, "h2").bound_ns < 50 * US
    assert_sound(world.record)


def test_most_neighbours_are_near_and_every_site_is_one_long_hop_away():
    world = World(Setup(hosts=24, fabric=Fabric(sites=3)))
    record = world.run(14).during(13)
    assert record.states == SYNCED
    for first in range(3):
        site = list(world.hosts)[first::3]
        assert record.only(*site).worst_ns < 4 * CALM_NS
        for name in site:
            assigned = [each.name for each in world.hosts[name].agent.links.plan.neighbours]
            assert len(set(assigned) & set(site)) >= max(len(assigned) / 2, 3)
            assert status(world, name).bound_ns < 2.2 * MS


@pytest.mark.parametrize("sizes", [(5000, 3000, 2000), (9000, 40, 3, 1), (1,) * 500, (30,) * 20])
def test_no_layout_of_sites_overloads_a_host_or_leaves_one_out(sizes):
    sites = np.repeat(np.arange(len(sizes)), sizes)
    ids = np.random.default_rng(1).integers(1 << 62, size=len(sites))
    rows = site_neighbours(ids, sites, np.arange(len(sites)))
    pairs = {frozenset((host, each)) for host, row in enumerate(rows.tolist()) for each in row if each >= 0}
    degrees = np.bincount(list(itertools.chain.from_iterable(pairs)))
    assert {len(each) for each in pairs} == {2}
    assert 3 <= degrees.min() <= degrees.max() <= 24
    joined = {frozenset(sites[list(each)].tolist()) for each in pairs}
    assert len(sizes) > 6 or all(frozenset((0, each)) in joined for each in range(1, len(sizes)))


@pytest.mark.parametrize("at_s", [12, 12.55])
def test_an_anchor_whose_pause_only_one_neighbour_can_prove_does_not_move_the_mesh(at_s):
    world = two_sites(20 * MS, hosts=5)
    world.run(at_s)
    world.stop("h5")
    world.pause("h1", 0.015)
    assert_sound(world.run(5).only("h2", "h3", "h4", "h5"))
    assert_sound(world.run(20))
    assert world.run(1).only("h1", "h3").worst_ns < 10 * US
    assert len(world.record.timescales) == 1
