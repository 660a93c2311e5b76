"""`huygens doctor` names each fault and its fix."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from huygens._keys import Key
from huygens.cli.doctor import host as checks
from huygens.linux import time_daemons
from support.daemons import PROGRAMS, cli, eventually, synced
from support.fake_kernel import FILTER_PTP

COORDINATORS = ["198.18.0.1"]


@pytest.fixture
def hosts(namespaces, fleet):
    for number in (1, 2, 3):
        namespaces.add(f"h{number}")
        namespaces.plug(f"h{number}", f"198.18.0.{number}/24")
        fleet.add(COORDINATORS, namespaces.prefix(f"h{number}"), clock={"reference_error": "2us"})
    return fleet.daemons


def doctor(daemon, *flags):
    command = daemon.command(PROGRAMS / "huygens", "doctor", "--config", daemon.write_config(), *flags)
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def findings_for(daemon, check):
    findings = json.loads(doctor(daemon, "--json").stdout)["findings"]
    assert all(each["mend"] for each in findings if each["level"] != "ok")
    return " ".join(
        f"{each['level']}: {each['detail']}: {each['mend']}" for each in findings if each["check"] == check
    )


def test_a_healthy_host_and_then_blocked_ports(hosts, namespaces):
    shown = subprocess.run(
        synced(hosts)[1].command(PROGRAMS / "huygens", "doctor"), capture_output=True, text=True
    )
    assert (shown.returncode, "Problems: 0." in shown.stdout) == (0, True), shown.stdout
    assert "eth0 has software timestamps" in shown.stdout

    namespaces.drop("h1", "udp dport 4890")
    assert "is up, but nothing comes back from UDP port 4890: open UDP port" in findings_for(
        hosts[1], "coordinator"
    )
    namespaces.drop("h1")
    assert "answers neither UDP nor TCP" in findings_for(hosts[1], "coordinator")
    namespaces.fix("h1")
    namespaces.drop("h2", "udp dport 4890")
    namespaces.drop("h3", "ip saddr 198.18.0.2 udp sport 4890")
    eventually(lambda: "does not answer" in hosts[1].problems() and "h2" in hosts[2].problems())
    assert "open UDP port 4890 on this host" in findings_for(hosts[1], "coordinator")
    assert "h2 (198.18.0.2:4890) is up, but nothing comes back" in findings_for(hosts[2], "peer")


def test_before_any_daemon_runs_here(hosts):
    first, second, _ = hosts
    assert "systemctl start huygens" in findings_for(second, "daemon")
    assert "refuses UDP port 4890: start huygensd there" in findings_for(second, "coordinator")
    eventually(first.start().client.status)
    key_file = second.settings["key_file"] = str(second.folder / "key")
    Path(key_file).write_text(Key.generate().line())
    assert "has none of this host's keys" in findings_for(second, "coordinator")
    assert "chmod o-rw" in findings_for(second, "key")
    Path(key_file).write_text(Key.generate().line() + Path(first.settings["key_file"]).read_text())
    assert findings_for(second, "coordinator").startswith("ok")
    second.settings["coordinators"] = ["coordinator.test"]
    second.fake_kernel()
    assert "cannot be resolved" in findings_for(second, "coordinator")
    second.settings |= {"timestamping": "hardware", "interface": "eth0"}
    assert "problem: eth0 has no hardware timestamps" in findings_for(second, "timestamps")


def test_what_spoils_software_stamps_is_named_with_its_remedy(fleet):
    (host,) = fleet.on_loopback(1)
    nic = host.fake_kernel().fit_nic(moderation_us=8, adaptive=True)
    assert 'hardware ones too, which are more precise: set `timestamping = "auto"`' in findings_for(
        host, "timestamps"
    )
    assert "ethtool -C lo adaptive-rx off rx-usecs 0" in findings_for(host, "interrupts")
    nic.driver = b"bnxt_en"
    assert "microseconds: it has hardware timestamps, so set" in findings_for(host, "timestamps")
    nic.driver, nic.no_software_transmit, nic.present = b"mlx5_core", True, False
    assert "microseconds: use Linux 6.16 or later" in findings_for(host, "timestamps")
    nic.present, nic.receive_filters, host.settings["timestamping"] = True, 1 << FILTER_PTP, "auto"
    assert "PTP frames only, so probes go to UDP port 319" in findings_for(host, "timestamps")
    assert findings_for(host, "interrupts") == ""


def test_udp_gro_is_named_and_the_remedy_works(hosts, namespaces):
    namespaces.run("h2", "ethtool -K eth0 gro on rx-gro-list on rx-udp-gro-forwarding on")
    level, _, remedy = findings_for(hosts[1], "UDP GRO").split(": ")
    namespaces.run("h2", remedy)
    assert (level, findings_for(hosts[1], "UDP GRO")) == ("warning", "")


def test_a_missing_capability_and_another_time_daemon(hosts, fleet):
    host = hosts[1]
    host.settings["clock"] = {"mode": "steer"}
    host.drifting_kernel(20)
    eventually(host.start().client.status)
    assert "problem: huygensd lacks CAP_SYS_TIME" in findings_for(host, "rights")
    fleet.spawn([shutil.copy(shutil.which("sleep"), fleet.folder / "ntpd"), "30"])
    assert "ntpd would compete with huygensd for the system clock: systemctl disable --now" in findings_for(
        host, "time daemons"
    )


def test_which_programs_count_as_steering(tmp_path):
    for pid, line in enumerate(
        ["chronyd -dx", "ptp4l -H", "systemd-timesyncd", "ptp4l -S -i eth0", "vim chronyd"], 1
    ):
        (tmp_path / str(pid)).mkdir()
        texts = {
            "comm": line.split()[0][:15],
            "cmdline": line.replace(" ", "\0"),
            "cgroup": f"0::/system.slice/u{pid}.service",
        }
        for name, text in texts.items():
            (tmp_path / str(pid) / name).write_text(text)
    assert time_daemons.running(tmp_path) == [("ptp4l", "u4"), ("systemd-timesyncd", "u3")]


def test_a_slow_clock_source(tmp_path):
    (tmp_path / "current_clocksource").write_text("hpet\n")
    (tmp_path / "available_clocksource").write_text("hpet tsc acpi_pm\n")
    finding = checks.clock_source(tmp_path)
    assert (finding.level, finding.fix) == ("warning", f"echo tsc > {tmp_path}/current_clocksource")


def test_a_wrong_configuration(tmp_path):
    (tmp_path / "huygens.toml").write_text('coordinator = ["a"]\nkey_file = "key"\n')
    shown = cli("--run-dir", tmp_path, "doctor", "--config", tmp_path / "huygens.toml")
    assert (shown.returncode, "Fix: Did you mean `coordinators" in shown.stdout) == (1, True)
