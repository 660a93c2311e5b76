"""What any bridge does, against a fake mesh and a scheduler that is a dictionary."""

import pytest

from huygens.bridges.bridge import Bridge, Node, Rules, SchedulerError
from huygens.testing import FakeMesh

NAMES = [f"n{number:02}" for number in range(20)]


class Scheduler:
    removes_nodes = True

    def __init__(self):
        self.all, self.leads, self.fails = dict.fromkeys(NAMES[:-1], Node(False)), True, False

    def nodes(self):
        return dict(self.all)

    def node(self, name):
        return self.all.get(name)

    def set_mark(self, name, mark):
        if self.fails:
            raise SchedulerError("it is busy")
        self.all[name] = Node(bool(mark), mark and mark.health)

    def lead(self):
        return self.leads

    def yield_lead(self):
        pass


class Rig:
    def __init__(self):
        self.mesh, self.scheduler, self.deeds = FakeMesh(NAMES), Scheduler(), []
        self.restart()

    def restart(self, **rules):
        rules = Rules(True, 3, False, False, False)._replace(**rules)
        self.bridge = Bridge(self.mesh.client(), self.scheduler, rules, self.deeds.append)

    def marks(self):
        self.bridge.reconcile()
        return {name: node.shows for name, node in self.scheduler.all.items() if node.is_marked}

    def members(self):
        self.marks()
        return {host.name for host in self.mesh.client().snapshot().hosts}

    def done(self):
        return [f"{deed.action} {deed.node}" for deed in self.deeds if deed.node]


@pytest.fixture
def rig():
    return Rig()


def test_only_what_a_controller_should_act_on_is_marked(rig):
    for kind in ("host_suspect", "agent_lost", "agent_stopped", "clock_unsynced", "host_restarted"):
        rig.mesh.open_incident(kind, "n01")
    rig.mesh.open_incident("path_down", "n02", peer="n03")
    rig.mesh.open_incident("host_degraded", "n04", causes=["delay"])
    rig.mesh.open_incident("host_degraded", "n05", causes=["delay", "loss"])
    rig.mesh.client().drain("n06")
    assert rig.marks() == {"n05": "degraded", "n06": "draining"}
    rig.restart(on_delay=True)
    assert rig.marks() == {"n04": "degraded", "n05": "degraded", "n06": "draining"}


@pytest.mark.parametrize(
    ("cap", "is_percent", "count"), [(2, False, 2), (10, True, 1), (1, True, 1), (0, True, 0)]
)
def test_the_cap_holds_through_restarts_and_goes_to_the_gravest(rig, cap, is_percent, count):
    rig.mesh.open_incident("host_degraded", "n01")
    incidents = [rig.mesh.open_incident("host_down", name) for name in NAMES[2:6]]
    for _ in range(2):
        rig.restart(cap=cap, cap_is_percent=is_percent)
        assert rig.marks() == dict.fromkeys(NAMES[2 : 2 + count], "down")
    rig.mesh.resolve_incident(incidents[0])
    assert rig.marks() == dict.fromkeys(NAMES[3 : 3 + count], "down")
    assert rig.done().count("hold n01") == 2


def test_a_mark_outlasts_restarts_doubt_and_partitions(rig):
    down = rig.mesh.open_incident("host_down", "n01")
    assert rig.marks() == {"n01": "down"}
    rig.restart()
    rig.mesh.set_stale()
    assert not rig.bridge.reconcile()
    rig.mesh.set_stale(False)
    lost = rig.mesh.open_incident("agent_lost", "n01")
    rig.mesh.resolve_incident(down)
    assert rig.marks() == {"n01": "down"}
    split = rig.mesh.open_incident("partition")
    rig.mesh.resolve_incident(lost)
    rig.mesh.open_incident("host_down", "n02")
    assert rig.marks() == {"n01": "down"}
    rig.mesh.resolve_incident(split)
    assert rig.marks() == {"n02": "down"}
    assert rig.done() == ["mark n01", "clear n01", "mark n02"]


def test_a_dry_run_and_a_standby_change_nothing(rig):
    rig.restart(applies=False, forgets_unknown=True)
    down = rig.mesh.open_incident("host_down", "n01")
    rig.mesh.open_incident("host_down", "n19")
    assert rig.marks() == rig.marks() == {}
    rig.mesh.resolve_incident(down)
    assert rig.members() == set(NAMES)
    assert rig.done() == ["forget n19", "mark n01", "clear n01"]
    rig.restart(forgets_unknown=True)
    rig.scheduler.leads = False
    rig.mesh.open_incident("host_down", "n01")
    assert (rig.marks(), rig.members()) == ({}, set(NAMES))


def test_a_change_that_fails_is_tried_again(rig):
    rig.scheduler.fails = True
    rig.mesh.open_incident("host_down", "n01")
    assert not rig.bridge.reconcile()
    rig.scheduler.fails = False
    assert rig.marks() == {"n01": "down"}


def test_only_a_silent_host_that_was_a_node_is_forgotten(rig):
    rig.marks()
    del rig.scheduler.all["n01"], rig.scheduler.all["n02"]
    for name in ("n01", "n03", "n19"):
        rig.mesh.open_incident("host_down", name)
    rig.marks()
    assert set(NAMES) - rig.members() == {"n01"}
