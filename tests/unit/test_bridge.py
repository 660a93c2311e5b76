"""What any bridge does, against a fake mesh and a scheduler that is a dictionary."""

import pytest

from huygens.bridges.bridge import Bridge, BridgeOptions
from huygens.bridges.scheduler import NodeState, SchedulerError
from huygens.testing import FakeMesh

NAMES = [f"n{number:02}" for number in range(20)]


class Record:
    names, fails = frozenset(), False

    def read(self):
        if self.fails:
            raise SchedulerError("it is forbidden")
        return set(self.names)

    def write(self, names):
        self.names = frozenset(names)


class Scheduler:
    problem = None

    def __init__(self):
        self.all, self.is_leader, self.fails = dict.fromkeys(NAMES[:-1], NodeState(False)), True, False
        self.record, self.most_marked = Record(), 0

    def nodes(self, hosts):
        return dict(self.all)

    def node(self, name):
        return self.all.get(name)

    def set_mark(self, name, mark):
        if self.fails:
            raise SchedulerError("it is busy")
        self.all[name] = NodeState(bool(mark), mark and mark.health)
        self.most_marked = max(self.most_marked, sum(node.is_marked for node in self.all.values()))
        return self.all[name]

    def try_lead(self):
        return self.is_leader

    def resign(self):
        pass


class Harness:
    def __init__(self):
        self.mesh, self.scheduler, self.actions = FakeMesh(NAMES), Scheduler(), []
        self.restart()

    def restart(self, **rules):
        rules = BridgeOptions(True, 3, False, False, False)._replace(**rules)
        self.bridge = Bridge(self.mesh.client(), self.scheduler, rules, self.actions.append)

    def marks(self):
        self.bridge.reconcile()
        return {name: node.marked_health for name, node in self.scheduler.all.items() if node.is_marked}

    def members(self):
        self.marks()
        return {host.name for host in self.mesh.client().snapshot().hosts}

    def done(self):
        return [f"{action.action} {action.node}" for action in self.actions if action.node]


@pytest.fixture
def harness():
    return Harness()


def test_only_what_a_controller_should_act_on_is_marked(harness):
    for kind in ("host_suspect", "agent_lost", "agent_stopped", "clock_unsynced", "host_restarted"):
        harness.mesh.open_incident(kind, "n01")
    harness.mesh.open_incident("path_down", "n02", peer="n03")
    harness.mesh.open_incident("host_degraded", "n04", causes=["delay"])
    harness.mesh.open_incident("host_degraded", "n05", causes=["delay", "loss"])
    harness.mesh.client().drain("n06")
    harness.mesh.open_incident("host_congested", "n07", causes=["delay"])
    harness.mesh.open_incident("host_left", "n08")
    harness.mesh.open_incident("network_down", network="default")
    harness.restart(cap=9)
    assert harness.marks() == {"n05": "degraded", "n06": "draining"}
    harness.restart(cap=9, on_delay=True)
    assert harness.marks() == {"n04": "degraded", "n05": "degraded", "n06": "draining", "n07": "degraded"}
    harness.restart(cap=9)
    assert harness.marks() == {"n05": "degraded", "n06": "draining"}


def test_a_cause_marks_nobody_and_a_host_down_is_marked_once_whatever_its_parent(harness):
    mesh = harness.mesh
    harness.restart(on_delay=True)
    for kind in ("fabric_down", "fabric_degraded", "fabric_congested"):
        link = mesh.open_incident(kind, hop=["10.0.0.1", "10.0.0.2"], hosts=NAMES)
        mesh.open_incident("path_down", "n03", peer="n04", parent=link)
    rack = mesh.open_incident("group_down", group="rack=r1", hosts=["n01", "n02"])
    assert harness.marks() == {}
    down = mesh.open_incident("host_down", "n01", parent=rack)
    for parent in (rack, None, rack):
        mesh.set_parent(down, parent)
        assert harness.marks() == {"n01": "down"}
    assert len(harness.done()) == 1


@pytest.mark.parametrize(
    ("cap", "is_percent", "count"), [(2, False, 2), (10, True, 1), (1, True, 1), (0, True, 0)]
)
def test_the_cap_holds_through_restarts_and_goes_to_the_most_severe(harness, cap, is_percent, count):
    harness.mesh.open_incident("host_degraded", "n01")
    incidents = [harness.mesh.open_incident("host_down", name) for name in NAMES[2:6]]
    for _ in range(2):
        harness.restart(cap=cap, cap_is_percent=is_percent)
        assert harness.marks() == dict.fromkeys(NAMES[2 : 2 + count], "down")
    harness.mesh.resolve_incident(incidents[0])
    assert harness.marks() == dict.fromkeys(NAMES[3 : 3 + count], "down")
    assert harness.done().count("hold n01") == 2


def test_a_host_that_dies_later_takes_the_place_of_the_least_severe_mark(harness):
    mesh = harness.mesh
    mesh.client().drain("n01")
    mesh.open_incident("host_degraded", "n02")
    degraded = mesh.open_incident("host_degraded", "n03")
    harness.marks()
    mesh.open_incident("agent_lost", "n03"), mesh.resolve_incident(degraded)
    mesh.open_incident("host_degraded", "n04")
    assert set(harness.marks()) == {"n01", "n02", "n03"}
    downs = []
    for name, kept in (("n11", {"n01", "n02"}), ("n12", {"n01"}), ("n13", set())):
        downs.append(mesh.open_incident("host_down", name))
        assert set(harness.marks()) == kept | set(NAMES[11 : 11 + len(downs)])
    mesh.open_incident("host_down", "n10")
    assert set(harness.marks()) == {"n11", "n12", "n13"}
    mesh.resolve_incident(downs[0]), mesh.resolve_incident(downs[1])
    assert harness.marks() == {"n01": "draining", "n10": "down", "n13": "down"}
    assert harness.scheduler.most_marked == 3


def test_no_mark_is_cleared_for_a_node_that_cannot_take_its_place(harness):
    harness.restart(cap=1)
    harness.mesh.client().drain("n01")
    harness.marks()
    listed = dict(harness.scheduler.all)
    harness.scheduler.nodes = lambda hosts: listed
    harness.scheduler.all["n02"] = NodeState(False, is_held=True)
    harness.mesh.open_incident("host_down", "n02")
    assert harness.marks() == {"n01": "draining"}
    assert "clear n01" not in harness.done()


def test_the_marks_of_hosts_that_left_or_were_forgotten_stay_outside_the_cap(harness):
    harness.restart(cap=2)
    harness.mesh.open_incident("host_down", "n01")
    harness.mesh.client().drain("n02")
    harness.marks()
    harness.mesh.client().forget("n01")
    harness.mesh.open_incident("host_left", "n02")
    for name in ("n03", "n04", "n05"):
        harness.mesh.open_incident("host_down", name)
    assert harness.marks() == {"n01": "down", "n02": "draining", "n03": "down", "n04": "down"}


def test_a_mark_survives_restarts_unknown_health_and_partitions(harness):
    down = harness.mesh.open_incident("host_down", "n01")
    assert harness.marks() == {"n01": "down"}
    harness.restart()
    harness.mesh.set_stale()
    assert not harness.bridge.reconcile()
    harness.mesh.set_stale(False)
    lost = harness.mesh.open_incident("agent_lost", "n01")
    harness.mesh.resolve_incident(down)
    assert harness.marks() == {"n01": "down"}
    split = harness.mesh.open_incident("partition")
    harness.mesh.resolve_incident(lost)
    harness.mesh.open_incident("host_down", "n02")
    assert harness.marks() == {"n01": "down"}
    harness.mesh.resolve_incident(split)
    assert harness.marks() == {"n02": "down"}
    assert harness.done() == ["mark n01", "clear n01", "mark n02"]


def test_a_dry_run_and_a_standby_change_nothing(harness):
    harness.restart(apply=False, forgets_unknown=True)
    down = harness.mesh.open_incident("host_down", "n01")
    harness.mesh.open_incident("host_down", "n19")
    assert harness.marks() == harness.marks() == {}
    harness.mesh.resolve_incident(down)
    assert harness.members() == set(NAMES)
    assert harness.done() == ["forget n19", "mark n01", "clear n01"]
    assert not harness.scheduler.record.names
    harness.restart(forgets_unknown=True)
    harness.scheduler.is_leader = False
    harness.mesh.open_incident("host_down", "n01")
    assert (harness.marks(), harness.members()) == ({}, set(NAMES))


def test_a_change_that_fails_is_tried_again(harness):
    harness.scheduler.fails = True
    harness.mesh.open_incident("host_down", "n01")
    assert not harness.bridge.reconcile()
    harness.scheduler.fails = False
    assert harness.marks() == {"n01": "down"}


def test_a_record_that_cannot_be_read_stops_no_mark(harness):
    harness.scheduler.record.fails = True
    harness.mesh.open_incident("host_down", "n01")
    assert harness.marks() == {"n01": "down"}
    assert any("it is forbidden" in action.why for action in harness.actions)


@pytest.mark.parametrize("was_away", [False, True])
def test_only_a_silent_host_that_was_a_node_is_forgotten(harness, was_away):
    harness.marks()
    del harness.scheduler.all["n01"], harness.scheduler.all["n02"], harness.scheduler.all["n04"]
    if was_away:
        harness.restart()
    harness.mesh.open_incident("host_left", "n04")
    for name in ("n01", "n03", "n19"):
        harness.mesh.open_incident("host_down", name)
    harness.marks()
    assert set(NAMES) - harness.members() == {"n01", "n04"}
