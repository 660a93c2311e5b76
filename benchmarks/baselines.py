"""Starts the same job under Huygens, torchrun and torchft, and injects the same faults into each."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import time

from benchmarks.lab import Lab, address, isolated
from support.daemons import eventually, wait_synced
from support.training import Run

HOSTS, TIMEOUT_S = 9, 2
_RENDEZVOUS = "is_host=0,keep_alive_interval=1,keep_alive_max_attempt=2,last_call_timeout=1"
_STORE_PORT = 29400


class FaultRun(Run):
    def on_cut(self):
        pass

    def hosts_of_ranks(self):
        notes = [
            (each["at"], each["rank"], host) for host in self._daemons for each in self.notes(host, "stepped")
        ]
        latest = {rank: host for _, rank, host in sorted(notes)}
        return [latest[rank] for rank in sorted(latest)]

    def signal_host(self, host, number):
        """Signals all of a host's processes but its daemon."""
        pids = subprocess.check_output(["ip", "netns", "pids", self.network.prefix(host)[-1]]).split()
        for pid in set(map(int, pids)) - {self._daemons[host].process.pid}:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def cut(self, rank):
        """Unplugs a rank's host, and returns when. Its processes are then killed, to free the cores."""
        host, began = self.hosts_of_ranks()[rank], time.monotonic()
        self.network.unplug(host)
        self.signal_host(host, signal.SIGKILL)
        self.on_cut()
        return began

    def resumed_after_s(self, began, ranks=3):
        """Until that many ranks have stepped. A step that was ending as the fault began does not count."""

        def resumed_at():
            later = {}
            for each in sorted(self.notes(what="stepped"), key=lambda each: each["at"]):
                if each["at"] > began + 0.3:
                    later.setdefault(each["rank"], each["at"])
            return len(later) >= ranks and max(later.values())

        return eventually(resumed_at, 200) - began

    def stall(self, seconds):
        pid, began = self.notes(self.hosts_of_ranks()[1], "started")[-1]["pid"], time.monotonic()
        os.kill(pid, signal.SIGSTOP)
        time.sleep(seconds)
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)
        return began


@contextlib.contextmanager
def fault_run(trainer="with_huygens", **settings):
    with isolated() as (network, fleet):
        lab = Lab(network, fleet, HOSTS, 1, 900)
        wait_synced(lab.daemons)
        with FaultRun(
            network, lab.daemons, fleet.folder / "run", f"benchmarks.trainers:{trainer}", **settings
        ) as run:
            try:
                yield run
            finally:
                for daemon in lab.daemons:
                    run.signal_host(daemon.name, signal.SIGKILL)


def begin_torchrun(run, steps, interval):
    """A lost host's agent is replaced at the instant of the cut, by one that has already imported torch.

    Spare agents cannot wait in the rendezvous: with keep-alives this short they restart the job without end.
    """

    def start():
        number = next(numbers)
        settings = {"folder": str(run.folder), "name": f"h{number}", "steps": steps, "interval": interval}
        arguments = [
            *(
                "--nnodes=3",
                "--max-restarts=100",
                "--monitor-interval=0.1",
                f"--local-addr={address(number)}",
            ),
            *("--rdzv-backend=c10d", f"--rdzv-endpoint={address(1)}:{_STORE_PORT}", "--rdzv-id=job"),
            *(f"--rdzv-conf={_RENDEZVOUS}", "-m", "benchmarks.trainers"),
            json.dumps(settings | {"timeout_s": TIMEOUT_S}),
        ]
        run.start(f"h{number}", f"h{number}", "benchmarks.trainers:agent", arguments)

    numbers, run.on_cut = itertools.count(2), start
    run.start("store", "h1", "benchmarks.trainers:store", address(1), _STORE_PORT)
    time.sleep(2)
    for _ in range(3):
        start()
    run.wait_for_step(1)


def begin_torchft(run, timeout_s):
    lighthouse = f"{address(1)}:{_STORE_PORT}"
    run.start("lighthouse", "h1", "benchmarks.trainers:lighthouse", lighthouse, timeout_s)
    time.sleep(3)
    for rank, number in enumerate((2, 3, 4)):
        name = f"h{number}"
        run.start(
            name,
            name,
            "benchmarks.trainers:with_torchft",
            lighthouse,
            address(number),
            run.folder,
            name,
            rank,
            timeout_s,
        )
    run.wait_for_step(1)
