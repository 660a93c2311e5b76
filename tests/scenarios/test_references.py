"""Whom the mesh follows for UTC, and whether `utc_bound_ns` holds against true time."""

import itertools
from datetime import UTC, datetime

import pytest

from huygens._units import HOUR, MS, SECOND, US
from huygens.core.clock.leap import unsmeared
from huygens.sim.clocks import random_slews, slew, step
from huygens.sim.latency import StampNoise
from huygens.sim.network import Fabric
from huygens.sim.oscillator import Oscillators
from huygens.sim.world import Setup, World
from support.worlds import CALM_NS, SYNCED, assert_sound, from_system_clock_ns, problems, settled, status


def world_with(*references):
    """Each reference is its clock's distance from UTC, and the distance that it owns up to."""
    names = tuple(f"h{number}" for number in range(1, len(references) + 1))
    steady = Oscillators(frequency_ppm=0.001, wander_ppb=0.1, step_ppb=0)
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
            segment = world.hosts["h2"].page[-1]
            assert abs(segment.rate - known) + segment.error_rate < 0.5e-6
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
        world.hosts["h1"].agent.mesh_clock.enter_holdover(world.raw_ns("h1"))
        world.run(0.1)
    assert_sound(world.run(6))
    assert abs(status(world, "h1").frequency_ppm) < 0.3


def true_references(*names, error_ns=20 * US, start=True, **setup):
    """Their system clocks keep UTC, whatever their oscillators do."""
    world = World(Setup(**{"hosts": 4, "references": names, "offset_ns": 5 * US} | setup), start=start)
    for name in names:
        world.hosts[name].clocks.is_disciplined, world.hosts[name].reference_error_ns = True, error_ns
    return world


def move(world, name, *faults):
    world.hosts[name].clocks.system_faults += faults


def assert_utc_bounds_hold(world, record=None):
    checked = [
        (abs(each.ns - world.setup.date_ns - round(time_s * SECOND)), each.utc_bound_ns)
        for time_s, readings in (record or world.record).rows
        for each in readings.values()
        if each and each.utc_bound_ns is not None
    ]
    assert checked
    assert [each for each in checked if each[0] > each[1]] == []


@pytest.mark.parametrize("ppm", [100, 500, -20_000])
@pytest.mark.thorough(keep=1)
def test_a_mesh_that_is_founded_in_a_slew_does_not_keep_its_rate(ppm):
    world = true_references("h1", error_ns=abs(ppm) * 13 * US)
    move(world, "h1", step(-1, -ppm * 12 * US), slew(0, ppm, 12))
    world.run(8)
    world.kill("h4")
    world.run(5)
    world.hosts["h1"].reference_error_ns = 20 * US
    world.run(3)
    assert ("behind reference h1" if ppm > 0 else "ahead of reference h1") in problems(
        world, "h3"
    ) or ppm == 100
    world.run(124 if ppm == 100 else 104)  # under two minutes from when it was first 1 ms away
    assert abs(from_system_clock_ns(world, "h1")) < MS
    assert "reference" not in problems(world, "h3")
    assert_utc_bounds_hold(world)
    assert_sound(world.record)


@pytest.mark.parametrize(("jumper", "error_ns"), [("h1", 20 * US), ("h2", 20 * US), ("h1", None)])
@pytest.mark.thorough(keep=1)
def test_of_two_references_the_one_that_jumps_is_ignored_through_restarts_and_outages(jumper, error_ns):
    (other,) = {"h1", "h2"} - {jumper}
    world = true_references("h1", "h2", error_ns=error_ns)
    world.run(10)
    move(world, jumper, step(10.3, 10 * SECOND))
    world.run(3)
    for restarted in (None, "h1", "h2"):
        if restarted:
            world.stop(restarted)
            world.start(restarted)
        world.run(8)
        shown = status(world, "h4")
        assert (shown.reference, shown.ignored_references) == (other, [jumper])
        assert f"reference {jumper} is 10.0 s from reference {other}" in problems(world, "h4")
        assert error_ns is None or shown.utc_bound_ns < MS
    world.power_off(other)
    world.run(75)
    assert (status(world, "h4").reference, status(world, "h4").ignored_references) == (None, [jumper])
    move(world, jumper, step(world.now_s, -10 * SECOND))
    world.run(4)
    assert (status(world, "h4").reference, status(world, "h4").ignored_references) == (jumper, [])
    assert len(world.record.timescales) == 1
    assert abs(from_system_clock_ns(world, jumper)) < MS


@pytest.mark.parametrize(
    ("size_ns", "timescales"), [(100 * MS, 2), (-100 * MS, 2), (3 * MS, 1), (-10 * MS, 1)]
)
@pytest.mark.thorough(keep=2)
def test_a_step_of_every_reference_is_listed_and_followed_within_two_minutes(size_ns, timescales):
    world = true_references("h1", "h2", hosts=3)
    world.run(10)
    move(world, "h1", step(10, size_ns))
    move(world, "h2", step(13, size_ns))
    world.run(5)
    while abs(from_system_clock_ns(world, "h1")) > 1.2 * MS:
        assert "reference h1: it is being corrected" in problems(world, "h3")
        assert world.now_s < 125
        world.run(1)
    world.run(5)
    assert abs(from_system_clock_ns(world, "h1")) < MS
    assert problems(world, "h3") == ""
    assert len(world.record.timescales) == timescales
    assert world.record.during(10).states == SYNCED
    assert world.record.during(10).worst_ns < 4 * CALM_NS
    assert_sound(world.record)


@pytest.mark.parametrize(("lost_s", "max_bound_ns"), [(9, None), (20, None), (9, 4 * MS)])
@pytest.mark.thorough(keep=1)
def test_a_large_correction_keeps_the_bound_of_a_host_that_is_lost_before_or_during_it(lost_s, max_bound_ns):
    world = true_references("h1", max_bound_ns=max_bound_ns)
    move(world, "h1", step(10, 4 * MS))
    world.at(lost_s * SECOND, lambda: world.kill("h4"))
    world.run(128)
    assert abs(from_system_clock_ns(world, "h1")) < MS
    assert len(world.record.timescales) == (2 if max_bound_ns else 1)
    assert_sound(world.record)


@pytest.mark.parametrize("error_ns", [None, 4 * SECOND])
def test_a_reference_that_is_far_away_and_admits_that_it_may_be_is_not_followed(error_ns):
    """As after a reboot, a pause, or a swap for a coordinator that runs no NTP."""
    world = true_references("h1", hosts=3)
    world.run(10)
    world.hosts["h1"].reference_error_ns = error_ns
    move(world, "h1", step(11, 3 * SECOND))
    world.run(75)
    assert status(world, "h3").ignored_references == ["h1"]
    assert len(world.record.timescales) == 1
    assert_utc_bounds_hold(world)


def test_a_reference_that_admits_to_a_vast_error_gives_way_to_the_second():
    world = true_references("h1", "h2")
    world.hosts["h1"].reference_error_ns = 40 * MS
    move(world, "h1", step(-1, 30 * MS))
    world.run(10)
    assert status(world, "h4").reference == "h2"
    assert abs(from_system_clock_ns(world, "h2")) < 100 * US


def test_a_step_on_the_day_of_no_leap_second_is_not_smeared():
    new_year_ns = int(datetime(2028, 1, 1, tzinfo=UTC).timestamp()) * SECOND
    world = true_references("h1", hosts=2, coordinators=1, date_ns=new_year_ns + HOUR)
    move(world, "h1", step(10, 100 * MS))
    world.run(80)
    assert abs(from_system_clock_ns(world, "h1")) < MS


@pytest.mark.parametrize("leap", [1, -1])
def test_another_time_daemon_is_warned_of_a_leap_second_and_given_utc_without_the_smear(leap):
    midnight_ns = int(datetime(2028, 7, 1, tzinfo=UTC).timestamp()) * SECOND
    world = true_references("h1", hosts=2, coordinators=1, date_ns=midnight_ns - 25 * SECOND)
    reference, mesh_clock = world.hosts["h1"], lambda: world.hosts["h2"].agent.mesh_clock
    reference.leap = leap
    move(world, "h1", step(25, -leap * SECOND))
    world.at(26 * SECOND, lambda: setattr(reference, "leap", 0))
    world.run(8)
    flags = []
    while world.now_s < 70:
        world.run(0.7)
        utc = unsmeared(mesh_clock().segment, mesh_clock().target, world.raw_ns("h2"))
        flags.append(utc and utc.leap)
        if utc:
            assert abs(utc.ns - reference.clocks.system_at(world.now_ns)) < utc.bound_ns < MS
        assert status(world, "h2").utc_bound_ns > abs(from_system_clock_ns(world, "h1"))
    assert [flag for flag, _ in itertools.groupby(flags)] == [leap, None, 0]
    assert "a leap second is being smeared" in problems(world, "h2")
    assert len(world.record.timescales) == 1


def unlike_references(*references, **setup):
    """Each is its clock's distance from UTC, and the error that it states."""
    names = [f"h{number + 1}" for number in range(len(references))]
    world = true_references(*names, hosts=3, **setup)
    for name, (wrong_ns, error_ns) in zip(names, references, strict=True):
        world.hosts[name].reference_error_ns = error_ns
        move(world, name, step(-1, wrong_ns))
    world.run(10)
    return world


@pytest.mark.parametrize(
    ("size_ns", "others"),
    [
        (10 * SECOND, [(8 * MS, 30 * MS)]),
        (10 * SECOND, [(8 * MS, None)]),
        (200 * MS, [(0, 300 * MS)]),
        (200 * MS, [(0, MS), (0, 300 * MS)]),
    ],
)
@pytest.mark.thorough(keep=2)
def test_a_coarse_reference_votes_for_the_mesh_and_never_for_a_jump(size_ns, others):
    world = unlike_references((0, MS // 2), *others)
    move(world, "h1", step(10, size_ns))
    world.run(70)
    assert "h1" in status(world, "h3").ignored_references
    assert len(world.record.timescales) == 1
    assert_utc_bounds_hold(world)


def test_a_coarse_reference_does_not_settle_a_dispute_between_two_precise_ones():
    world = unlike_references((200 * MS, MS), (0, MS), (100 * MS, 300 * MS))
    assert_utc_bounds_hold(world, world.run(3))


def test_references_that_all_step_are_followed_though_they_then_disagree():
    world = unlike_references((HOUR, None), (HOUR, None))
    move(world, "h1", step(10, -HOUR))
    move(world, "h2", step(12, 11 * MS - HOUR))
    world.run(70)
    assert min(abs(from_system_clock_ns(world, name)) for name in ("h1", "h2")) < MS


def test_falling_back_on_a_reference_that_agrees_and_coming_back_makes_no_jump():
    world = unlike_references((4 * MS, 5 * MS), (-4 * MS, 5 * MS))
    world.power_off("h1")
    world.run(105)
    world.start("h1")
    world.run(5)
    assert max(world.run(1) and abs(from_system_clock_ns(world, "h1")) for _ in range(125)) < 8 * MS
    assert abs(from_system_clock_ns(world, "h1")) < MS
    assert len(world.record.timescales) == 1
    assert_sound(world.record)


def test_a_mesh_that_was_founded_on_a_coarse_reference_joins_the_corrected_ones_within_two_minutes():
    world = true_references("h1", "h2", hosts=3, start=False)
    world.hosts["h1"].reference_error_ns = 70 * MS
    move(world, "h1", step(-1, 60 * MS), step(12, -60 * MS))
    world.start("h1")
    world.start("h3")
    world.run(8)
    world.start("h2")
    world.run(5)
    assert abs(from_system_clock_ns(world, "h1")) > 50 * MS
    world.hosts["h1"].reference_error_ns = 20 * US
    world.run(75)
    assert abs(from_system_clock_ns(world, "h1")) < MS


def test_a_correction_is_given_up_when_its_reference_stops():
    world = true_references("h3", hosts=3, error_ns=5 * MS)
    world.run(10)
    usual = world.hosts["h1"].page[-1].rate
    move(world, "h3", step(10, 3 * MS))
    world.run(14)
    assert world.hosts["h1"].page[-1].rate - usual > 80e-6
    world.stop("h3")
    world.run(25)
    assert abs(world.hosts["h1"].page[-1].rate - usual) < 1e-6
    assert_sound(world.record)


def test_a_host_that_misses_a_solution_during_a_correction_says_how_wrong_it_may_be():
    world = true_references("h1", coordinators=1)
    move(world, "h1", step(10, 4 * MS))
    world.run(15.9)
    world.path("h1", "h4").loss = 1
    record = world.run(0.6)
    world.path("h1", "h4").loss = 0
    record.rows += world.run(3).rows
    _, differences_ns, errors_ns, _ = record.only("h3", "h4").pairs().T
    assert max(abs(differences_ns)) > 5 * US
    assert all(abs(differences_ns) < 2 * errors_ns + 3 * US)


def test_good_references_do_not_take_turns():
    world = unlike_references(*[(0, 20 * US)] * 3)
    for name in ("h1", "h2", "h3"):
        move(world, name, random_slews(world.spawn(), 10, 1, 20, 1))
    assert len({world.run(1) and status(world, "h3").reference for _ in range(20)}) == 1
