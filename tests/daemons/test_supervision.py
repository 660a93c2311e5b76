"""What a service manager sees: notifications, the watchdog, reloads and the log."""

import contextlib
import logging
import os
import re
import socket
import subprocess
import time
import urllib.error
import urllib.request

import pytest

from huygensd.host.log_setup import RateLimit
from huygensd.host.tuning import HOST
from support.daemons import PROGRAMS, eventually, free_port, synced, wait_synced


def heard(manager, seconds):
    time.sleep(seconds)
    lines = []
    with contextlib.suppress(BlockingIOError):
        while True:
            lines += manager.recv(4096, socket.MSG_DONTWAIT).decode().splitlines()
    return lines


def healthz(daemon):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return opener.open(f"http://{daemon.settings['metrics']['listen']}/healthz", timeout=5).status
    except urllib.error.HTTPError as error:
        return error.code


@pytest.mark.parametrize("abstract", [False, True])
def test_the_watchdog_is_fed_while_the_probe_loop_turns_though_no_peer_answers(fleet, abstract):
    (daemon,) = fleet.on_loopback(1)
    daemon.settings["coordinators"] = [f"127.0.0.1:{free_port()}"]
    plan, path = daemon.fake_kernel().plan, str(fleet.folder / "notify")
    daemon.environment |= {"NOTIFY_SOCKET": "@" * abstract + path, "WATCHDOG_USEC": "2000000"}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("\0" * abstract + path)
        daemon.start()
        eventually(lambda: "READY=1" in heard(manager, 0))
        assert daemon.client.status().state == "starting"
        for _ in range(2):
            assert {"WATCHDOG=1", "STATUS=starting"} <= {line.split(",")[0] for line in heard(manager, 1.9)}
        assert healthz(daemon) == 200
        if not abstract:
            (peer,) = fleet.on_loopback(1)
            peer.settings["listen"], plan.sends_hang = daemon.settings["coordinators"][0], True
            peer.start()
            eventually(lambda: healthz(daemon) == 503)
            heard(manager, 0)
            assert "WATCHDOG=1" not in heard(manager, 2)
        assert daemon.stop() == 0
        assert "STOPPING=1" in heard(manager, 0)


def test_a_reload_moves_a_mesh_to_new_coordinators_and_a_new_key_file(fleet):
    daemons = synced(fleet.on_loopback(4, coordinators=1, clock={"reference_error": "2us"}))
    old, *rest = daemons
    timescale, moved = old.client.now().timescale, fleet.key_file.rename(fleet.folder / "moved")
    for listed in ([old, rest[0]], [rest[0]]):
        for daemon in daemons:
            daemon.settings |= {
                "coordinators": [each.settings["listen"] for each in listed],
                "key_file": str(moved),
            }
            daemon.settings["references"] = ["h1", "h2"] if old in listed else ["h2"]
            daemon.reload()
        time.sleep(4)
    old.stop()
    eventually(lambda: {daemon.client.status().coordinator for daemon in rest} == {"h2"})
    assert {daemon.client.now().timescale for daemon in wait_synced(rest)} == {timescale}
    only = r"mesh time is [0-9.]+ ms ahead of reference h2: it is being corrected[^\n]*"
    eventually(lambda: all(re.fullmatch(only, daemon.problems()) for daemon in rest))
    assert [daemon.metric("huygens_reference") for daemon in rest] == [1, 0, 0]


def test_a_reload_keeps_what_it_has_if_the_file_is_wrong_and_names_what_needs_a_restart(fleet):
    (daemon,) = synced(fleet.on_loopback(1, clock={"reference_error": "2us"}))
    good = dict(daemon.settings)
    for change, words in (
        ({"coordinators": []}, "the settings read earlier stay in use"),
        (
            {"clock": {"mode": "chrony", "reference_error": "7ms"}},
            "restart huygensd to take up the new `clock.mode`",
        ),
    ):
        daemon.settings = good | change
        daemon.reload()
        eventually(lambda words=words: words in daemon.problems())
    eventually(lambda: (daemon.client.now().utc_bound_ns or 0) > 7e6)
    daemon.settings = good
    daemon.reload()
    eventually(lambda: not daemon.problems())
    assert daemon.client.now().state == "synced"


def test_the_name_can_come_from_the_command_line(fleet):
    (daemon,) = fleet.on_loopback(1)
    del daemon.settings["name"]
    daemon.flags += ["--name", "node-7.example"]
    assert eventually(daemon.start().client.status).name == "node-7.example"
    daemon.reload()
    eventually(lambda: "reloaded" in daemon.log())
    assert "restart" not in daemon.problems()


def test_lines_for_the_journal_have_a_priority_and_no_time(fleet):
    (daemon,) = fleet.on_loopback(1, references=["elsewhere"])
    with (daemon.folder / "log").open("w") as log:
        stream = os.fstat(log.fileno())
        environment = os.environ | {"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}"}
        command = [PROGRAMS / "huygensd", "--config", daemon.write_config()]
        daemon.process = subprocess.Popen(command, stderr=log, env=environment)
    eventually(lambda: "\n<4>no reference host" in daemon.log())
    assert daemon.log().startswith("<6>h1 listens on")


def test_a_flood_of_lines_is_cut_and_counted_but_a_step_is_always_logged():
    def record(name):
        return logging.LogRecord(name, logging.WARNING, "", 0, "100%s", ("%",), None)

    limit = RateLimit()
    assert (
        sum(limit.filter(record("huygensd.host.status_log")) for _ in range(HOST.log_burst_lines + 50))
        == HOST.log_burst_lines
    )
    assert limit.filter(step := record("huygensd.clock.steer"))
    assert step.getMessage() == "100% (50 earlier lines were left out)"
