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
    requests.add("incident_history")
    assert isinstance(fake, kind)
    assert inherited == {"close", "since", "stamp", "wait_sync"} | requests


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
