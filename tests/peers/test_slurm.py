"""The bridge, with Debian's slurmctld. It listens on every address, so it gets a namespace of its own."""

import os
import subprocess
from pathlib import Path

from support.daemons import PROGRAMS, eventually, program, synced

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
SlurmdTimeout=0
StateSaveLocation={folder}
SlurmctldPidFile={folder}/slurmctld.pid
PluginDir={plugins}
NodeName=h[1-5] NodeAddr=127.0.0.1 State=IDLE
PartitionName=all Nodes=h[1-5] Default=YES
PartitionName=some Nodes=h[4-5]
"""


def test_a_node_is_drained_and_resumed_and_other_peoples_marks_stay(namespaces, fleet):
    slurmctld = Path(program("slurmctld-wlm", "Debian: slurmctld"))
    (plugins,) = slurmctld.parents[1].glob("lib/*/slurm-wlm")
    (fleet.folder / "slurm.conf").write_text(CONFIGURATION.format(folder=fleet.folder, plugins=plugins))
    environment = os.environ | {
        "SLURM_CONF": str(fleet.folder / "slurm.conf"),
        "LD_LIBRARY_PATH": f"{plugins}:{plugins.parent}",
    }
    namespaces.add("cluster")
    namespaces.plug("cluster", "198.18.0.99/24")  # Slurm resolves nothing on a host with only loopback

    def run(*command):
        done = subprocess.run(
            [*namespaces.prefix("cluster"), *command], env=environment, capture_output=True, text=True
        )
        return done.stdout + done.stderr

    def state(name):
        """A star says that no slurmd has answered."""
        return run("sinfo", "-hN", "-p", "all", "-n", name, "-o", "%T %E").strip().replace("*", "")

    def start(name, *command):
        with (fleet.folder / name).open("w") as log:
            fleet.spawn([*namespaces.prefix("cluster"), *command], env=environment, stdout=log, stderr=log)
        return (fleet.folder / name).read_text

    start("slurmctld.log", "unshare", "--pid", "--kill-child", "setsid", "--wait", slurmctld, "-D")
    for number in range(1, 6):
        namespaces.add(name := f"h{number}")
        namespaces.plug(name, f"198.18.0.{number}/24")
        fleet.add(["198.18.0.1", "198.18.0.2"], namespaces.prefix(name))
    client = synced(fleet.daemons)[0].client
    eventually(lambda: state("h5") == "idle none")
    run("scontrol", "update", "NodeName=h3", "State=DRAIN", "Reason=new fans")
    client.drain("h3"), client.drain("h4", reason='"; State=RESUME | Zoë')
    bridge = PROGRAMS / "huygens", "--run-dir", fleet.daemons[0].run_dir, "bridge", "slurm", "--max-nodes=2"
    assert "would mark h4" in run(*bridge, "--once")
    assert state("h4") == "idle none"

    log = start("bridge.log", *bridge, "--apply")
    eventually(
        lambda: state("h4") == "drained huygens: draining: host_draining h4 by manual: ?; State=RESUME ? Zo?"
    )
    namespaces.unplug("h5")
    eventually(lambda: state("h5").startswith("drained huygens: down: host_down h5"))
    run("scontrol", "update", "NodeName=h4", "State=DRAIN", "Reason=taken over")
    client.undrain("h3"), client.undrain("h4")
    namespaces.replug("h5")
    eventually(lambda: state("h5") == "idle none", 60)
    assert (state("h3"), state("h4")) == ("drained new fans", "drained taken over")
    assert "hold h3" in log()
