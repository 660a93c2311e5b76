"""The huygens command, as a person or a script would run it."""

import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from huygens._keys import read_keys
from huygens._units import MS, SECOND, US
from support.daemons import AGREE_NS, PROGRAMS, cli, eventually, synced

COMMANDS = "demo", "keygen", "check-config", "wait-sync", "status", "peers", "delay", "simulate"
COMMANDS += "install", "uninstall", "doctor", "top", "fabric", "trace"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples(command):
    assert re.search(rf"Examples?:\n +(sudo )?huygens {command}", cli(command, "--help").stdout)


def test_status(mesh):
    shown = mesh[2].cli("status")
    assert shown.returncode == 0
    assert re.search(r"^State +synced\n", shown.stdout, re.MULTILINE)
    assert re.search(r"^Offset +[-+][0-9.]+ ms ", shown.stdout, re.MULTILINE)
    assert json.loads(mesh[2].cli("status", "--json").stdout)["hosts"] == ["h1", "h2", "h3"]


@pytest.mark.parametrize(("arguments", "rows"), [(["peers"], 2), (["delay"], 6), (["delay", "h1", "h2"], 1)])
def test_tables_line_up_and_have_a_json_form(mesh, arguments, rows):
    lines = mesh[2].cli(*arguments).stdout.splitlines()
    assert len(lines) == rows + 1
    assert len(set(map(len, lines))) == 1
    assert arguments != ["peers"] or len(lines[0]) <= 80
    document = json.loads(mesh[2].cli(*arguments, "--json").stdout)
    assert document["dst"] == "h2" if rows == 1 else len(document) == rows


def test_hosts_on_one_link_have_no_fabric(mesh):
    assert mesh[2].cli("fabric").stdout.startswith("No links between switches are known")
    traced = mesh[2].cli("trace", "h1", "h2", "--timeout", "5")
    assert (traced.returncode, "No router was found" in traced.stdout) == (0, True)


def test_wait_sync(mesh):
    assert mesh[0].cli("wait-sync").stdout.startswith("Synced")
    assert json.loads(mesh[0].cli("wait-sync", "--json").stdout)["rfc3339"].endswith("Z")


def test_wait_sync_can_wait_for_the_system_clock_too(fleet):
    reference, host = fleet.on_loopback(2, coordinators=1)
    reference.drifting_kernel(5, 2 * SECOND)
    synced([reference, host])
    waited = host.cli("wait-sync", "--max-offset", "100ms", "--timeout", "0.3")
    assert (waited.returncode, "the system clock is 2.00 s from mesh time" in waited.stderr) == (1, True)
    assert host.cli("wait-sync", "--max-offset", "3s").returncode == 0
    assert host.cli("wait-sync", "--max-offset", "3").returncode == 2


def test_wait_sync_says_why_it_gave_up(fleet):
    (daemon,) = fleet.on_loopback(1, references=["elsewhere"])
    eventually(daemon.start().problems)
    waited = daemon.cli("wait-sync", "--timeout", "0.1")
    assert (waited.returncode, "no reference host" in waited.stderr) == (1, True)


@pytest.mark.parametrize("arguments", [["h1"], ["h1", "h1"], ["h1", "h9"], ["h1", "h2", "--window", "0"]])
def test_wrong_use_exits_with_two_and_no_traceback(mesh, arguments):
    refused = mesh[0].cli("delay", *arguments)
    assert (refused.returncode, refused.stdout, "Traceback" in refused.stderr) == (2, "", False)


@pytest.mark.parametrize("arguments", [["status"], ["peers"], ["delay"], ["wait-sync", "--timeout", "0"]])
def test_no_daemon(tmp_path, arguments):
    refused = cli("--run-dir", tmp_path, *arguments)
    assert (refused.returncode, "no huygensd is running" in refused.stderr) == (2, True)


def test_keygen_keeps_the_key_secret_and_never_overwrites(tmp_path):
    path = tmp_path / "new" / "key"
    made = cli("keygen", path)
    (key,) = read_keys(path)
    assert path.stat().st_mode & 0o777 == 0o600
    assert key.secret.hex() not in made.stdout
    assert cli("keygen", path).returncode == 2
    path.chmod(0o640)
    assert cli("keygen", "--add", path).returncode == 0
    assert (read_keys(path)[0], len(read_keys(path)), path.stat().st_mode & 0o777) == (key, 2, 0o640)


def test_check_config(tmp_path):
    path = tmp_path / "huygens.toml"
    path.write_text('coordinators = ["gpu-001"]\nkey_file = "key"\n')
    with path.open("a") as file:
        file.write('[labels]\nrack = "r12"\n[networks]\nroce = { subnet = "10.9.0.0/16", dscp = 26 }\n')
    no_key = cli("check-config", path)
    assert no_key.returncode == 1
    assert no_key.stderr.startswith(f"{path}: `key_file`: {tmp_path}/key: no such file")
    cli("keygen", tmp_path / "key")
    shown = cli("check-config", path).stdout
    assert all(each in shown for each in ("gpu-001:4890", "rack=r12", "roce (10.9.0.0/16, dscp 26)"))
    (tmp_path / "key").chmod(0o644)
    report = json.loads(cli("check-config", path, "--json").stdout)
    assert (report["ok"], "chmod" in report["warnings"][0]) == (True, True)


def processes_in(folder):
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        try:
            found += [link] * os.readlink(link).startswith(str(folder))
        except OSError:
            continue
    return found


def test_the_demo_shows_agreement_and_a_one_way_delay_and_leaves_nothing(tmp_path):
    started = time.monotonic()
    played = cli("demo", "--json", env=os.environ | {"TMPDIR": str(tmp_path)})
    assert (played.returncode, played.stderr) == (0, "")
    assert time.monotonic() - started < 60
    result = json.loads(played.stdout)
    assert result["spread_at_start_ns"] > 10 * MS
    assert max(result["spread_synced_ns"], result["spread_slowed_ns"]) < AGREE_NS
    assert result["there"]["p50_ns"] > 2 * MS
    assert result["back"]["p50_ns"] < 100 * US
    assert (list(tmp_path.iterdir()), processes_in(tmp_path)) == ([], [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.thorough(keep=1)
def test_an_interrupted_demo_stops_its_daemons(tmp_path, fleet, number):
    demo = fleet.spawn(
        [PROGRAMS / "huygens", "demo"],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    eventually(lambda: len(list(tmp_path.glob("*/*/run/api.sock"))) == 5)
    demo.send_signal(number)
    assert b"Traceback" not in demo.communicate(timeout=20)[1]
    eventually(lambda: not processes_in(tmp_path))
    assert number == signal.SIGKILL or not list(tmp_path.iterdir())


def test_a_kept_demo_runs_the_commands_that_it_prints(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path), "PATH": "/usr/bin:/bin"}
    try:
        kept = cli("demo", "--keep", env=environment)
        lines = [each.strip() for each in kept.stdout.splitlines() if each.startswith("  ")]
        script = "\n".join(lines).replace("huygens top", "huygens status")
        done = subprocess.run(["sh", "-ec", script], env=environment, capture_output=True, text=True)
    finally:
        again = cli("demo", "--stop", env=environment)
    assert (kept.stderr, done.returncode, done.stderr) == ("", 0, "")
    assert re.search(r"host_down +fir", done.stdout)
    assert "no demo is running" in again.stderr
    assert (list(tmp_path.iterdir()), processes_in(tmp_path)) == ([], [])
