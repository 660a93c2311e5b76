"""Hosts follow their neighbours between solutions, and without any."""

import dataclasses

import pytest

from huygens import State
from huygens._units import US
from huygens.core.clock import mesh_clock
from huygens.sim import clocks
from huygens.sim.oscillator import Oscillators
from huygens.sim.world import Setup, World
from support.worlds import CALM_NS, SYNCED, assert_sound, settled

RESTLESS = Oscillators(wander_ppb=20, spread=1)
REST = "h3", "h4", "h5"


def without_coordinators(**setup):
    world = settled(12, **setup)
    world.kill("h1")
    world.kill("h2")
    return world


def test_restless_crystals_agree_better_between_solutions_and_say_how_well(monkeypatch):
    def run():
        return settled(20, oscillators=RESTLESS).run(20)

    following = run()
    never = dataclasses.replace(mesh_clock.CLOCK, restless_ppb2_per_s=1e9)
    monkeypatch.setattr(mesh_clock, "CLOCK", never)
    assert following.rms_ns < 0.95 * run().rms_ns
    assert 0.5 < following.claimed_rms_ns / following.rms_ns < 2
    assert_sound(following)


@pytest.mark.parametrize(("wander_ppb", "least", "most"), [(1, 0.5, 8), (30, 200, 3000)])
def test_each_host_learns_its_own_wander(wander_ppb, least, most):
    world = settled(60, hosts=3, oscillators=Oscillators(wander_ppb=wander_ppb, spread=1))
    assert all(least < host.page[-1].wander < most for host in world.hosts.values())


def test_hosts_stay_together_with_no_coordinator_long_after_their_bounds_are_stale():
    world = without_coordinators(oscillators=Oscillators(thermal_ppm=0.5, thermal_period_s=300))
    record = world.run(90).only(*REST)
    assert (record.worst_ns < 4 * CALM_NS, record.during(85).states) == (True, {State.UNSYNCED})
    world.start("h1")
    world.start("h2")
    assert world.run(15).during(world.now_s - 1).states == SYNCED
    assert len(world.record.timescales) == 1
    assert_sound(world.record)


def test_a_host_that_warms_up_meanwhile_follows_the_others_and_moves_them_only_by_its_share():
    world = without_coordinators(hosts=7)
    world.hosts["h7"].clocks.oscillator_faults.append(clocks.ramp(world.now_s + 3, 0.1, 20))
    record = world.run(25)
    assert record.only("h3", "h7").worst_ns < US
    assert record.only("h1", "h3").worst_ns < 24 * US / 5  # h1's page stands still, and h7 gains 24 us
    assert_sound(world.record)


def test_an_asymmetric_link_is_not_taken_for_an_offset():
    world = World(Setup())
    world.path("h3", "h4").extra_ns = 3000
    world.run(15)
    world.kill("h1")
    world.kill("h2")
    assert world.run(15).only(*REST).rms_ns < 2 * CALM_NS


def test_hosts_that_are_cut_off_together_do_not_claim_to_agree_with_the_rest():
    world = settled(15, oscillators=RESTLESS)
    world.split(["h4", "h5"])
    record = world.run(25).during(world.now_s - 5)
    assert record.only("h4", "h5").worst_ns < 4 * CALM_NS < record.only("h1", "h4").claimed_rms_ns
    assert_sound(world.record)
