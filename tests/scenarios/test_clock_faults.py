"""Clocks that are stepped, slewed, wrong or paused."""

import functools
from datetime import UTC, datetime

import pytest

from huygens import State
from huygens._units import HOUR, MS, SECOND, US
from huygens.sim import clocks
from huygens.sim.oscillator import Oscillators
from huygens.sim.record import Record
from huygens.sim.world import Setup, World
from support.worlds import (
    CALM_NS,
    SYNCED,
    assert_sound,
    delay,
    from_system_clock_ns,
    problems,
    settled,
    status,
)


@functools.cache
def undisturbed_ns(seconds):
    """The worst error with the same seed."""
    return settled(hosts=3).run(seconds).worst_ns


@pytest.mark.parametrize("size_ns", [50 * US, -50 * US, SECOND, -HOUR])
def test_a_step_of_the_system_clock_is_counted_and_changes_nothing(size_ns):
    world = settled(hosts=3)
    before_ns = status(world, "h3").offset_ns
    world.hosts["h3"].clocks.system_faults.append(clocks.step(world.now_s + 0.4, size_ns))
    record = world.run(2)
    assert record.states == SYNCED
    assert record.worst_ns < undisturbed_ns(2) + 10
    assert [status(world, name).clock_steps for name in world.hosts] == [0, 0, 1]
    assert status(world, "h3").offset_ns - before_ns == pytest.approx(-size_ns, abs=80 * US)


def test_slews_are_not_counted_as_steps():
    world = settled(hosts=3)
    for index, ppm in enumerate((200, -500, 83_333, -200)):
        world.hosts["h3"].clocks.system_faults.append(clocks.slew(world.now_s + index * 1.37, ppm, 0.8))
    assert world.run(7).worst_ns < undisturbed_ns(7) + 10
    assert status(world, "h3").clock_steps == 0


@pytest.mark.parametrize("victim", ["h1", "h4"])
@pytest.mark.parametrize("size_ns", [300 * US, -20 * MS, SECOND, -SECOND, HOUR])
@pytest.mark.thorough(keep=5)
def test_a_jump_of_all_a_hosts_clocks_voids_its_bound_and_only_its(victim, size_ns):
    world = settled(references=("h2",))
    world.hosts[victim].clocks.oscillator_faults.append(clocks.step(world.now_s + 0.3, size_ns))
    record = world.run(12)
    assert State.UNSYNCED in record.during(10, 12.5).only(victim).states
    vouched = Record([row for row in record.rows if row[1][victim].state != State.UNSYNCED])
    assert vouched.during(12).bound_violations == 0
    assert record.during(13.5).bound_violations == 0
    others = record.only(*world.hosts.keys() - {victim})
    assert others.states == SYNCED
    assert others.worst_ns < 4 * CALM_NS
    assert record.during(20).states == SYNCED
    assert record.during(20).worst_ns < 4 * CALM_NS
    assert len(world.record.timescales) == 1
    if 0 < size_ns <= SECOND:
        assert record.steps_back == 0


def test_a_jump_too_small_to_contradict_anything_is_corrected():
    world = settled()
    world.hosts["h4"].clocks.oscillator_faults.append(clocks.step(world.now_s + 0.3, 8 * US))
    assert world.run(10).during(16).worst_ns < 3 * CALM_NS


def test_two_hosts_cannot_tell_who_jumped_so_they_start_a_new_timescale():
    world = settled(hosts=2)
    world.hosts["h2"].clocks.oscillator_faults.append(clocks.step(world.now_s + 0.3, 50 * MS))
    record = world.run(14).during(22)
    assert record.states == SYNCED
    assert record.worst_ns < 3 * CALM_NS
    assert len(world.record.timescales) == 2
    assert abs(from_system_clock_ns(world, "h1")) < 5 * US


def test_a_running_mesh_ignores_a_reference_that_boots_in_1970():
    world = settled(hosts=3)
    world.kill("h1", reboot=True)
    world.hosts["h1"].clocks.system_base_ns = 0
    world.start("h1")
    assert world.run(70).during(18).states == SYNCED
    assert status(world, "h3").ignored_references == ["h1"]
    assert len(world.record.timescales) == 1
    assert abs(from_system_clock_ns(world, "h3")) < 50 * MS


def test_a_mesh_founded_in_1970_moves_when_its_reference_learns_the_date():
    world = World(Setup(hosts=3))
    reference = world.hosts["h1"].clocks
    date_ns, reference.system_base_ns = reference.system_base_ns, 0
    assert world.run(8).during(7).states == SYNCED
    reference.system_base_ns = date_ns
    assert world.run(8).during(14).states == SYNCED
    assert len(world.record.timescales) == 2
    assert abs(from_system_clock_ns(world, "h1")) < 5 * US
    assert_sound(world.record)


def test_a_reference_that_stays_far_away_for_a_minute_starts_a_new_timescale():
    world = settled(hosts=3)
    world.hosts["h1"].clocks.system_faults.append(clocks.step(world.now_s, -10 * SECOND))
    assert len(world.run(58).timescales) == 1
    world.run(10)
    assert len(world.record.timescales) == 2
    assert abs(from_system_clock_ns(world, "h1")) < 5 * US
    assert_sound(world.record)


def test_a_small_step_of_the_reference_is_followed_gently():
    world = settled(hosts=3)
    world.hosts["h1"].clocks.system_faults.append(clocks.step(world.now_s, 20 * US))
    assert world.run(70).worst_ns < 2 * CALM_NS
    assert abs(from_system_clock_ns(world, "h1")) < 2 * US
    assert_sound(world.record)


def test_a_leap_second_is_smeared_and_a_smearing_reference_is_flagged():
    midnight_ns = int(datetime(2028, 7, 1, tzinfo=UTC).timestamp()) * SECOND
    world = World(
        Setup(
            hosts=4,
            references=("h1", "h2", "h3"),
            date_ns=midnight_ns - 12 * SECOND,
            offset_ns=US,
            oscillators=Oscillators(frequency_ppm=0.01),
        )
    )
    for host in world.hosts.values():
        host.reference_error_ns = 100 * US
        if host.name == "h3":
            host.clocks.system_base_ns -= SECOND // 2  # half way through a day's smear
            host.clocks.system_faults.append(clocks.slew(0, -11.6))
        else:
            host.clocks.system_faults.append(clocks.step(12, -SECOND))
    world.run(10)
    assert status(world, "h4").utc_bound_ns < MS
    record = world.run(70)
    assert record.states == SYNCED
    assert len(world.record.timescales) == 1
    assert (
        0
        < delay(world, "h4", "h1", "h4", window=60).min_ns
        < delay(world, "h4", "h1", "h4", window=60).max_ns
        < MS
    )
    assert "reference h3 is" in problems(world, "h4")
    assert status(world, "h4").utc_bound_ns > abs(from_system_clock_ns(world, "h1")) > 0.99 * SECOND
    assert status(world, "h1").frequency_ppm < -1  # mesh time is on its way
    assert_sound(world.record)


@pytest.mark.parametrize("victim", ["h1", "h3"])
@pytest.mark.parametrize("ppm", [2000, -2000])
def test_an_oscillator_far_off_frequency_is_followed(victim, ppm):
    world = World(Setup(hosts=4))
    world.hosts[victim].clocks.oscillator_faults.append(clocks.slew(0, ppm))
    record = world.run(16).during(10)
    assert record.states == SYNCED
    assert record.rms_ns < CALM_NS
    assert_sound(world.record)


def test_bounds_hold_in_holdover_up_to_the_stated_drift():
    world = settled(hosts=3)
    world.kill("h3")
    world.hosts["h3"].clocks.oscillator_faults.append(clocks.slew(world.now_s, 14))
    record = world.run(40)
    assert record.worst_ns > 500 * US
    assert record.during(16).only("h3").states == {State.HOLDOVER}
    assert_sound(world.record)
