"""What any bridge does, against a fake mesh and a scheduler that is a dictionary."""

import pytest

from huygens.bridges.bridge import Bridge, BridgeOptions, NodeState, SchedulerError
from huygens.testing import FakeMesh

NAMES = [f"n{number:02}" for number in range(20)]


class Scheduler:
    removes_nodes = True

    def __init__(self):
        self.all, self.is_leader, self.fails = dict.fromkeys(NAMES[:-1], NodeState(False)), True, False

    def nodes(self):
        return dict(self.all)

    def node(self, name):
        return self.all.get(name)

    def set_mark(self, name, mark):
        if self.fails:
            raise SchedulerError("it is busy")
        self.all[name] = NodeState(bool(mark), mark and mark.health)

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
    assert harness.marks() == {"n05": "degraded", "n06": "draining"}
    harness.restart(on_delay=True)
    assert harness.marks() == {"n04": "degraded", "n05": "degraded", "n06": "draining"}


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


def test_only_a_silent_host_that_was_a_node_is_forgotten(harness):
    harness.marks()
    del harness.scheduler.all["n01"], harness.scheduler.all["n02"]
    for name in ("n01", "n03", "n19"):
        harness.mesh.open_incident("host_down", name)
    harness.marks()
    assert set(NAMES) - harness.members() == {"n01"}
