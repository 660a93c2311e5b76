"""What `watch`, `status`, `check` and `top` print about the incidents of a fake mesh."""

import json
import threading

import pytest
from click.testing import CliRunner

from huygens._json import rfc3339
from huygens._types import HostClock
from huygens._units import SECOND
from huygens.cli import failures, status
from huygens.cli.incident_text import event_line
from huygens.cli.top.ranking import rank
from huygens.cli.top.screen import ViewState, draw
from huygens.cli.watch import watch
from huygens.testing import FakeMesh


@pytest.fixture
def mesh():
    return FakeMesh(["a", "b", "c"])


def run(mesh, command, arguments=""):
    return CliRunner().invoke(command, arguments, obj=mesh.client("a"))


def test_since_lists_what_was_open_in_the_period_with_its_times(mesh):
    start_ns = mesh.client().time_ns()
    mesh.resolve_incident(mesh.open_incident("host_down", "a"))
    ended = mesh.open_incident("host_left", "b")
    mesh.advance(60)
    mesh.open_incident("host_draining", "c")
    mesh.advance(3 * 3600)
    mesh.resolve_incident(ended)
    mesh.advance(60)
    done = run(mesh, watch, "--since 2h --timeout 0")
    first, second, third = (rfc3339(start_ns + seconds * SECOND)[:23] for seconds in (0, 60, 10_860))
    assert (done.exit_code, done.stderr) == (0, "")
    assert done.stdout.splitlines() == [
        f"{first}Z  opened      host_left b",
        f"{second}Z  opened      host_draining c by manual",
        f"{third}Z  recovered   host_left b",
    ]
    longer = run(mesh, watch, "--since 1d --timeout 0")
    assert (longer.stdout.count("host_down a"), f"complete only since {first}Z" in longer.stderr) == (2, True)


def test_since_goes_on_watching(mesh):
    incident = mesh.open_incident("host_down", "b")
    threading.Timer(0.1, mesh.resolve_incident, [incident]).start()
    lines = run(mesh, watch, "--since 2h --timeout 1 --json").stdout.splitlines()
    assert [json.loads(line)["phase"] for line in lines] == ["opened", "resolved"]


def test_status_lists_the_incidents_of_its_host_of_networks_and_of_the_mesh(mesh):
    assert "incidents" not in run(mesh, status.status).stdout
    mesh.open_incident("host_congested", "a", direction="rx")
    mesh.open_incident("path_down", "b", peer="a")
    mesh.open_incident("path_down", "b", peer="c")
    mesh.open_incident("network_down", network="rail0")
    mesh.open_incident("partition")
    lines = run(mesh, status.status).stdout.partition("Open incidents\n")[2].splitlines()
    assert [line.partition("Z  ")[2] for line in lines] == [
        "host_congested a rx on default",
        "path_down b <-> a on default",
        "network_down on rail0",
        "partition",
    ]
    incidents = json.loads(run(mesh, status.status, "--json").stdout)["incidents"]
    assert [each["since_rfc3339"] for each in incidents] == [rfc3339(mesh.client().time_ns())] * 4
    mesh.set_stale()
    assert "Open incidents, as last heard from a leader" in run(mesh, status.status).stdout


@pytest.mark.parametrize(
    ("kind", "host", "health", "exit_code", "line", "colour"),
    [
        ("host_left", "a", "down", 1, "down: host_left", "cyan"),
        ("host_congested", "a", "healthy", 0, "healthy: a is congested (both on rail0)", "cyan"),
        ("host_congested", "b", "healthy", 0, "healthy: a", "cyan"),
        ("network_down", None, "healthy", 2, "unknown: network rail0 is down", "red"),
    ],
)
def test_check_and_watch(mesh, kind, host, health, exit_code, line, colour):
    mesh.open_incident(kind, host, network="rail0")
    done, view = run(mesh, failures.check), mesh.client().snapshot()
    assert (done.exit_code, done.stdout, view.hosts[0].health) == (exit_code, line + "\n", health)
    assert [span.style for span in event_line(view.incidents[0]).spans] == [colour]


def test_a_host_that_is_down_is_so_whatever_the_networks_do(mesh):
    mesh.open_incident("network_down")
    mesh.open_incident("host_down", "a")
    assert run(mesh, failures.check).exit_code == 1


def test_top_names_each_hosts_most_severe_incident_and_counts_them_all(mesh):
    for kind, host in (("host_congested", "a"), ("host_restarted", "b"), ("host_left", "b")):
        mesh.open_incident(kind, host)
    mesh.open_incident("network_down", network="rail0")
    clocks, client = [HostClock(name, "synced", 0, 1, 2, 0) for name in "abc"], mesh.client()
    ranking = rank(clocks, client.delays(), client.snapshot().incidents)
    lines = [line.plain for line in draw(ranking, ViewState(), 80, 24)]
    assert lines[1] == "Incidents: network_down on rail0, 1 host_congested, 1 host_restarted, 1 host_left"
    assert [line.split()[-1] for line in lines[3:7]] == ["INCIDENT", "host_congested", "host_left", "0.0%"]
    assert max(map(len, lines[3:])) <= 80
    assert "Incidents are unknown" in draw(rank(clocks, [], None), ViewState(), 80, 24)[1].plain
