"""The event stream, the orders and their verbs, with real daemons."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import huygens
from huygens._json import rfc3339
from huygens.cli.main import huygens as verbs
from huygensd.api.tuning import API
from support.daemons import PROGRAMS, cli, eventually, synced

EXAMPLE = Path(__file__).parents[2] / "examples/gpu_drain.py"


@contextlib.contextmanager
def requested(path, request):
    with socket.socket(socket.AF_UNIX) as sock:
        sock.settimeout(10)
        sock.connect(str(path))
        sock.sendall(request.encode() + b"\r\n\r\n")
        with sock.makefile("rb") as file:
            yield file


def test_a_stalled_stream_is_an_error_and_resumes_with_nothing_lost(fleet):
    first, _, third = synced(fleet.on_loopback(3))
    for stall, fix in (
        (
            lambda: third.process.send_signal(signal.SIGSTOP),
            lambda: third.process.send_signal(signal.SIGCONT),
        ),
        (third.kill, third.start),
        (third.stop, third.start),
    ):
        events = third.client.watch(eventually(third.client.snapshot).cursor)
        first.client.drain("h2", source="before")
        cursor = next(each for each in events if each.source).cursor
        eventually(lambda cursor=cursor: cursor in (third.folder / "state/incidents.json").read_text())
        stall()
        with pytest.raises(huygens.StreamStale):
            list(events)
        (
            first.client.undrain("h2", "before"),
            first.client.drain("h2", source="during"),
            first.client.undrain("h2", "during"),
        )
        fix()
        missed = eventually(lambda cursor=cursor: list(third.client.watch(cursor, timeout=1.5)))
        assert [(each.phase, each.source) for each in missed if each.source] == [
            ("resolved", "before"),
            ("opened", "during"),
            ("resolved", "during"),
        ]


def test_a_restarted_daemon_never_says_healthy_in_between(fleet):
    (alone,) = synced(fleet.on_loopback(1))
    eventually(lambda: alone.client.drain("h1") is None)
    incident = alone.client.snapshot().incidents[0].incident
    alone.stop()
    alone.start()
    assert [each.incident for each in eventually(alone.client.snapshot).incidents] == [incident]


def test_readers_that_never_read_stall_nothing_and_learn_of_their_gap(fleet):
    (alone,) = synced(fleet.on_loopback(1))
    eventually(alone.client.snapshot)
    with contextlib.ExitStack() as stack:
        streams = [
            stack.enter_context(requested(alone.run_dir / "api.sock", "GET /v1/watch HTTP/1.0"))
            for _ in range(API.max_streams)
        ]
        assert all(stream.readline().startswith(b"HTTP/1.1 200") for stream in streams)
        for number in range(2800):
            alone.client.drain("h1", reason=f"{number} " + "long " * 40)
        assert alone.client.status().state == "synced"
        assert json.loads(streams[0].readlines()[-1])["error"] == "CursorExpired"


def test_idle_streams_and_connections_of_the_same_user_do_not_keep_out_a_watcher(mesh, fleet):
    daemon, path = mesh[1], mesh[1].run_dir / "api.sock"

    def idle(count):
        streams = [stack.enter_context(requested(path, "GET /v1/watch HTTP/1.0")) for _ in range(count)]
        assert all(stream.readline().startswith(b"HTTP/1.1 200") for stream in streams)
        return streams

    with contextlib.ExitStack() as stack:
        daemon.client.drain("h3", source="first")
        stack.callback(daemon.client.undrain, "h3", "first")
        oldest, *_ = idle(API.max_streams)
        command = [PROGRAMS / "huygens", "--run-dir", daemon.run_dir, "watch", "--json", "--timeout", "30"]
        watcher = fleet.spawn(command, stdout=subprocess.PIPE)
        assert json.loads(watcher.stdout.readline())["source"] == "first"
        assert json.loads(oldest.readlines()[-1])["error"] == "StreamStale"
        idle(API.max_streams), idle(10)
        for _ in range(API.max_connections):
            stack.enter_context(socket.socket(socket.AF_UNIX)).connect(str(path))
        daemon.client.undrain("h3", "first")
        assert json.loads(watcher.stdout.readline())["resolution"] == "recovered"


def test_past_incidents_keep_their_times_through_a_restart(fleet):
    leader, other = synced(fleet.on_loopback(2, coordinators=1))

    def drain_briefly(source):
        """Returns the mesh times before it opens, before it resolves, and after."""
        times = [leader.client.time_ns()]
        leader.client.drain("h1", source=source)
        times.append(leader.client.time_ns())
        leader.client.undrain("h1", source)
        return [*times, leader.client.time_ns()]

    eventually(other.client.snapshot)
    times = {"seen": drain_briefly("seen")}
    eventually(lambda: len(other.client.incident_history(60).events) >= 2)
    began_ns = other.client.incident_history(60).missing_before_ns
    other.stop()
    times["missed"] = drain_briefly("missed")
    eventually(other.start().client.snapshot)
    done = other.cli("watch", "--since", "2h", "--timeout", "0", "--json")
    events = [each for each in map(json.loads, done.stdout.splitlines()) if each["source"]]
    assert [(each["source"], each["phase"]) for each in events] == [
        (source, phase) for source in times for phase in ("opened", "resolved")
    ]
    for event in events:
        earliest_ns, latest_ns = times[event["source"]][event["phase"] == "resolved" :][:2]
        assert earliest_ns < event["time_ns"] < latest_ns
    assert (done.returncode, f"complete only since {rfc3339(began_ns)[:23]}Z" in done.stderr) == (0, True)


def test_the_route_is_chunked_json_lines(mesh):
    mesh[0].client.drain("h2", reason="<b>")
    with requested(mesh[0].run_dir / "api.sock", "GET /v1/watch HTTP/1.1\r\nHost: x") as stream:
        assert b"Transfer-Encoding: chunked\r\n" in list(iter(stream.readline, b"\r\n"))
        event, beat = (json.loads([stream.readline() for _ in range(3)][1]) for _ in range(2))
    mesh[0].client.undrain("h2")
    assert (event["kind"], event["evidence"]["reason"]) == ("host_draining", "<b>")
    assert event["since_rfc3339"].endswith(f".{event['since_ns'] % 10**9:09}Z")
    assert beat == {"heartbeat": True, "cursor": event["cursor"]}


def test_nothing_in_the_run_directory_takes_orders(mesh):
    daemon = mesh[0]
    assert [path.name for path in daemon.run_dir.iterdir() if path.is_socket()] == ["api.sock"]
    for method, status in (("POST", b"405"), ("GET", b"404")):
        with requested(daemon.run_dir / "api.sock", f"{method} /v1/drain?host=h2 HTTP/1.0") as answer:
            assert answer.readline().split()[1] == status
    control = daemon.folder / "state/control.sock"
    assert control.stat().st_mode & 0o077 == 0
    hidden = control.rename(control.with_name("hidden"))  # as from a container
    refused = daemon.cli("drain", "h2")
    hidden.rename(control)
    assert (refused.returncode, "run it as root" in refused.stderr) == (2, True)
    assert daemon.client.snapshot().incidents == []


def test_the_verbs(mesh):
    daemon = mesh[2]
    assert (daemon.cli("check").stdout, daemon.cli("watch", "--timeout", "0").stdout) == ("healthy: h3\n", "")
    command = [
        PROGRAMS / "huygens",
        "--run-dir",
        daemon.run_dir,
        "watch",
        "--json",
        "--after",
        daemon.client.snapshot().cursor,
    ]
    with subprocess.Popen([*command, "--timeout", "60"], stdout=subprocess.PIPE) as watch:
        drained = daemon.cli(
            "drain", "h3", "--reason", "[red]Zoë's " + "long " * 99, "--source", "dcgm", "--ttl", "2h"
        )
        event = json.loads(watch.stdout.readline())
        watch.terminate()
    assert (drained.stdout, event["host"], event["source"]) == ("h3 is drained by dcgm.\n", "h3", "dcgm")
    assert (
        "opened      host_draining h3 by dcgm: [red]Zoë's long"
        in daemon.cli("watch", "--timeout", "0").stdout
    )
    assert "Z  host_draining h3 by dcgm: [red]" in daemon.cli("status").stdout
    check = daemon.cli("check")
    assert (check.returncode, len(check.stdout.encode()), check.stdout.count("\n")) == (1, 80, 1)
    assert check.stdout.startswith("draining: dcgm: [red]Zo?'s long")
    assert json.loads(mesh[0].cli("check", "h3", "--json").stdout)["health"] == "draining"
    assert daemon.cli("undrain", "h3").stdout == "h3 is drained by dcgm.\n"
    assert daemon.cli("undrain", "h3", "--source", "dcgm").stdout == "h3 is not drained.\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("check nobody", "unknown: the mesh has no such host"),
        ("drain nobody", "no host named nobody"),
        ("drain h2 --ttl soon", "--ttl takes a duration"),
        ("drain h2 --source a,b", "source must be"),
        ("watch --after stale-1", "watch without a cursor"),
        ("watch --since yesterday", "--since takes a duration"),
        ("watch --since 2h --after a-1", "give only one"),
        ("watch --timeout nan", "timeout must be"),
        ("bridge slurm --max-nodes 120%", "give a number of nodes"),
        ("bridge kubernetes --kubeconfig /dev/null", "gives no way to a cluster"),
    ],
)
def test_wrong_use_names_its_cause(mesh, arguments, words):
    done = mesh[0].cli(*arguments.split())
    assert (done.returncode, words in done.stdout + done.stderr) == (2, True), done
    assert "Traceback" not in done.stderr


def test_a_check_that_cannot_tell_never_blames_the_host(tmp_path, monkeypatch):
    absent = cli("--run-dir", tmp_path, "check")
    assert (absent.returncode, len(absent.stdout.encode()) <= 80) == (2, True)
    monkeypatch.setattr(huygens.Client, "watch", lambda *_, **__: 1 / 0)
    broken = CliRunner().invoke(verbs, ["check"])
    assert (broken.exit_code, broken.output.startswith("unknown: internal error")) == (2, True)


def test_the_gpu_example(mesh, tmp_path):
    def reasons(printed, status=0):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{printed}'\nexit {status}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        environment = os.environ | {"PATH": str(tmp_path), "HUYGENS_RUN_DIR": str(mesh[1].run_dir)}
        subprocess.run([sys.executable, EXAMPLE, "--gpus", "2"], env=environment, check=True)
        return [each.evidence["reason"] for each in mesh[1].client.snapshot().incidents if each.host == "h2"]

    assert reasons("0, 0\n1, 3\n") == ["GPU 1 has 3 uncorrected ECC errors"]
    assert reasons("0, 0\n") == ["only 1 of 2 GPUs answer"]
    assert reasons("GPU is lost\n", 15) == ["nvidia-smi fails: GPU is lost"]
    assert reasons("0, [N/A]\n1, 0\n") == []


def test_strangers_at_the_tcp_port_are_turned_away(mesh):
    host, _, port = mesh[0].settings["listen"].partition(":")
    with socket.create_connection((host, int(port)), timeout=10) as sock:
        sock.sendall(b"GET / HTTP/1.0\r\n\r\n")
        with pytest.raises(ConnectionResetError):
            sock.recv(1)
