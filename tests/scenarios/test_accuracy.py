"""Agreement between simulated hosts, scored against true time."""

import pytest

from huygens._units import MS, US
from huygens.sim import clocks
from huygens.sim.latency import StampNoise
from huygens.sim.world import Setup, World
from support.worlds import CALM_NS, SYNCED, assert_sound, delay, from_system_clock_ns, settled, status


@pytest.mark.parametrize("hosts", [2, 3, 6, 14])
def test_hosts_agree_and_say_how_well(hosts):
    world = settled(hosts=hosts, seed=hosts)
    record = world.run(12)
    assert record.states == SYNCED
    assert record.rms_ns < CALM_NS
    assert 0.4 < record.claimed_rms_ns / record.rms_ns < 2.5
    assert abs(from_system_clock_ns(world, "h1")) < 2 * US
    assert_sound(world.record)


def test_a_host_alone_follows_its_own_clock():
    world = settled(hosts=1)
    assert world.run(10).states == SYNCED
    assert abs(from_system_clock_ns(world, "h1")) < US


def test_a_seed_decides_everything():
    first, again, other = (World(Setup(hosts=3, seed=seed)).run(6).rows[-1] for seed in (7, 7, 8))
    assert first == again != other


def test_offset_and_frequency_are_mesh_time_less_the_system_clock():
    world = settled(hosts=3)
    before_ns = from_system_clock_ns(world, "h3")
    world.run(4)
    offset_ns, shown = from_system_clock_ns(world, "h3"), status(world, "h3")
    assert abs(offset_ns) > MS
    assert shown.offset_ns == pytest.approx(offset_ns, abs=30 * US)  # it is up to 0.6 s old
    assert shown.frequency_ppm == pytest.approx((offset_ns - before_ns) / 4 / 1000, abs=0.05)


@pytest.mark.parametrize("from_the_start", [False, True])
def test_queues_show_in_delays_and_not_in_time(from_the_start):
    world = World(Setup(seed=3))
    world.run(0 if from_the_start else 8)
    world.congest("h1", 0.7)
    world.congest("h4", 0.7)
    world.run(10)
    record = world.run(10)
    assert record.states == SYNCED
    assert record.rms_ns < 2 * CALM_NS
    assert delay(world, "h2", "h3", "h4").p50_ns > 50 * US
    assert delay(world, "h2", "h4", "h3").p99_ns < 20 * US
    assert_sound(world.record)


def test_random_loss_is_measured_and_survived():
    world = settled()
    world.network.loss = 0.1
    record = world.run(15)
    assert record.rms_ns < CALM_NS
    assert delay(world, "h3", "h2", "h3").loss == pytest.approx(0.1, abs=0.03)
    assert_sound(world.record)


def test_loops_find_an_edge_that_was_always_asymmetric():
    world = World(Setup(hosts=6))
    world.path("h2", "h5").extra_ns = 40 * US
    world.run(10)
    assert world.run(8).rms_ns < CALM_NS
    assert delay(world, "h1", "h2", "h5").min_ns - delay(world, "h1", "h5", "h2").min_ns == pytest.approx(
        40 * US, abs=300
    )
    assert_sound(world.record)


def test_the_bound_covers_asymmetry_that_no_loop_can_see():
    world = World(Setup(hosts=4))
    for other in ("h1", "h2", "h3"):
        world.path("h4", other).extra_ns = 400 * US
    world.run(12)
    assert world.record.worst_ns > 190 * US
    assert_sound(world.record)


@pytest.mark.parametrize("hosts", [2, 5])
@pytest.mark.parametrize("extra_ns", [5 * US, 300 * US])
def test_a_one_way_step_in_delay_is_not_taken_for_offset(hosts, extra_ns):
    world = settled(hosts=hosts)
    others = [name for name in world.hosts if name != "h2"]
    for other in others:
        world.path(other, "h2").extra_ns = extra_ns
    slowed = world.run(15)
    there, back = delay(world, "h1", "h1", "h2", window=3), delay(world, "h1", "h2", "h1", window=3)
    assert there.min_ns - back.min_ns == pytest.approx(extra_ns, abs=400)
    for other in others:
        world.path(other, "h2").extra_ns = 0
    assert max(slowed.worst_ns, world.run(10).worst_ns) < 4 * CALM_NS
    assert_sound(world.record)


def test_a_change_of_frequency_is_followed_fast():
    world = settled()
    world.hosts["h3"].clocks.oscillator_faults.append(clocks.slew(world.now_s + 0.3, 5))
    world.run(5)
    assert world.run(5).worst_ns < 4 * CALM_NS
    assert world.record.during(10).states == SYNCED
    assert_sound(world.record)


def test_every_network_is_probed_and_losing_one_changes_nothing():
    world = settled(hosts=3, networks=("front", "rail0"))
    for other in ("h1", "h2"):
        world.path(other, "h3", 1).loss = world.path("h3", other, 1).loss = 1
    record = world.run(12)
    assert record.states == SYNCED
    assert record.rms_ns < CALM_NS
    assert delay(world, "h1", "h2", "h3").network == "front"
    assert delay(world, "h1", "h2", "h3", network="front").loss == 0
    assert delay(world, "h1", "h2", "h3", network="rail0").loss == 1


@pytest.mark.parametrize("seed", [1, 2, 4])
def test_delays_that_change_by_tens_of_microseconds_do_not_throw_the_rate(seed):
    world = World(Setup(seed, hosts=2, coordinators=1, noise=StampNoise(tail_ns=3000, jitter_ns=500)))
    rng, errors_ppm = world.spawn(), []
    for _ in range(45):
        for ends in ("h1", "h2"), ("h2", "h1"):
            world.path(*ends).extra_ns = round(100 * US + rng.exponential(30 * US))
        before_ns = list(map(world.raw_ns, world.hosts))
        world.run(1)
        if world.now_s > 15:
            one, other = (
                (1 + host.page[-1].rate) * (world.raw_ns(name) - raw_ns)
                for (name, host), raw_ns in zip(world.hosts.items(), before_ns, strict=True)
            )
            errors_ppm.append(abs(one - other) / 1000)
    assert max(errors_ppm) < 5
    assert_sound(world.record)


def test_interrupts_that_one_host_moderates_do_not_move_its_clock():
    world = World(Setup(hosts=4))
    world.hosts["h2"].noise.moderation_ns = 50 * US
    world.hosts["h3"].noise.moderation_ns = 20 * US
    record = world.run(25).during(15)
    assert record.rms_ns < CALM_NS
    assert_sound(world.record)
