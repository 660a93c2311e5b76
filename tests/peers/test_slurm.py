"""The bridge and the manual's health script, with a real slurmctld and slurmd."""

import os
import subprocess

import pytest

from huygens.bridges.bridge import Bridge, BridgeOptions
from huygens.bridges.slurm import Slurm
from huygens.testing import FakeMesh
from support.daemons import PROGRAMS, eventually, wait_synced
from support.slurm import SlurmCluster

POWER_SAVING = """
SuspendProgram=/bin/true
ResumeProgram=/bin/true
SuspendTime=3600
SuspendTimeout=1
SlurmctldParameters=power_save_interval=1
NodeName=cloud NodeAddr=127.0.0.1 Port=7009 State=CLOUD
"""


@pytest.fixture
def start(namespaces, fleet, monkeypatch):
    def start(count, settings=""):
        slurm = SlurmCluster(namespaces, fleet, count, settings)
        monkeypatch.setenv("PATH", slurm.path)
        return slurm

    return start


@pytest.fixture
def mesh():
    return FakeMesh(["h1", "h2", "h3", "h4", "cloud"])


def reconcile(mesh, cap=5):
    """One pass of a new bridge."""
    actions = []
    assert Bridge(
        mesh.client(), Slurm(), BridgeOptions(True, cap, False, False, False), actions.append
    ).reconcile(), actions


def test_a_node_is_drained_and_resumed_and_other_peoples_marks_stay(namespaces, fleet, start):
    for number in range(1, 6):
        namespaces.add(name := f"h{number}")
        namespaces.plug(name, f"198.18.0.{number}/24")
        fleet.add(["198.18.0.1", "198.18.0.2"], namespaces.prefix(name)).start()
    slurm = start(5)
    client = wait_synced(fleet.daemons)[0].client
    slurm.update("h3", "State=DRAIN", "Reason=new fans")
    client.drain("h3"), client.drain("h4", reason='"; State=RESUME | Zoë : x')
    bridge = PROGRAMS / "huygens", "--run-dir", fleet.daemons[0].run_dir, "bridge", "slurm", "--max-nodes=2"
    assert "would mark h4" in subprocess.check_output([*bridge, "--once"], text=True)
    assert slurm.state("h4") == "idle|none"

    client.drain("h1", reason="ECC")
    on_h1 = {"PATH": f"{PROGRAMS}:{os.environ['PATH']}", **fleet.daemons[0].environment}
    eventually(
        lambda: slurm.check_health("h1", **on_h1) == "idle+drain|huygens: draining: manual: ECC (check)"
    )
    client.undrain("h1")

    with (log := fleet.folder / "bridge.log").open("w") as file:
        fleet.spawn([*bridge, "--apply"], stdout=file, stderr=file)
    slurm.wait_for("h4", "idle+drain|huygens: draining: host_draining h4 by manual: ?; State=RESUME ? Zo?: x")
    namespaces.unplug("h5")
    slurm.wait_for("h5", "idle+drain|huygens: down: host_down h5")
    slurm.update("h4", "State=DRAIN", "Reason=taken over")
    client.undrain("h3"), client.undrain("h4")
    namespaces.replug("h5")
    slurm.wait_for("h5", "idle|none"), slurm.wait_for("h1", "idle|none")
    assert (slurm.state("h3"), slurm.state("h4")) == ("idle+drain|new fans", "idle+drain|taken over")
    assert "hold h3" in log.read_text()


def test_a_node_whose_epilog_fails_under_a_mark_stays_drained(start, mesh):
    slurm = start(4)
    for name in ("h1", "h2", "h3"):
        slurm.start_job(name)
    slurm.update("h4", "State=DRAIN", "Reason=huygens: down: host_down h4 : as the last release left it")
    incidents = [mesh.open_incident("host_degraded", name, causes=["loss"]) for name in ("h1", "h2", "h3")]
    reconcile(mesh)
    slurm.run("sbatch", "-w", "h2", "--wrap", "sleep 600")
    slurm.end_job("h1", epilog_fails=True), slurm.end_job("h2")
    slurm.wait_for("h1", "idle+drain"), slurm.wait_for("h2", "idle+fail")
    mesh.resolve_incident(incidents[0]), mesh.resolve_incident(incidents[2])
    reconcile(mesh)
    assert slurm.state("h1").startswith("idle+drain|Drained by Slurm")
    assert slurm.state("h2").startswith("idle+drain|huygens: degraded")
    slurm.wait_for("h3", "allocated|none"), slurm.wait_for("h4", "idle|none")


def test_return_to_service_applies_as_if_there_had_been_no_mark(namespaces, start, mesh):
    slurm = start(3, "SlurmdTimeout=4")
    incidents = [mesh.open_incident("host_down", name) for name in ("h1", "h2")]
    eventually(lambda: reconcile(mesh) or all("|huygens: down" in slurm.state(name) for name in ("h1", "h2")))
    # Slurm retries a refused connection for 10 s, but gives up on an unreachable host at once.
    namespaces.run("cluster", "nft add table ip faults")
    namespaces.run("cluster", "nft add chain ip faults input { type filter hook input priority 0 ; }")
    namespaces.run(
        "cluster", "nft add rule ip faults input tcp dport 7001-7002 reject with icmp host-unreachable"
    )
    slurm.kill_slurmd("h1"), slurm.kill_slurmd("h2")
    for name, incident in zip(("h1", "h2"), incidents, strict=True):
        slurm.wait_for(name, "down+drain+not_responding|huygens: down")
        mesh.resolve_incident(incident)
    slurm.update("h3", "State=DOWN", "Reason=huygens: down: host_down h3")  # the last release left these
    reconcile(mesh)
    namespaces.fix("cluster")
    slurm.start_slurmd("h1"), slurm.start_slurmd("h2", "-b")  # as after a reboot
    slurm.wait_for("h1", "down+drain|"), slurm.wait_for("h2", "down+drain|")
    eventually(lambda: reconcile(mesh) or slurm.state("h1") == slurm.state("h3") == "idle|none", 60)
    slurm.wait_for("h2", "down|Node unexpectedly rebooted")


def test_power_saved_nodes_are_marked_only_for_a_drain(start, mesh):
    slurm = start(4, POWER_SAVING)
    slurm.update("h[1-3]", "State=POWER_DOWN")
    for name in ("h1", "h2", "h3"):
        slurm.wait_for(name, "idle+powered_down")
        slurm.kill_slurmd(name)
    slurm.update("h1,cloud", "State=DRAIN", "Reason=huygens: down: marked before it was powered down")
    for name in ("h1", "h2", "h4", "cloud"):
        mesh.open_incident("host_down", name)
    mesh.open_incident("host_left", "h3"), mesh.client().drain("h3")
    reconcile(mesh, cap=2)
    drained = {name for name in ("h1", "h2", "h3", "h4", "cloud") if "+drain" in slurm.state(name)}
    assert drained == {"h3", "h4"}
    assert "powered_down" in slurm.state("cloud")

    mesh.client().undrain("h3")
    reconcile(mesh, cap=2)
    slurm.run("sbatch", "-w", "h3", "--wrap", "true")
    eventually(lambda: "powering_up" in slurm.state("h3"), 60)
    mesh.client().drain("h3")
    reconcile(mesh, cap=2)
    assert slurm.state("h3").startswith("allocated"), "the job must not be requeued"


def test_the_manuals_script_sets_and_clears_only_its_own_mark(start):
    slurm = start(3)
    slurm.script("bin/huygens", 'echo "degraded: rx: loss"; exit $STATUS')
    ours = "huygens: degraded: rx: loss (check)"

    def check(name, *statuses):
        return [
            slurm.check_health(name, STATUS=str(each)).replace("+not_responding", "") for each in statuses
        ]

    assert check("h1", 0, 2, 1, 2, 0) == [*["idle|none"] * 2, *[f"idle+drain|{ours}"] * 2, "idle|none"]
    for reason in ("new fans", "huygens: degraded: host_congested h1"):
        slurm.update("h1", "State=DRAIN", f"Reason={reason}")
        assert check("h1", 1, 0) == [f"idle+drain|{reason}"] * 2
    slurm.update("h1", "State=DOWN", f"Reason={ours}")
    assert check("h1", 0) == [f"down+drain|{ours}"]

    slurm.start_job("h2"), slurm.start_job("h3")
    assert check("h2", 1, 0) == [f"allocated+fail|{ours}", "allocated|none"]
    check("h3", 1)
    slurm.end_job("h3", epilog_fails=True)
    slurm.wait_for("h3", "idle+drain")
    assert check("h3", 0) == [f"idle+drain+fail|{ours}"]
