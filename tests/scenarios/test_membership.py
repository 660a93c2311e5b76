"""Hosts and coordinators coming, going and losing each other."""

import dataclasses

import pytest

from huygens import State
from huygens._keys import Key
from huygens._units import SECOND
from huygens.sim.network import Fabric
from huygens.sim.world import Setup, World
from support.worlds import CALM_NS, SYNCED, assert_sound, members, problems, settled, status


def assert_one_unbroken_timescale(world):
    assert len(world.record.timescales) == 1
    assert_sound(world.record)


@pytest.mark.parametrize("leave", [World.kill, World.stop])
def test_a_standby_takes_over_and_hands_back_without_a_jump(leave):
    world = settled()
    leave(world, "h1")
    rest = world.run(10).only("h2", "h3", "h4", "h5")
    assert status(world, "h4").coordinator == "h2"
    world.start("h1")
    back = world.run(10)
    assert status(world, "h4").coordinator == "h1"
    assert rest.states == back.only("h2", "h3", "h4", "h5").states == back.during(27).states == SYNCED
    assert max(rest.worst_ns, back.during(27).worst_ns) < 3 * CALM_NS
    assert_one_unbroken_timescale(world)


def test_a_rebooted_first_coordinator_joins_rather_than_founds():
    world = settled(coordinators=1)
    world.kill("h1", reboot=True)
    world.run(8)
    world.start("h1")
    assert world.run(10).during(26).states == SYNCED
    assert_one_unbroken_timescale(world)


def test_a_mesh_forms_without_its_first_coordinator():
    world = World(Setup(hosts=4, references=None), start=False)
    for name in ("h2", "h3", "h4"):
        world.start(name)
    assert world.run(9).during(8).only("h2", "h3", "h4").states == SYNCED
    assert "coordinator h1 does not answer" in problems(world, "h3")
    world.start("h1")
    assert world.run(8).during(16).states == SYNCED
    assert_one_unbroken_timescale(world)


def test_without_a_reference_hosts_wait_and_say_why():
    world = World(Setup(hosts=3, references=("elsewhere",)))
    assert world.run(10).states == {State.STARTING}
    assert "no reference host" in problems(world, "h3")


@pytest.mark.parametrize(
    ("hosts", "coordinators", "victim"), [(1, 1, "h1"), (5, 1, "h1"), (12, 2, "h1"), (12, 2, "h7")]
)
@pytest.mark.thorough(keep=2)
def test_a_restart_is_synced_again_within_three_seconds_whenever_it_falls(hosts, coordinators, victim):
    world = settled(hosts=hosts, coordinators=coordinators)
    for _ in range(4):
        world.stop(victim)
        record = world.run(0.7)  # for the interpreter to start
        world.start(victim)
        record.rows += world.run(2.3).rows
        assert status(world, victim).state == State.SYNCED
        assert record.only(*world.hosts.keys() - {victim}).states <= SYNCED
        assert all(status(world, name).utc_bound_ns for name in world.hosts)
        world.run(2.27)
    assert len(world.record.timescales) == 1
    assert_sound(world.record)


def test_a_rolling_restart_keeps_time_running():
    world = settled()
    for name in world.hosts:
        world.stop(name)
        world.run(1)
        world.start(name)
        world.run(2)
    assert world.run(6).during(30).states == SYNCED
    assert State.UNSYNCED not in world.record.states
    assert_one_unbroken_timescale(world)


def test_hosts_that_said_goodbye_do_not_count_against_the_majority():
    world = settled()
    for name in ("h1", "h3", "h4", "h5"):
        world.stop(name)
    assert world.run(10).only("h2").states == SYNCED


def test_hosts_lost_one_by_one_leave_the_rest_synced():
    world = settled(hosts=4)
    for name in ("h4", "h3", "h2"):
        world.kill(name)
        assert world.run(35).only("h1").states == SYNCED


def test_a_silent_host_stays_a_member_until_it_is_forgotten():
    world = World(Setup(hosts=4), start=False)
    for name, host in world.hosts.items():
        host.settings = dataclasses.replace(host.settings, forget_after_ns=12 * SECOND)
        world.start(name)
    world.run(6)
    world.kill("h4")
    world.run(8)
    assert "h4" in members(world, "h3")
    assert "nothing is heard from h4" in problems(world, "h3")
    world.run(12)
    assert members(world, "h3") == ["h1", "h2", "h3"]
    assert status(world, "h3").peers == ["h1", "h2"]
    assert problems(world, "h3") == ""


def test_survivors_of_a_large_scale_down_stay_connected():
    world = settled(hosts=24, seconds=7)
    left = ("h1", "h9", "h17", "h24")
    for name in world.hosts.keys() - left:
        world.stop(name)
    assert world.run(16).during(21).only(*left).states == SYNCED
    assert_one_unbroken_timescale(world)


@pytest.mark.parametrize("minority", [("h4", "h5"), ("h1", "h5"), ("h2",)])
def test_a_split_leaves_one_side_synced_and_heals_smoothly(minority):
    world = settled()
    world.split(minority)
    apart = world.run(15)
    assert apart.only(*world.hosts.keys() - minority).states == SYNCED
    assert apart.during(16).only(*minority).states == {State.HOLDOVER}
    world.split(minority, loss=0)
    healed = world.run(10)
    assert healed.during(31).states == SYNCED
    assert healed.during(33).worst_ns < 3 * CALM_NS
    assert_one_unbroken_timescale(world)


def test_an_even_split_goes_to_the_first_coordinator():
    world = settled(hosts=4)
    world.split(["h1", "h3"])
    apart = world.run(10).during(16)
    assert apart.only("h1", "h3").states == SYNCED
    assert apart.only("h2", "h4").states == {State.HOLDOVER}
    assert "only 2 of 4" in problems(world, "h4")


def test_a_long_holdover_ends_unsynced_and_still_rejoins():
    world = settled(hosts=3)
    world.split(["h1"])
    world.run(75)
    assert status(world, "h1").state == State.UNSYNCED
    world.split(["h1"], loss=0)
    assert world.run(10).during(93).states == SYNCED
    assert_one_unbroken_timescale(world)


def test_a_stranded_minority_at_last_founds_its_own_timescale():
    world = settled(hosts=3)
    world.kill("h2")
    world.kill("h3")
    assert world.run(590).during(90).only("h1").states == {State.UNSYNCED}
    assert world.run(30).during(625).only("h1").states == SYNCED
    assert len(world.record.timescales) == 2


def test_when_two_timescales_meet_the_larger_wins():
    world = World(Setup(references=None))
    world.split(["h1", "h5"])
    apart = world.run(12).during(11)
    assert len(apart.timescales) == 2
    world.split(["h1", "h5"], loss=0)
    together = world.run(12).during(22)
    assert together.states == SYNCED
    assert together.timescales == apart.only("h2").timescales
    assert_sound(world.record)


@pytest.mark.parametrize("coordinators", [1, 2])
@pytest.mark.parametrize("cuts", [[("h1", "h4"), ("h4", "h1")], [("h1", "h4")], [("h2", "h1"), ("h1", "h2")]])
@pytest.mark.thorough(keep=3)
def test_a_host_that_cannot_reach_the_leader_follows_it_through_another(coordinators, cuts):
    world = settled(coordinators=coordinators)
    for src, dst in cuts:
        world.path(src, dst).loss = 1
    record = world.run(12)
    assert record.states == SYNCED
    assert record.worst_ns < 3 * CALM_NS
    assert {status(world, name).coordinator for name in world.hosts} == {"h1"}
    for src, dst in cuts:
        world.path(src, dst).loss = 0
    world.run(5)
    assert all(host.agent.client.can_relay(world.raw_ns(name)) for name, host in world.hosts.items())


def test_the_second_host_with_a_name_is_kept_out_and_everyone_is_told():
    world = World(Setup(), start=False)
    world.hosts["h5"].settings = dataclasses.replace(world.hosts["h5"].settings, name="h4")
    for name in world.hosts:
        world.start(name)
        world.run(1)
    record = world.run(8).during(10)
    assert record.only("h1", "h2", "h3", "h4").states == SYNCED
    assert record.only("h5").states == {State.STARTING}
    assert all("two hosts are named h4" in problems(world, name) for name in ("h3", "h4", "h5"))


def test_both_ends_say_why_a_host_with_another_key_does_not_join():
    world = World(Setup(hosts=3), start=False)
    stranger = Key(bytes(32))
    world.hosts["h3"].keys = (stranger,)
    for name in world.hosts:
        world.start(name)
    assert world.run(8).only("h3").states == {State.STARTING}
    assert f"10.0.0.3 uses key {stranger.id.hex()}" in problems(world, "h1")
    assert f"10.0.0.1 uses key {world.hosts['h1'].keys[0].id.hex()}" in problems(world, "h3")


def test_keys_rotate_without_losing_a_probe():
    world = settled(hosts=4)
    old, new = world.hosts["h1"].keys[0], Key(bytes(32))
    for keys in ((old, new), (new,)):
        for name, host in world.hosts.items():
            host.agent.transport.set_keys(world.raw_ns(name), keys)
            world.run(3)
    world.run(8)
    assert world.record.during(10).states == SYNCED
    links = [link for host in world.hosts.values() for link in host.agent.links.all.values()]
    assert sum(link.probes.receiver.stats.lost for link in links) == 0
    world.kill("h4", reboot=True)
    world.start("h4")  # with the old key
    assert world.run(8).only("h4").states == {State.STARTING}


@pytest.mark.parametrize(("hosts", "hop_us"), [(2, 80), (3, 40), (3, 80), (3, 300), (6, 300)])
def test_on_long_paths_a_rough_first_solution_neither_counts_as_synced_nor_spoils_a_restart(hosts, hop_us):
    world = World(Setup(hosts=hosts, fabric=Fabric(hop_ns=hop_us * 1000)))
    states = [readings["h2"].state for _, readings in world.run(10).rows if readings["h2"]]
    assert set(states[states.index(State.SYNCED) :]) == SYNCED
    for _ in range(4):
        world.stop("h2")
        world.run(0.7)
        world.start("h2")
        assert State.UNSYNCED not in world.run(4.57).states
        assert status(world, "h2").state == State.SYNCED
    assert_sound(world.record)
