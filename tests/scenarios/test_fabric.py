"""One fault of the fabric is one incident, which names the link and evicts nobody."""

import itertools

import pytest

from huygens._units import MS
from huygens.core.protocol.messages import Query
from huygens.core.queries.answers import read_fabric
from huygens.sim.network import Fabric
from huygens.sim.world import Setup, World
from support.fabrics import FAST, causes, gist, repair, run_until, spoil, traced
from support.incidents import degrade, history, log

UP, DOWN = ("leaf1", "spine1"), ("spine2", "leaf2")


def links(world, asker="h3"):
    return read_fabric(world.ask(asker, Query(int(world.now_ns), "fabric")).data)


def moves(world):
    return {
        (name, link.name): host.agent.transport.session_to(link.route).flow
        for name, host in world.hosts.items()
        for link in host.agent.links.all.values()
    }


@pytest.mark.parametrize("answers", ["inbound", "outbound", "loopback"])
@pytest.mark.thorough(keep=1)
def test_a_link_is_named_whichever_address_its_switches_answer_from(answers):
    world = traced(answers=answers)
    assert (causes(world), set(moves(world).values())) == ([], {0})
    spoil(world, DOWN, loss=1.0)
    assert run_until(world, lambda: causes(world), 10) <= 3
    world.run(4)
    assert all(host.read(world.now_ns).state == "synced" for host in world.hosts.values())
    repair(world)
    spoil(world, UP, loss=0.05)
    assert run_until(world, lambda: causes(world)[1:], 30) <= 20
    assert causes(world) == ["fabric_down spine2 leaf2 tx", "fabric_degraded leaf1 spine1 tx"]
    assert history(world)[-1].hosts == ["h3", "h6"]


@pytest.mark.thorough
def test_a_queue_is_named_and_the_clock_leaves_it():
    world = traced()
    spoil(world, UP, queue_ns=2 * MS, loss=0.05)
    assert run_until(world, lambda: causes(world), 30) <= 15
    world.run(8)
    worst, *others = links(world)
    assert (worst.hop, worst.incident) == (history(world)[0].hop, history(world)[0].incident)
    assert (worst.queue_ns, worst.loss) == (pytest.approx(2 * MS, rel=0.2), pytest.approx(0.05, rel=0.5))
    assert [(each.queue_ns, each.loss) for each in others] == [(0, 0)] * 11
    assert all(link.health.delay.delay_ns < MS / 10 for link in world.hosts["h1"].agent.links.all.values())
    repair(world)
    assert causes(world) == ["fabric_congested leaf1 spine1 tx"]


@pytest.mark.parametrize("answers", ["inbound", "outbound"])
@pytest.mark.thorough(keep=1)
def test_a_cable_and_a_switch_are_one_incident_each(answers):
    world = traced(answers=answers)
    spoil(world, UP, UP[::-1], loss=1.0)
    world.run(8)
    repair(world)
    spoil(world, *((f"leaf{rack}", "spine2") for rack in (1, 2, 3)), loss=1.0)
    world.run(8)
    assert causes(world) in (
        ["fabric_down leaf1 spine1 both", "fabric_down spine2"],
        ["fabric_down spine1 leaf1 both", "fabric_down spine2"],
    )


def test_links_that_the_same_flows_cross_are_both_named():
    world = traced(4, racks=2)
    spoil(world, UP, loss=1.0)
    world.run(5)
    (event,) = history(world)
    others = [world.network.clos.switch_at[each] for each in event.evidence["alternatives"].split(" -> ")]
    assert {gist(world, event), "fabric_down {} {} tx".format(*others)} == {
        "fabric_down leaf1 spine1 tx",
        "fabric_down spine1 leaf2 tx",
    }


@pytest.mark.parametrize(
    ("labels", "fault", "cause", "words"),
    [
        (True, {"loss": 1.0}, "fabric_down rack=r1 tx", "of the routes from rack r1 to rack r2, rack r3"),
        (True, {"loss": 0.2}, "fabric_degraded rack=r1 tx", "of the routes from rack r1 to rack r2, rack r3"),
        (False, {"queue_ns": MS}, "fabric_congested", "of the routes from h3"),
    ],
)
@pytest.mark.thorough(keep=1)
def test_where_no_hop_answers_it_says_what_is_known(labels, fault, cause, words):
    world = traced(spines=4, answers="none", labels=labels, seconds=9)
    spoil(world, UP, **fault)
    world.run(20)
    assert causes(world) == [cause]
    assert words in history(world)[-1].evidence["summary"]
    assert set(history(world)[-1].hosts) <= {"h3", "h6"}
    assert 0.15 < history(world)[-1].evidence["share"] < 0.4


@pytest.mark.thorough
def test_a_black_hole_that_is_there_from_the_start_keeps_no_host_out():
    world = traced(faults={DOWN: {"loss": 1.0}, DOWN[::-1]: {"loss": 1.0}}, seconds=35)
    assert all(host.read(world.now_ns).state == "synced" for host in world.hosts.values())
    assert [each.kind for each in log(world).open.values()] == ["fabric_down"]
    assert not [each for each in causes(world) if each.startswith(("host_", "agent_"))]


@pytest.mark.thorough
def test_a_host_is_blamed_for_what_is_common_to_its_routes_even_beside_a_bad_link():
    world = traced()
    spoil(world, UP, loss=0.1)
    world.run(15)
    degrade(world, "h6", "tx", loss=0.06)
    world.run(12)
    world.power_off("h5")
    world.run(1)
    assert [each for each in causes(world) if "suspect" not in each] == [
        "fabric_degraded leaf1 spine1 tx",
        "host_degraded h6 tx",
        "host_down h5",
    ]


@pytest.mark.thorough
def test_with_a_single_route_the_paths_are_symptoms():
    world = traced(spines=1)
    spoil(world, UP, loss=0.08)
    world.run(22)
    (cause,) = causes(world)
    parents = {each.parent for each in history(world) if each.kind == "path_degraded"}
    assert (cause.split()[0], parents) == ("fabric_degraded", {history(world)[0].incident})


@pytest.mark.thorough
def test_new_routes_are_noticed():
    world = traced()
    world.network.rehash()
    world.run(25)
    spoil(world, DOWN, loss=1.0)
    world.run(6)
    assert causes(world) == ["fabric_down spine2 leaf2 tx"]


@pytest.mark.thorough
def test_new_routes_during_a_black_hole_blame_no_other_link():
    world = traced()
    spoil(world, UP, loss=1.0)
    world.run(3)
    world.network.rehash()
    world.run(14)
    assert [(each.phase, gist(world, each)) for each in history(world) if each.phase != "updated"] == [
        ("opened", "fabric_down leaf1 spine1 tx")
    ]


@pytest.mark.thorough
def test_a_rolling_restart_during_a_black_hole_keeps_its_incident():
    world = traced(4)
    spoil(world, DOWN, loss=1.0)
    for name in world.hosts:
        world.run(5)
        world.stop(name)
        world.start(name)
    world.run(12)
    assert [each for each in causes(world) if "fabric" in each] == ["fabric_down spine2 leaf2 tx"]
    assert [each.kind for each in log(world).open.values()] == ["fabric_down"]


@pytest.mark.thorough
def test_three_tiers():
    world = traced(8, racks=4, pods=2, seconds=30)
    names = world.network.clos.switch_at
    assert {tuple(map(names.get, each.hop)) for each in links(world)} == {
        hop for cable in world.network.clos.cables for hop in itertools.permutations(cable)
    }
    assert len({name for each in links(world) for name in each.switches}) == 12
    spoil(world, ("spine2", "leaf3"), loss=1.0)
    world.run(4)
    assert causes(world) == ["fabric_down spine2 leaf3 tx"]


@pytest.mark.parametrize(("labels", "rack", "watcher"), [(True, 1, "h2"), (False, 2, "h3")])
@pytest.mark.thorough(keep=1)
def test_a_rack_that_is_cut_off_is_one_incident(labels, rack, watcher):
    """The second holds the leader."""
    world = traced(9, labels=labels, seconds=9)
    hosts = [name for name in world.hosts if int(name[1:]) % 3 == rack - 1]
    spoil(
        world,
        *(hop for each in "12" for hop in itertools.permutations((f"leaf{rack}", f"spine{each}"))),
        loss=1.0,
    )
    world.run(10)
    group, *downs = log(world, watcher).open.values()
    assert (group.hosts, group.group) == (hosts, "rack=r1" if labels else "router=100.100.2.1")
    assert sorted((each.kind, each.host, each.parent) for each in downs) == [
        ("host_down", each, group.incident) for each in hosts
    ]
    repair(world, name=watcher)
    assert causes(world, watcher) == [f"group_down {group.group}"]


@pytest.mark.thorough
def test_a_host_that_stays_down_after_its_rack_returns_pages_by_itself():
    world = traced(9, labels=True, seconds=7)
    for name in ("h3", "h6", "h9"):
        world.power_off(name)
    world.run(8)
    world.start("h3")
    world.start("h6")
    world.run(25)
    assert [(each.kind, each.host, each.parent) for each in log(world, "h2").open.values()] == [
        ("host_down", "h9", None)
    ]


def test_half_of_the_mesh_is_a_partition_even_if_it_is_one_rack():
    world = traced(8, racks=2, labels=True, seconds=7)
    for name in ("h2", "h4", "h6", "h8"):
        world.power_off(name)
    world.run(8)
    assert causes(world) == ["partition"]


def test_a_link_that_drops_only_large_packets_is_no_hosts_fault():
    world = traced(spines=2, seconds=9)
    spoil(world, UP, mtu=1400)
    for link in world.hosts["h3"].agent.links.all.values():  # all of h3's routes happen to cross it
        ends = link.route.local, link.route.remote
        crossing = [flow for flow in range(1, 17) if world.network.crosses(*ends, flow, UP)]
        world.hosts["h3"].agent.transport.session_to(link.route).flow = next(iter(crossing), 0)
    world.run(20)
    assert {each.split()[0] for each in causes(world)} == {"path_degraded"}


def test_a_cable_that_two_networks_share_pages_once():
    world = World(Setup(hosts=4, fabric=Fabric(2, 2, **FAST), alarms=True, networks=("default", "roce")))
    world.run(20)
    spoil(world, UP, loss=1.0)
    world.run(12)
    first, second = log(world).open.values()
    assert (first.parent, second.parent) == (None, first.incident)
    assert (first.hop, {first.network, second.network}) == (second.hop, {"default", "roce"})
