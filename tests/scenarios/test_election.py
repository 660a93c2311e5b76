"""One coordinator leads, for time and for incidents."""

import pytest

from huygens.sim.world import Setup
from support.fast_world import FastWorld
from support.incidents import opened
from support.worlds import assert_sound, settled


def leaders(world):
    """Those that are elected, those whose solutions hosts follow, and those whose log they do."""
    running = {name: host for name, host in world.hosts.items() if host.daemon}
    coordinators = {name: host.node.coordinator for name, host in running.items() if host.node.coordinator}
    replies = [host.agent.client.latest(world.raw_ns(name)) for name, host in running.items()]
    return (
        {name for name, each in coordinators.items() if each.election.is_leader},
        {reply.coordinator for reply in replies if reply and reply.target},
        {host.agent.replica.leader for host in running.values()},
    )


@pytest.mark.parametrize("fault", ["stop", "kill", "power_off"])
def test_both_jobs_move_together_through_a_failure_and_a_return(fault):
    world = settled(hosts=5, coordinators=3)
    for act, leader in ((getattr(world, fault), "h2"), (world.start, "h1")):
        act("h1")
        world.run(8)
        assert leaders(world) == ({leader},) * 3
    assert_sound(world.record)


@pytest.mark.parametrize("coordinators", [2, 3])
def test_a_standby_that_is_cut_off_from_the_leader_does_not_keep_taking_the_log(coordinators):
    world = settled(hosts=5, coordinators=coordinators)
    for name in ("h2", "h4"):
        world.path("h1", name).loss = world.path(name, "h1").loss = 1.0
    world.run(10)
    for _ in range(10):
        world.run(1)
        assert leaders(world) == ({"h1"},) * 3
    assert_sound(world.record)


@pytest.mark.parametrize("seed", range(10))
def test_hosts_that_restart_three_seconds_after_the_rest_are_no_partition(seed):
    world = FastWorld(Setup(hosts=7, seed=seed))
    world.run(6)
    for name in world.hosts:
        world.stop(name)
    for wait_s, names in ((2 + seed / 10, ["h1", "h2", "h3", "h4"]), (3, ["h5", "h6", "h7"])):
        world.run(wait_s)
        for name in names:
            world.start(name)
    world.run(4)
    assert "partition" not in opened(world)
