"""Starting, stopping, keys, state, and what strangers send."""

import itertools
import json
import random
import signal
import socket
import subprocess
import time

import pytest

from huygens._keys import Key
from support.daemons import PROGRAMS, cli, eventually, synced, wait_synced


def address_of(daemon):
    host, port = daemon.settings["listen"].split(":")
    return host, int(port)


def refusal(daemon):
    assert daemon.start().process.wait(20) == 2
    return daemon.log()


def test_what_stops_a_daemon_from_starting_is_named(fleet):
    running, same_port, same_dir, no_key, misspelt, foreign = fleet.on_loopback(6)
    eventually(running.start().client.status)
    same_port.settings["listen"] = running.settings["listen"]
    same_dir.settings["run_dir"] = str(running.run_dir)
    no_key.settings["key_file"] = "absent"
    misspelt.settings["forget_afer"] = "1h"
    foreign.settings["run_dir"] = "/proc/huygens"
    assert "`listen`: cannot use 127.0.0.1" in refusal(same_port)
    assert "another huygensd is using" in refusal(same_dir)
    assert "huygens keygen" in refusal(no_key)
    assert "Did you mean `forget_after" in refusal(misspelt)
    assert "`run_dir`: cannot use /proc/huygens" in refusal(foreign)
    assert running.client.status().name == "h1"


def test_help_and_version():
    assert "examples:" in subprocess.check_output([PROGRAMS / "huygensd", "--help"], text=True)
    assert subprocess.check_output([PROGRAMS / "huygensd", "--version"], text=True).startswith("huygensd 0.")


def test_a_bad_state_file_means_a_warning_and_a_cold_start(fleet):
    absurd = {"version": 1, "members": [[["h\n", "", 0, []], -5]]}
    contents = ["", '{"version":1,"memb', json.dumps(absurd), '{"version":99,"members":[]}', None]
    daemons = fleet.on_loopback(len(contents))
    for daemon, content in zip(daemons, contents, strict=True):
        if content is None:
            daemon.settings["state_dir"] = "/proc/huygens"  # nobody can write there, not even root
        else:
            (daemon.folder / "state").mkdir()
            (daemon.folder / "state" / "state.json").write_text(content)
    for daemon in synced(daemons)[:-1]:
        assert "cold start" in daemon.log()
    assert "cannot be written" in daemons[-1].problems()
    assert daemons[-1].stop() == 0


def test_a_restarted_coordinator_remembers_a_silent_member(fleet):
    first, second, third = synced(fleet.on_loopback(3, coordinators=1))
    third.kill()
    first.stop()
    time.sleep(0.1)
    wait_synced([first.start(), second])
    eventually(lambda: first.client.status().hosts == ["h1", "h2", "h3"])
    assert "no network is shared" not in first.log()


def test_a_wrong_key_is_explained_at_both_ends_and_fixed_without_a_restart(fleet):
    first, stranger = fleet.on_loopback(2, coordinators=1)
    key, key_file = Key.generate(), stranger.folder / "key"
    key_file.write_text(key.line())
    stranger.settings["key_file"] = str(key_file)
    first.start()
    stranger.start()
    eventually(lambda: f"uses key {key.id.hex()}" in first.problems())
    eventually(lambda: "give both the same key file" in stranger.log())
    shown = stranger.cli("status")
    assert (shown.returncode, "same key" in shown.stdout) == (1, True)
    assert first.metric("huygens_packets_rejected_total", reason="unknown_key") > 0
    key_file.write_text(fleet.key_file.read_text())
    wait_synced([first, stranger])


def test_keys_rotate_without_downtime(fleet):
    daemons = synced(fleet.on_loopback(3))
    assert cli("keygen", "--add", fleet.key_file).returncode == 0
    eventually(lambda: all(daemon.log().count("now using keys") == 1 for daemon in daemons))
    new_line = fleet.key_file.read_text().splitlines()[1]
    fleet.key_file.write_text("half a li")
    eventually(lambda: "The keys read earlier stay in use" in daemons[0].problems())
    fleet.key_file.write_text(new_line)
    for _ in range(90):
        time.sleep(0.1)
        assert {daemon.client.now().state for daemon in daemons} == {"synced"}
    assert all(daemon.log().count("now using keys") == 2 for daemon in daemons)
    assert [daemon.metric("huygens_probes_lost_total") for daemon in daemons] == [0, 0, 0]


def test_garbage_is_counted_and_dropped_in_bounded_memory(fleet):
    daemons = synced(fleet.on_loopback(2))
    victim, rng = daemons[1], random.Random(1)
    makers = {
        "malformed": lambda: rng.randbytes(rng.randrange(1400)),
        "unknown_version": lambda: b"Hy\x07\x01" + rng.randbytes(56),
        "unknown_key": lambda: b"Hy\x01\x02" + rng.randbytes(56),
        "unknown_session": lambda: rng.choice([b"Hy\x01\x00", b"Hy\x01\x04" + bytes(9)]) + rng.randbytes(28),
    }
    before_mb = victim.resident_mb()
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        for _ in range(400):
            for make in list(makers.values()) * 15:
                sock.sendto(make(), address_of(victim))
            time.sleep(0.01)
        sock.settimeout(1)
        with pytest.raises(TimeoutError):
            sock.recv(2048)
    for reason in makers:
        assert victim.metric("huygens_packets_rejected_total", reason=reason) > 3000
    assert victim.resident_mb() - before_mb < 8
    assert "speaks protocol version 7" in victim.problems()
    assert victim.log().count("\n") < 15
    assert victim.client.now().state == "synced"
    assert victim.metric("huygens_probes_lost_total") == 0


def test_a_full_socket_is_reported_with_its_fix(fleet):
    (daemon,) = synced(fleet.on_loopback(1))
    assert "rmem_max" not in daemon.problems()
    daemon.process.send_signal(signal.SIGSTOP)
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        for _ in range(16_000):
            sock.sendto(bytes(1200), address_of(daemon))
    daemon.process.send_signal(signal.SIGCONT)
    eventually(lambda: "net.core.rmem_max" in daemon.problems())


def test_a_recorded_probe_played_again_is_refused(fleet):
    first, second = synced(fleet.on_loopback(2))
    with socket.socket(type=socket.SOCK_DGRAM) as tap:
        tap.bind(("127.0.0.1", 0))
        tap.settimeout(5)
        script = json.loads((first.folder / "clock.json").read_text())
        script["detours"] = {address_of(second)[1]: tap.getsockname()[1]}
        (first.folder / "clock.json").write_text(json.dumps(script))
        first.process.send_signal(1)
        packets = iter(lambda: tap.recvfrom(2048), None)
        for probe in itertools.islice((data for data, source in packets if source == address_of(first)), 60):
            for copy in (probe, probe, probe[:-1] + bytes([probe[-1] ^ 1])):
                tap.sendto(copy, address_of(second))
    eventually(lambda: second.metric("huygens_packets_rejected_total", reason="replay") == 60)
    assert second.metric("huygens_packets_rejected_total", reason="bad_tag") == 60
