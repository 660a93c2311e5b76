"""A mesh comes back after outages, churn and clones."""

import dataclasses

import pytest

from huygens import State
from huygens._units import MS, US
from huygens.sim.world import Setup, World
from support.promises import play
from support.worlds import CALM_NS, SYNCED, assert_sound, problems, settled, status


@pytest.mark.parametrize(
    ("leave", "for_s", "max_bound_ns"),
    [(World.stop, 100, None), (World.power_off, 100, MS), (World.kill, 58, MS)],
)
def test_every_host_is_synced_soon_after_all_coordinators_return(leave, for_s, max_bound_ns):
    world = settled(hosts=4, max_bound_ns=max_bound_ns)
    for name in ("h1", "h2"):
        leave(world, name)
    world.run(for_s)
    for name in ("h1", "h2"):
        world.start(name)
    world.run(14)
    assert world.run(5).states == SYNCED
    assert status(world, "h4").bound_ns < 50 * US
    assert len(world.record.timescales) == 1
    assert_sound(world.record)


def test_a_daemon_that_restarts_before_its_last_probes_are_read_is_measured_at_once():
    world = settled(20, hosts=3)
    world.run(0.3)
    world.stop("h3")
    world.start("h3")
    assert world.run(8).during(24).states == SYNCED
    assert status(world, "h1").rejected["replay"] == 0


def test_a_fleet_that_scales_in_without_a_pause_stays_synced():
    world = settled(hosts=7)
    for name in ("h7", "h6", "h5", "h4", "h3"):
        world.power_off(name)
        assert world.run(20).only("h1", "h2").states == SYNCED


def test_a_host_that_flaps_does_not_keep_the_lost_ones_in_the_count():
    world = settled(hosts=7)
    for lost in (["h7", "h6"], [], [], ["h5"]):
        for name in ["h3", *lost]:
            world.kill(name)
        record = world.run(7)
        world.start("h3")
        record.rows += world.run(7).rows
        assert record.only("h1", "h2").states == SYNCED


def test_hosts_that_said_goodbye_and_came_back_beyond_a_split_do_not_vote_twice():
    world = settled()
    for name in ("h4", "h5"):
        world.stop(name)
    world.run(0.1)
    world.split(["h2", "h4", "h5"])
    for name in ("h4", "h5"):
        world.start(name)
    apart = world.run(12).during(17)
    assert (apart.only("h1", "h3").states, apart.only("h2", "h4", "h5").states) == (SYNCED, {State.HOLDOVER})


def test_a_majority_that_reboots_with_its_coordinators_carries_the_timescale_on():
    world = settled()
    for name in ("h1", "h2", "h3"):
        world.power_off(name)
    world.run(5)
    for name in ("h1", "h2", "h3"):
        world.start(name)
    assert world.run(10).during(24).states == SYNCED
    assert len(world.record.timescales) == 1


@pytest.mark.parametrize("has_page", [False, True])
@pytest.mark.parametrize("leave", [World.stop, World.kill])
def test_a_clone_is_named_and_does_not_take_the_name_while_the_real_daemon_restarts(leave, has_page):
    world, real = World(Setup(hosts=5), start=False), ("h1", "h2", "h3", "h4")
    for name in real:
        world.start(name)
    world.run(10)
    world.clone("h4", "h5", 300 * US)
    if not has_page:
        world.kill("h5", reboot=True)
        world.start("h5")
    world.run(5)
    for restarted in ("h4", "h1", "h2"):
        leave(world, restarted)
        world.run(4)
        world.start(restarted)
        world.run(6)
        assert world.run(1).only(*real).states == SYNCED
        assert "two hosts are named h4: 10.0.0.4:4890 is in" in problems(world, "h3")
    assert world.record.during(15).only("h5").states == {State.UNSYNCED if has_page else State.STARTING}
    assert_sound(world.record.during(15))


def test_a_clone_that_outlives_its_original_is_measured_afresh():
    world = World(Setup(hosts=5), start=False)
    for name in ("h1", "h2", "h3", "h4"):
        world.start(name)
    world.run(10)
    world.stop("h4")
    world.clone("h4", "h5", 300 * US)
    world.kill("h5", reboot=True)
    world.start("h5")
    record = world.run(15)
    assert record.during(20).only("h5").states == SYNCED
    assert record.during(22).only("h1", "h5").worst_ns < 4 * CALM_NS
    assert_sound(world.record)


def ruled_out(world, name):
    return world.hosts[name].agent.role.is_ruled_out(world.raw_ns(name))


def test_a_reference_that_restarts_without_a_network_is_never_taken_for_a_client():
    world = settled(hosts=4, references=None)
    assert [ruled_out(world, name) for name in world.hosts] == [False, False, True, True]
    world.stop("h2")
    world.split(["h2"])
    world.start("h2")
    client = world.hosts["h2"].agent.client
    for rank in range(2):
        client.locate(rank, (), "cannot be resolved")
    for _ in range(30):
        world.run(0.5)
        assert not ruled_out(world, "h2")
    assert world.hosts["h2"].agent.role.unsure_of(world.raw_ns("h2")) == ["h1", "h2"]


@pytest.mark.parametrize("resolves", [False, True])
def test_a_client_knows_what_it_is_though_a_coordinator_is_gone(resolves):
    world = settled(hosts=4, references=None)
    world.stop("h2")
    world.stop("h4")
    world.start("h4")
    if not resolves:
        world.hosts["h4"].agent.client.locate(1, (), "cannot be resolved")
    world.run(8)
    assert ruled_out(world, "h4")


def test_one_of_three_coordinators_is_replaced_as_the_manual_says():
    world = settled(hosts=5, coordinators=3, references=None, offset_ns=10 * US)
    for names in (("h1", "h2", "h3", "h4"), ("h2", "h3", "h4")):
        for name, host in world.hosts.items():
            host.settings = dataclasses.replace(host.settings, coordinators=names)
            world.reload(name)
            world.run(2)
    world.run(2)
    assert status(world, "h5").reference in names
    assert [ruled_out(world, name) for name in world.hosts] == [True, False, False, False, True]
    assert world.record.during(10).states == SYNCED
    assert len(world.record.timescales) == 1
    assert_sound(world.record)


def test_a_paused_leader_does_not_step_back_the_hosts_that_lost_their_time_meanwhile():
    world = settled(hosts=3, coordinators=1)
    world.pause("h1", 30)
    world.run(5)
    world.pause("h3", 2)
    record = world.run(35)
    assert record.during(record.rows[-1][0] - 1).states == SYNCED
    assert record.steps_back == 0


MIXED_EVIDENCE = 307, 788  # edges from before and after a pause: in a running mesh, and as one is founded
JUMP_BEFORE_FOUNDING = 1768  # of the one true reference, and the new timescale is on a false one


@pytest.mark.parametrize("seed", [*range(4), *MIXED_EVIDENCE, JUMP_BEFORE_FOUNDING])
@pytest.mark.thorough(keep=2)
def test_random_faults_break_no_promise(seed):
    """`make bench-faults` plays thousands."""
    result = play(seed)
    assert result.failures == {}, "\n".join(result.story)
    assert result.counts["bounds"] > 100
