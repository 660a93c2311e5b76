"""A three-tier fabric with bursts of traffic and a few bad hosts, as make bench-fabric has it but smaller."""

import dataclasses

import pytest

from huygens.core.fabric import monitor
from support.fabric_model.mesh import Mesh
from support.fabric_model.wiring import Link, Shape

SHAPE = Shape(pods=4, racks_per_pod=4, hosts_per_rack=16, spines=2, cores=2)
UP, DOWN, TOP = Link("leaf1", "spine1"), Link("spine4", "leaf6"), Link("spine1", "core2")


def warm(**shape):
    mesh = Mesh(1, SHAPE._replace(**shape))
    mesh.run(15)
    return mesh


def spoil(mesh, links, for_s, **fault):
    mesh.spoil([mesh.wiring.port_of[each] for each in links], for_s, **fault)


def opened(mesh):
    return sorted(mesh.gist(each.incident) for each in mesh.leader.opened)


@pytest.mark.thorough
def test_bursts_and_bad_hosts_are_no_fault_of_the_fabric():
    mesh = warm()
    mesh.run(200)
    assert (opened(mesh), mesh.lost > 100) == ([], True)


def test_lossy_bursts_in_quick_succession_are_no_bad_link():
    mesh = warm()
    for _ in range(4):
        spoil(mesh, [UP], 2, loss=0.05, queue_ms=0.25)
        mesh.run(3)
    mesh.run(10)
    assert opened(mesh) == []


@pytest.mark.parametrize("answers", ["inbound", "outbound", "loopback"])
@pytest.mark.thorough(keep=1)
def test_three_faults_at_once_are_each_named_and_resolve(answers):
    mesh = warm(answers=answers)
    spoil(mesh, [UP], 25, loss=0.01)
    spoil(mesh, [DOWN], 25, queue_ms=2)
    spoil(mesh, [TOP], 25, loss=1)
    mesh.run(60)
    assert opened(mesh) == [
        "fabric_congested spine4 leaf6 tx",
        "fabric_degraded leaf1 spine1 tx",
        "fabric_down spine1 core2 tx",
    ]
    assert not mesh.leader.log.open


def test_a_topology_that_is_built_over_several_seconds_is_the_same(monkeypatch):
    monkeypatch.setattr(monitor, "FABRIC", dataclasses.replace(monitor.FABRIC, staged_flows_per_step=1))
    mesh = Mesh(1, SHAPE)
    mesh.run(3)
    assert not mesh.leader.monitor.links([])
    mesh.run(12)
    monkeypatch.undo()
    staged, at_once = ({tuple(each.hop) for each in one.leader.monitor.links([])} for one in (mesh, warm()))
    assert staged == at_once != set()


def test_one_of_two_parallel_cables_is_named():
    mesh = warm(parallel=2)
    spoil(mesh, [bad := TOP._replace(cable=1)], 20, loss=0.03)
    mesh.run(20)
    assert [mesh.links_of(each.incident) for each in mesh.leader.opened] == [{bad}]


@pytest.mark.parametrize(("fault", "kind"), [({"loss": 1}, "down"), ({"loss": 0.02}, "degraded")])
def test_a_switch_is_one_incident(fault, kind):
    mesh = warm()
    spoil(mesh, [each for each in mesh.wiring.links if each.head == "core2"], 25, **fault)
    mesh.run(25)
    assert opened(mesh) == [f"fabric_{kind} core2"]


def test_a_cable_that_fails_in_one_direction_and_then_the_other_is_one_incident():
    mesh = warm()
    spoil(mesh, [TOP], 15, loss=0.05)
    mesh.run(15)
    spoil(mesh, [Link(TOP.head, TOP.tail)], 25, loss=0.05)
    mesh.run(25)
    assert len(opened(mesh)) == 1
    assert list(map(mesh.gist, mesh.leader.log.open.values())) == ["fabric_degraded spine1 core2 both"]


def test_a_loss_that_the_longest_window_takes_for_bursts_resolves_as_soon_as_any():
    mesh = warm(pods=2, racks_per_pod=3, hosts_per_rack=4)
    spoil(mesh, [UP], 44, loss=0.05)
    mesh.run(44 + 22)
    assert (opened(mesh), mesh.leader.log.open) == (["fabric_degraded leaf1 spine1 tx"], {})


def test_a_black_hole_that_eases_to_loss_changes_its_kind():
    mesh = warm()
    spoil(mesh, [TOP], 5, loss=1)
    spoil(mesh, [TOP], 40, loss=0.05)
    mesh.run(35)
    assert list(map(mesh.gist, mesh.leader.log.open.values())) == ["fabric_degraded spine1 core2 tx"]
