"""Debian's slurmctld and slurmd. They listen on every address, so they get a namespace of their own."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from support.daemons import eventually, program

_MANUAL = Path(__file__).parents[2] / "docs/guides/bridges.md"
_CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/pgid
SchedulerParameters=batch_sched_delay=0
ReturnToService=1
StateSaveLocation={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
Epilog={folder}/epilog
PluginDir={plugins}
{settings}
NodeName=h[1-{count}] NodeAddr=127.0.0.1 Port=[7001-700{count}]
PartitionName=all Nodes=ALL Default=YES
PartitionName=some Nodes=h1
"""


class SlurmCluster:
    """Nodes h1, h2 and so on. `bin` holds commands that reach the cluster from any namespace."""

    def __init__(self, namespaces, fleet, count, settings=""):
        slurmctld = Path(program("slurmctld-wlm", "Debian: slurmctld"))
        self._slurmd = Path(program("slurmd-wlm", "Debian: slurmd"))
        (plugins,) = slurmctld.parents[1].glob("lib/*/slurm-wlm")
        self._fleet, self._slurmds, self.folder = fleet, {}, fleet.folder / "slurm"
        self.bin = self.folder / "bin"
        self.bin.mkdir(parents=True)
        self.path = f"{self.bin}:{os.environ['PATH']}"
        (self.folder / "slurm.conf").write_text(
            _CONFIGURATION.format(folder=self.folder, plugins=plugins, count=count, settings=settings)
        )
        # slurmd must load a cgroup plugin. This one touches no cgroup unless another plugin uses it.
        (self.folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        namespaces.add("cluster")
        namespaces.plug("cluster", "198.18.0.99/24")  # Slurm resolves nothing on a host with only loopback
        self._prefix = [*namespaces.prefix("cluster"), "env", f"SLURM_CONF={self.folder}/slurm.conf"]
        self._prefix.append(f"LD_LIBRARY_PATH={plugins}:{plugins.parent}")
        for name in ("sinfo", "scontrol", "sbatch"):
            command = shlex.join([*self._prefix, program(name, "Debian: slurm-client")])
            self.script(f"bin/{name}", f'exec {command} "$@"')
        self.script("epilog", f'[ ! -e "{self.folder}/$SLURMD_NODENAME.fails" ]')
        self._start("slurmctld", slurmctld, "-D")
        eventually(lambda: "is UP" in self.run("scontrol", "ping", check=False))
        names = [f"h{number}" for number in range(1, count + 1)]
        for name in names:
            self.start_slurmd(name)
        for name in names:
            self.wait_for(name, "idle|none")

    def script(self, name, text):
        (self.folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.folder / name).chmod(0o755)

    def _start(self, name, *command):
        """In a PID namespace, so that its jobs and scripts end with it."""
        isolated = "unshare", "--pid", "--mount-proc", "--kill-child", "setsid", "--wait"
        with (self.folder / f"{name}.log").open("a") as log:
            return self._fleet.spawn(
                [*self._prefix, *isolated, *command], cwd=self.folder, stdout=log, stderr=log
            )

    def start_slurmd(self, name, *flags):
        (self.folder / name).mkdir(exist_ok=True)
        stepd = self._slurmd.with_name("slurmstepd-wlm")
        self._slurmds[name] = self._start(name, self._slurmd, "-D", "-N", name, "-d", stepd, *flags)

    def kill_slurmd(self, name):
        self._slurmds[name].kill()
        self._slurmds[name].wait()

    def run(self, command, *arguments, check=True):
        done = subprocess.run(
            [self.bin / command, *arguments], cwd=self.folder, capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def update(self, name, *changes):
        self.run("scontrol", "update", f"NodeName={name}", *changes)

    def state(self, name):
        return self.run("sinfo", "-hN", "-p", "all", "-n", name, "-O", "StateComplete:|,Reason:").strip()

    def wait_for(self, name, start):
        try:
            eventually(lambda: self.state(name).startswith(start), 60)
        except AssertionError:
            logs = "".join(
                path.read_text()[-1500:]
                for path in self.folder.glob("*.log")
                if path.stem in (name, "slurmctld")
            )
            raise AssertionError(f"{name} is {self.state(name)!r}, not {start!r}\n{logs}") from None

    def start_job(self, name):
        os.mkfifo(pipe := self.folder / f"{name}.job")
        self.run("sbatch", "-w", name, "--wrap", f"touch {pipe}.started; read line < {pipe}")
        eventually(Path(f"{pipe}.started").exists, 60)

    def end_job(self, name, *, epilog_fails=False):
        if epilog_fails:
            (self.folder / f"{name}.fails").touch()
        (self.folder / f"{name}.job").write_text("\n")

    def check_health(self, name, **environment):
        """Runs the manual's script for HealthCheckProgram."""
        (script,) = re.findall(r"```sh\n(#!/bin/sh\n.*?)```", _MANUAL.read_text(), re.DOTALL)
        environment = os.environ | {"PATH": self.path, "SLURMD_NODENAME": name} | environment
        done = subprocess.run(["/bin/sh", "-c", script], env=environment, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return self.state(name)
