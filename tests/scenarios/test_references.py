"""Whom the mesh follows for UTC, and whether `utc_bound_ns` holds against true time."""

import pytest

from huygens._units import MS, US
from huygens.sim.clocks import Oscillators, slew
from huygens.sim.network import Fabric
from huygens.sim.prober import StampNoise
from huygens.sim.world import Setup, World
from support.worlds import assert_sound, problems, settled, status


def world_with(*references):
    """Each reference is its clock's distance from UTC, and the distance that it owns up to."""
    names = tuple(f"h{number}" for number in range(1, len(references) + 1))
    steady = Oscillators(frequency_ppm=0.001, wander_ppb=0.1)
    world = World(Setup(hosts=5, references=names, oscillators=steady))
    for name, (wrong_ns, error_ns) in zip(names, references, strict=True):
        world.hosts[name].clocks.system_base_ns = world.setup.date_ns + wrong_ns
        world.hosts[name].reference_error_ns = error_ns
    world.run(15)
    assert_sound(world.record)
    return world


def from_utc_ns(world):
    return abs(world.hosts["h5"].read(world.now_ns).ns - world.setup.date_ns - world.now_ns)


def test_one_precise_reference_carries_its_time_to_the_fleet():
    world = world_with((US, 2 * US))
    assert from_utc_ns(world) < 2 * US < status(world, "h5").utc_bound_ns < 100 * US
    assert problems(world, "h5") == ""


def test_an_unsynchronised_reference_is_flagged_and_outvoted_though_listed_first():
    world = world_with((3 * MS, None), (US, 2 * US))
    assert from_utc_ns(world) < status(world, "h5").utc_bound_ns < 100 * US
    assert "nobody vouches for the clock of reference h1, so it is outvoted" in problems(world, "h5")


@pytest.mark.parametrize("place", [0, 1, 2])
def test_one_of_three_that_disagrees_is_flagged_and_outvoted(place):
    references = [(US, 2 * US), (-US, 2 * US)]
    references.insert(place, (40 * MS, US))
    world = world_with(*references)
    assert from_utc_ns(world) < status(world, "h5").utc_bound_ns < 100 * US
    assert f"reference h{place + 1} is 40.0 ms from" in problems(world, "h5")


def test_with_no_majority_the_bound_covers_every_reference():
    world = world_with((40 * MS, US), (0, US))
    assert 39 * MS < from_utc_ns(world) < status(world, "h5").utc_bound_ns < 41 * MS
    assert "reference h2 is 40.0 ms from reference h1" in problems(world, "h5")


@pytest.mark.parametrize("hosts", [2, 3])
@pytest.mark.parametrize("victim", ["h1", "h2"])
def test_a_restarted_hosts_rough_first_rate_does_not_drag_mesh_time_from_the_reference(hosts, victim):
    world = settled(20, hosts=hosts, coordinators=1, noise=StampNoise(jitter_ns=10_000, tail_ns=10_000))
    before_ppm = status(world, "h1").frequency_ppm
    for _ in range(4):
        world.stop(victim)
        world.run(0.7)
        world.start(victim)
        world.run(8)
        assert abs(status(world, "h1").frequency_ppm) < abs(before_ppm) + 0.3


@pytest.mark.parametrize("victim", ["h1", "h2"])
def test_a_restart_in_a_mesh_of_two_keeps_the_rate_that_was_known(victim):
    """A steered clock is left at this rate, if its daemon is stopped again at once."""
    noise = StampNoise(jitter_ns=10_000, tail_ns=10_000)
    world = settled(30, hosts=2, coordinators=1, noise=noise, fabric=Fabric(hop_ns=30 * US))
    for _ in range(4):
        known = world.hosts["h2"].page[-1].rate
        world.stop(victim)
        world.run(0.7)
        world.start(victim)
        for _ in range(8):
            world.run(0.5)
            piece = world.hosts["h2"].page[-1]
            assert abs(piece.rate - known) + piece.error_rate < 0.5e-6
    assert_sound(world.record)


def test_a_moment_of_holdover_does_not_hand_mesh_time_to_the_rougher_of_two_hosts():
    world = settled(20, hosts=2, coordinators=1, noise=StampNoise(jitter_ns=10_000, tail_ns=10_000))
    world.stop("h2")
    world.hosts["h2"].clocks.oscillator_faults.append(slew(world.now_s, 5))
    world.run(0.7)
    world.start("h2")
    world.run(1)
    world.hosts["h2"].clocks.oscillator_faults.append(slew(world.now_s, -5))
    for _ in range(30):
        world.hosts["h1"].node.timekeeper.coast(world.raw_ns("h1"))
        world.run(0.1)
    assert_sound(world.run(6))
    assert abs(status(world, "h1").frequency_ppm) < 0.3
