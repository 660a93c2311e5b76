"""Failure detection with real kernels, firewalls and queues."""

import signal
import subprocess
import time

import pytest

from support import queues
from support.daemons import PROGRAMS, eventually
from support.watchers import severe, watching


@pytest.mark.parametrize("address", ["198.18.0.{}/24", "fd00::{}/64"])
def test_a_silent_host_is_down_and_one_that_powers_off_cleanly_has_left(hosts, namespaces, address):
    daemons = hosts(5, address, [address.format(number).partition("/")[0] for number in (1, 2)])
    with watching(daemons) as watcher:
        namespaces.unplug("h1")
        assert watcher.wait_for("host_down", "h1")[0]
        assert daemons[2].metric("huygens_incident", kind="host_down", host="h1") == 1
        assert [each.kind for each in eventually(lambda: daemons[0].client.snapshot().incidents)] == [
            "partition"
        ]
        daemons[4].stop()
        assert watcher.wait_for("agent_stopped", "h5")[0]
        namespaces.unplug("h5")
        assert watcher.wait_for("host_left", "h5")[0]
    assert severe(watcher) == [("host_down", "h1"), ("agent_stopped", "h5"), ("host_left", "h5")]


def test_a_daemon_frozen_past_its_backlog_is_not_down(hosts, namespaces):
    daemons = hosts(4)
    namespaces.run("h4", "sysctl -q net.core.somaxconn=4")
    with watching(daemons) as watcher:
        daemons[3].process.send_signal(signal.SIGSTOP)
        assert watcher.wait_for("agent_lost", "h4")[0]
        time.sleep(4)
    assert severe(watcher) == []


@pytest.mark.thorough
def test_a_firewall_cannot_cause_a_verdict_and_doctor_says_why(hosts, namespaces):
    daemons = hosts(5)
    with watching(daemons) as watcher:
        namespaces.drop("h4", "tcp dport 4890")
        namespaces.drop("h5", "tcp dport 4890", "reject with tcp reset")
        eventually(lambda: "TCP connections to h4, h5 fail" in daemons[2].problems())
        eventually(lambda: "open TCP port 4890" in daemons[3].problems())
        daemons[3].kill(), daemons[4].kill()
        assert watcher.wait_for("host_suspect", "h4")[0]
        assert watcher.wait_for("agent_lost", "h5")[0]
        doctor = subprocess.run(
            daemons[2].command(PROGRAMS / "huygens", "doctor"), capture_output=True, text=True
        )
    assert "open TCP port 4890" in " ".join(doctor.stdout.split())
    assert severe(watcher) == []


@pytest.mark.parametrize("direction", ["tx", "rx"])
@pytest.mark.thorough(keep=1)
def test_a_millisecond_of_queueing_has_its_direction(hosts, namespaces, fleet, direction):
    daemons = hosts(4)
    queues.prepare(namespaces, "h4")
    with watching(daemons) as watcher:
        queues.fill(namespaces, fleet, "h4", "198.18.0.4", direction, 25)
        event, _ = watcher.wait_for("host_congested", "h4", seconds=25)
    assert (event.direction, event.causes) == (direction, ("delay",))


@pytest.mark.thorough
def test_loss_an_mtu_black_hole_and_a_lost_network_are_each_named(hosts, namespaces):
    daemons = hosts(7, networks={"rail0": "198.18.0.0/24", "rail1": "198.18.1.0/24"})
    for number, daemon in enumerate(daemons, 1):
        namespaces.plug(daemon.name, f"198.18.1.{number}/24", bridge=1)
    with watching(daemons) as watcher:
        namespaces.drop("h4", "iifname eth0 numgen random mod 100 < 5")
        namespaces.run("switch", "ip link set h5-0 mtu 1400")
        namespaces.unplug("h6", 1)
        found = [watcher.wait_for("host_degraded", name, seconds=30)[0] for name in ("h4", "h5", "h6")]
        assert daemons[5].client.status().state == "synced"
    assert [(each.network, each.direction, each.causes) for each in found] == [
        ("rail0", "rx", ("loss",)),
        ("rail0", "both", ("mtu",)),
        ("rail1", "both", ("unreachable",)),
    ]
    assert len(severe(watcher)) == 3
