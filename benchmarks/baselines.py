"""Starts the same job under Huygens, torchrun and torchft, and injects the same faults into each."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import time

from benchmarks.lab import Lab, address, isolated
from benchmarks.trainers import BLOCK_STEPS
from support.daemons import eventually, wait_synced
from support.training import Run

HOSTS, RANKS, TIMEOUT_S = 9, 4, 2
_ENDING_S = 0.3  # no loss is noticed sooner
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

    def lost_s(self, began, ranks=RANKS):
        """Until that many ranks have made a step that none had made by then, or was ending just then."""

        def resumed_at():
            notes, later = sorted(self.notes(what="stepped"), key=lambda each: each["at"]), {}
            furthest = max(each["step"] for each in notes if each["at"] < began + _ENDING_S)
            for each in (each for each in notes if each["step"] > furthest):
                later.setdefault(each["rank"], each["at"])
            return len(later) >= ranks and max(later.values())

        time.sleep(_ENDING_S)
        return eventually(resumed_at, 300) - began

    def resumed_after_s(self, began):
        """Until every rank has made a step, counted from the spare's first. That may be a repeated one."""

        def resumed_at():
            spares = [each["pid"] for each in self.notes(what="assigned") if each["at"] > began]
            notes = sorted(self.notes(what="stepped"), key=lambda each: each["at"])
            first = next((each for each in notes if each["pid"] in spares), None)
            same = [each for each in notes if first and each["step"] == first["step"]][-RANKS:]
            is_whole = len({each["rank"] for each in same if each["at"] > began + _ENDING_S}) == RANKS
            return is_whole and same[-1]["at"]

        time.sleep(1)  # looking would take a core from them
        return eventually(resumed_at, 300) - began

    def step_s(self, steps):
        """The mean of the next so many."""
        first = self.step() + 1
        while self.step() < first + steps:
            time.sleep(1)
        ends = {each["step"]: each["at"] for each in self.notes(what="stepped") if each["rank"] == 0}
        return (ends[first + steps] - ends[first]) / steps


@contextlib.contextmanager
def fault_run(trainer="with_huygens", **settings):
    with isolated() as (network, fleet):
        lab = Lab(network, fleet, HOSTS, 1, 900)
        wait_synced(lab.daemons)
        with FaultRun(
            network,
            lab.daemons,
            fleet.folder / "run",
            f"benchmarks.trainers:{trainer}",
            ranks=RANKS,
            **settings,
        ) as run:
            try:
                yield run
            finally:
                for daemon in lab.daemons:
                    run.signal_host(daemon.name, signal.SIGKILL)


def begin_torchrun(run, steps, interval, size):
    """A lost host's agent is replaced at the instant of the cut, by one that has already imported torch.

    Spare agents cannot wait in the rendezvous: with keep-alives this short they restart the job without end.
    """

    def start():
        number = next(numbers)
        settings = {"folder": str(run.folder), "name": f"h{number}", "steps": steps, "interval": interval}
        arguments = [
            *(
                f"--nnodes={RANKS}",
                "--max-restarts=100",
                "--monitor-interval=0.1",
                f"--local-addr={address(number)}",
            ),
            *("--rdzv-backend=c10d", f"--rdzv-endpoint={address(1)}:{_STORE_PORT}", "--rdzv-id=job"),
            *(f"--rdzv-conf={_RENDEZVOUS}", "-m", "benchmarks.trainers"),
            json.dumps(settings | {"timeout_s": TIMEOUT_S, "size": size}),
        ]
        run.start(f"h{number}", f"h{number}", "benchmarks.trainers:agent", arguments)

    numbers, run.on_cut = itertools.count(2), start
    run.start("store", "h1", "benchmarks.trainers:store", address(1), _STORE_PORT)
    time.sleep(2)
    for _ in range(RANKS):
        start()
    run.wait_for_step(1)


def begin_torchft(run, timeout_s, size):
    lighthouse, addresses = f"{address(1)}:{_STORE_PORT}", [address(2 + each) for each in range(RANKS)]
    run.start("lighthouse", "h1", "benchmarks.trainers:lighthouse", lighthouse, timeout_s)
    run.set(gate=0)  # or one replica would begin alone
    time.sleep(3)
    for rank, name in enumerate(f"h{2 + each}" for each in range(RANKS)):
        run.start(
            name,
            name,
            "benchmarks.trainers:with_torchft",
            lighthouse,
            addresses,
            run.folder,
            name,
            rank,
            timeout_s,
            size,
        )
    eventually(lambda: len(run.notes(what="started")) == RANKS, 90)
    time.sleep(1)
    run.set(gate=BLOCK_STEPS)
    run.wait_for_step(1)


def begin_plain_gloo(run, steps, parallelism, size):
    for rank, name in enumerate(f"h{2 + each}" for each in range(RANKS)):
        run.start(
            name,
            name,
            "benchmarks.trainers:with_plain_gloo",
            run.folder,
            name,
            rank,
            RANKS,
            steps,
            parallelism,
            size,
        )


def beside(run, name):
    """Another job on the same hosts."""
    return FaultRun(run.network, list(run._daemons.values()), run.folder / name, ranks=RANKS)
