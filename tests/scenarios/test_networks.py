"""Full links evict nobody, a dead network is one incident, and every shared subnet is watched."""

import itertools

import pytest

from huygens._units import MS, US
from huygens.sim.world import Setup
from support.fast_world import FastWorld
from support.incidents import degrade, history, opened, still_open, story, watched
from support.worlds import SYNCED

SUBNET = "10.1.0.0-16"


def cut_network(world, network, loss=1.0, hosts=None):
    for ends in itertools.permutations(world.hosts, 2):
        if not hosts or not hosts.isdisjoint(ends):
            world.path(*ends, network).loss = loss


@pytest.mark.parametrize(
    ("direction", "full_ns", "loss", "shape"),
    [
        ("rx", 200 * US, 0.05, {}),
        ("rx", 300 * MS, 0.1, {}),
        ("rx", 5 * MS, 0.2, {"is_slow": True}),
        ("tx", 5 * MS, 0.2, {"is_slow": True}),
        ("tx", 5 * MS, 0.05, {"is_in_host": True}),
    ],
)
def test_a_full_link_is_congested_whatever_it_drops(direction, full_ns, loss, shape):
    world = watched(5)
    world.fill("h5", direction, full_ns, loss, **shape)
    world.run(20)
    assert still_open(world) == [f"host_congested h5 {direction}"]
    world.fill("h5", direction, 0)
    world.run(25)
    assert ([each for each in opened(world) if "suspect" not in each], still_open(world)) == (
        [f"host_congested h5 {direction}"],
        [],
    )


def test_more_loss_than_a_queue_explains_is_degraded():
    world = watched(5)
    world.fill("h5", "rx", 2 * MS)
    world.run(10)
    degrade(world, "h5", "rx", loss=0.35)
    world.run(20)
    assert still_open(world) == ["host_degraded h5 rx"]
    degrade(world, "h5", "rx", loss=0.0)
    world.run(25)
    assert still_open(world) == ["host_congested h5 rx"]


def test_a_queue_one_way_does_not_explain_loss_the_other_way():
    world = watched(5)
    world.fill("h5", "rx", 2 * MS, 0.05)
    degrade(world, "h5", "tx", loss=0.1)
    world.run(15)
    assert still_open(world) == ["host_degraded h5 tx"]


@pytest.mark.parametrize(("fault", "seconds"), [({}, 0.5), ({"extra_ns": 40 * MS}, 1), ({"loss": 0.3}, 2.5)])
def test_the_wait_for_a_silent_host_follows_its_paths(fault, seconds):
    world = watched(5)
    degrade(world, "h5", "both", **fault)
    world.run(10)
    world.power_off("h5")
    world.run(0.5 if fault else 0.3)
    assert "host_down h5" not in opened(world)
    world.run(seconds - (0.5 if fault else 0.3))
    assert "host_down h5" in opened(world)


@pytest.mark.parametrize("network", [0, 1])
@pytest.mark.parametrize("setup", [{"networks": ("front", "rail0")}, {"subnets": 1}], ids=["named", "found"])
@pytest.mark.thorough(keep=2)
def test_a_dead_network_is_one_incident_that_outlasts_restarts(setup, network):
    world = watched(5, timed=not network, **setup)  # the first carries the reports, which are then relayed
    cut_network(world, network)
    world.run(10)
    assert still_open(world) == ["network_down"]
    assert history(world)[-1].network == setup.get("networks", ("default", SUBNET))[network]
    for name in world.hosts if network else ():
        world.stop(name)
        world.start(name)
        world.run(2)
    cut_network(world, network, 0.0)
    cut_network(world, network, hosts={"h5"})  # one port is slower to come up
    world.run(5)
    cut_network(world, network, 0.0)
    world.run(30)
    assert [each for each in story(world) if "agent" not in each] == [
        "opened network_down",
        "recovered network_down",
    ]


def test_a_network_that_loses_half_of_its_hosts_is_not_passed_over():
    world = watched(12, networks=("front", "rail0"))
    cut_network(world, 1, hosts={f"h{number}" for number in range(6, 13)})
    world.run(10)
    assert opened(world) == ["network_down"]


def test_a_host_that_was_degraded_stays_so_while_its_network_is_down():
    world = watched(5, subnets=1)
    cut_network(world, 1, hosts={"h5"})
    world.run(10)
    cut_network(world, 1)
    world.run(30)
    assert still_open(world) == ["host_degraded h5 both", "network_down"]


def test_a_dead_nic_has_not_recovered_when_its_hosts_neighbours_are_replaced():
    world = FastWorld(Setup(hosts=8, coordinators=1, subnets=1), start=False)
    for name in ("h1", "h3", "h4", "h5"):
        world.start(name)
    world.readdress("h1", ["10.9.0.1"], 1)
    world.run(10)
    cut_network(world, 1, hosts={"h5"})
    world.run(12)
    for name in ("h6", "h7", "h8"):
        world.start(name)
    for name in ("h3", "h4"):
        world.stop(name)
        world.power_off(name)
    world.run(30)
    assert "host_degraded h5 both" in still_open(world, "h1")
    cut_network(world, 1, 0.0)
    world.run(50)
    assert "recovered host_degraded h5 both" in story(world, "h1")


def trains_a_round(world):
    return sum(1 / link.stride for host in world.hosts.values() for link in host.agent.links.established)


@pytest.mark.parametrize("subnets", [1, 8])
@pytest.mark.thorough(keep=1)
def test_shared_subnets_are_watched_with_no_more_probes(subnets):
    world = watched(16, subnets=subnets)
    world.run(10)
    assert trains_a_round(world) <= 8 * len(world.hosts)
    cut_network(world, subnets, hosts={"h7"})
    degrade(world, "h9", "rx", 1, loss=0.3)
    world.run(30)
    assert [each for each in opened(world) if "host" in each] in (
        ["host_degraded h7 both", "host_degraded h9 rx"],
        ["host_degraded h9 rx", "host_degraded h7 both"],
    )
    world.power_off("h12")
    world.run(0.5)
    assert "host_down h12" in still_open(world)


def test_a_subnet_that_few_hosts_share_is_watched():
    world = watched(40, subnets=1)
    sharing = {"h11", "h22", "h33", "h34"}
    for number, name in enumerate(sorted(world.hosts.keys() - sharing)):
        world.readdress(name, [f"10.{100 + number}.0.1"], 1)
    world.run(12)
    assert opened(world) == []
    cut_network(world, 1, hosts={"h22"})
    world.run(12)
    assert opened(world) == ["host_degraded h22 both"]


def test_a_host_that_keeps_only_a_found_subnet_is_degraded_and_stays_synced():
    world = watched(5, timed=True, subnets=1)
    degrade(world, "h5", "both", loss=1.0)
    assert world.run(15).states == SYNCED
    assert opened(world) == ["host_degraded h5 both"]


@pytest.mark.parametrize("phase_s", [0, 0.75, 1.5, 2.25])
def test_a_subnets_older_tcp_check_does_not_hide_a_new_firewall(phase_s):
    world = watched(5, subnets=2)
    world.run(5 + phase_s)
    world.hosts["h5"].tcp_firewall = "drop"
    world.run(1.6)
    world.kill("h5")
    world.run(5)
    assert opened(world) == ["host_suspect h5"]
