"""The methods that only a fake mesh has. tests/daemons/test_contract.py compares it with a real one."""

import pytest

import huygens
from huygens.testing import FakeMesh


@pytest.mark.parametrize("kind", [huygens.Client, huygens.AsyncClient])
def test_no_call_is_left_to_look_for_a_daemon(kind):
    mesh = FakeMesh()
    fake = mesh.client() if kind is huygens.Client else mesh.async_client()
    inherited = {
        name for name in dir(kind) if name[0] != "_" and getattr(type(fake), name) is getattr(kind, name)
    }
    requests = {"delay", "delays", "drain", "forget", "snapshot", "status", "undrain", "watch"}
    requests |= {"incident_history", "fabric", "trace"}
    assert isinstance(fake, kind)
    assert inherited == {"close", "commit_wait", "since", "stamp", "wait_sync"} | requests


def test_delays_and_states():
    mesh = FakeMesh(["a", "b"])
    client = mesh.client()
    mesh.set_delay("a", "b", 5_000_000, loss=0.1)
    there, back = client.delays()
    assert (there.p99_ns, there.samples / there.sent, back.p99_ns) == (5_000_000, 0.9, 10_000)
    mesh.set_state("a", "unsynced")
    assert (client.delay("a", "b").p50_ns, client.delay("a", "b").loss) == (None, 0.1)
    assert mesh.client("b").since(client.stamp()) is None
    with pytest.raises(huygens.NotSynced):
        client.time_ns()
    mesh.set_state("a", "starting")
    assert client.status().timescale is None
    with pytest.raises(huygens.Timeout):
        client.wait_sync(timeout=0)


def test_incidents_and_gaps():
    mesh = FakeMesh(["a", "b"])
    client = mesh.client()
    before = client.snapshot()
    incident = mesh.open_incident("host_degraded", "b", direction="rx", causes=["loss"])
    mesh.open_incident("host_restarted", "a")
    restarted, degraded = client.snapshot().hosts
    assert (restarted.health, degraded.health) == ("healthy", "degraded")
    assert restarted.boot_id != before.hosts[0].boot_id
    mesh.resolve_incident(incident)
    *_, last = client.watch(before.cursor, timeout=0)
    assert (last.incident, last.resolution, last.direction, last.causes) == (
        incident,
        "recovered",
        "rx",
        ("loss",),
    )
    mesh.expire_cursors()
    with pytest.raises(huygens.CursorExpired):
        next(client.watch(last.cursor))
    for wrong in (
        ("path_down", "a"),
        ("partition", "a"),
        ("host_down",),
        ("network_down", "a"),
        ("host_gone", "a"),
    ):
        with pytest.raises(ValueError, match=r"takes|not a valid"):
            mesh.open_incident(*wrong)


def test_a_host_that_left_has_only_that_incident_and_can_be_forgotten():
    mesh = FakeMesh(["a", "b"])
    for kind in ("host_congested", "agent_stopped", "host_left"):
        mesh.open_incident(kind, "b")
    assert [each.kind for each in mesh.client().snapshot().incidents] == ["host_left"]
    mesh.client().forget("b")
    assert mesh.client().status().hosts == ["a"]


def test_causes_and_their_symptoms():
    mesh = FakeMesh(["a", "b", "c"])
    client = mesh.client()
    cursor = client.snapshot().cursor
    link = mesh.open_incident("fabric_degraded", hop=("s1", "s2"), hosts=["a"])
    rack = mesh.open_incident("group_down", group="rack=r1", hosts=["c", "b"])
    down = mesh.open_incident("host_down", "b", parent=rack)
    mesh.set_parent(down, None)
    fabric, group, opened, updated = client.watch(cursor, timeout=0)
    assert (fabric.hop, fabric.direction, fabric.network) == (["s1", "s2"], "tx", "default")
    assert (group.host, group.network, group.group, group.hosts) == (None, None, "rack=r1", ["b", "c"])
    assert (opened.parent, updated.phase, updated.incident, updated.parent) == (rack, "updated", down, None)
    assert [each.health for each in client.snapshot().hosts] == ["healthy", "down", "healthy"]
    assert [(each.hop, each.incident) for each in client.fabric()] == [(["s1", "s2"], link)]


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("fabric_down", {"host": "a"}),
        ("fabric_down", {"hop": "s1"}),
        ("fabric_down", {"hop": ["s1"]}),
        ("fabric_down", {"hop": ["s1", "s2"], "switch": "s1"}),
        ("group_down", {"hosts": ["a"]}),
        ("group_down", {"group": "rack=r1"}),
        ("group_down", {"group": "r1", "hosts": ["a"]}),
        ("host_down", {"host": "a", "group": "rack=r1"}),
        ("host_down", {"host": "a", "parent": "none"}),
    ],
)
def test_an_incident_that_no_mesh_would_open_is_refused(kind, fields):
    with pytest.raises(ValueError, match=r"takes|is open"):
        FakeMesh(["a"]).open_incident(kind, **fields)


def test_links_and_routes():
    mesh = FakeMesh(["a", "b"])
    client = mesh.client()
    assert (client.fabric(), [each.hops for each in client.trace("a", "b")]) == ([], [[]])
    for spine in ("spine1", "spine2"):
        mesh.add_route("a", "b", ["leaf1", spine, "leaf2"])
    mesh.set_link(["spine2", "leaf2"], loss=0.05, queue_ns=1_000_000)
    worst, *others = client.fabric()
    assert (worst.hop, worst.tiers, worst.loss, len(others)) == (["spine2", "leaf2"], [2, 1], 0.05, 3)
    routes = [(each.hops[1], each.loss, each.delay_ns) for each in client.trace("a", "b", timeout=1)]
    assert routes == [("spine2", 0.05, 1_010_000), ("spine1", 0, 10_000)]
    switch = mesh.open_incident("fabric_down", switch="spine1")
    assert [each.incident for each in client.fabric()] == [switch, switch, None, None]
    with pytest.raises(huygens.UnknownHost):
        client.trace("a", "z")
    mesh.set_stale()
    with pytest.raises(huygens.Unavailable):
        client.fabric()
