"""Runs a training job on namespaces. Its processes are forked from one that has imported torch already."""

import contextlib
import ctypes
import importlib
import json
import multiprocessing
import os
import signal
from collections import Counter

from support.daemons import eventually

PORT = 29600
_CLONE_NEWNET = 0x40000000
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["torch._dynamo", "huygens.migration", "huygens.cli.main"])


def _enter(namespace, environment, log, target, arguments, options):
    os.environ.update(environment)
    with open(f"/run/netns/{namespace}") as file, open(log, "a") as output:
        assert ctypes.CDLL(None).setns(file.fileno(), _CLONE_NEWNET) == 0
        os.dup2(output.fileno(), 1), os.dup2(output.fileno(), 2)
    module, function = target.split(":")
    getattr(importlib.import_module(module), function)(*arguments, **options)


class Run:
    """The controller is on the first host. Workers are named after theirs, with a + for each earlier one."""

    def __init__(
        self, network, daemons, folder, trainer="support.trainer:train", forks=True, port=PORT, **settings
    ):
        self.network, self.folder, self.processes, self._port = network, folder, {}, port
        self._daemons, self._controller_host = {each.name: each for each in daemons}, daemons[0]
        self._address = self._controller_host.settings["coordinators"][0]
        self._trainer, self._settings, self._notes = trainer, settings, {}
        self._context = _CONTEXT if forks else multiprocessing.get_context("spawn")  # which exits as usual
        folder.mkdir(exist_ok=True)
        self.set(gate=10**9, pause=0)

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        self.kill(*self.processes)
        for name in self.processes if error else ():
            print(f"--- {name}\n{self.log(name)[-3000:]}{self.notes(name)[-1:]}")

    def set(self, **values):
        for name, value in values.items():
            (self.folder / "new").write_text(str(value))
            (self.folder / "new").replace(self.folder / name)

    def start(self, name, host, target, /, *arguments, **options):
        environment = {"HUYGENS_RUN_DIR": str(self._daemons[host].run_dir), "PYTHONUNBUFFERED": "1"}
        place = self.network.prefix(host)[-1], environment, self.folder / f"{name}.log"
        self.processes[name] = self._context.Process(target=_enter, args=(*place, target, arguments, options))
        self.processes[name].start()

    def start_controller(self, *flags):
        arguments = ["migrate", "--ranks=3", f"--listen={self._address}:{self._port}", *flags]
        self.start("controller", self._controller_host.name, "huygens.cli.main:huygens", arguments)

    def start_worker(self, host, *, spare=False, **settings):
        name = host + "+" * sum(each.rstrip("+") == host for each in self.processes)
        place = {"controller": f"{self._address}:{self._port}", "folder": self.folder, "name": name}
        self.start(name, host, self._trainer, spare=spare, **place, **self._settings | settings)
        return name

    def start_on(self, hosts, **settings):
        """A controller and its ranks, without waiting for a step."""
        self.start_controller()
        return [self.start_worker(host, **settings) for host in hosts]

    def begin(self, spares, gate=10**9):
        """Returns the hosts of ranks 0, 1 and 2, and then the spares', once the job has reached the gate."""

        def healthy_hosts():
            view = self._controller_host.client.snapshot()
            named = {
                name
                for each in view.incidents
                if each.kind != "clock_unsynced"
                for name in (each.host, each.peer)
            }
            hosts = sorted(
                {each.name for each in view.hosts if each.health == "healthy"}
                - named
                - {self._controller_host.name}
            )
            return len(hosts) >= 3 + spares and hosts[: 3 + spares]

        hosts = eventually(healthy_hosts, 90)
        self.set(gate=gate)
        self.start_controller()
        for index, host in enumerate(hosts):
            self.start_worker(host, spare=index >= 3)
        eventually(lambda: all(self.notes(each, "started") for each in hosts), 90)
        self.wait_for_step(gate if gate < 10**9 else 1)
        return hosts

    def signal(self, name, number):
        os.kill(self.processes[name].pid, number)

    def kill(self, *names):
        for name in names:
            self.processes[name].kill()
        for name in names:
            self.processes[name].join()

    @contextlib.contextmanager
    def stalled(self, name):
        self.signal(name, signal.SIGSTOP)
        yield
        if self.processes[name].is_alive():
            self.signal(name, signal.SIGCONT)

    def log(self, name="controller"):
        path = self.folder / f"{name}.log"
        return path.read_text() if path.exists() else ""

    def wait_for_log(self, text, name="controller", seconds=40):
        eventually(lambda: text in self.log(name), seconds)

    def notes(self, name="*", what=None):
        found = []
        for path in self.folder.glob(f"{name}.jsonl"):
            known = self._notes.setdefault(path, [])
            known += map(json.loads, path.read_text().split("\n")[len(known) : -1])
            found += known
        return [each for each in found if what in (None, each["what"])]

    def step(self):
        """The last that every rank has made."""
        steps = dict.fromkeys(range(3), 0)
        for each in self.notes(what="stepped"):
            steps[each["rank"]] = max(steps[each["rank"]], each["step"])
        return min(steps.values())

    def wait_for_step(self, step, seconds=90):
        eventually(lambda: self.step() >= step, seconds)

    def exit_code(self, name):
        self.processes[name].join(60)
        return self.processes[name].exitcode

    def finish(self):
        """Returns the one fingerprint of all three ranks."""
        self.set(gate=10**9, pause=0)
        assert self.exit_code("controller") == 0
        eventually(lambda: sorted(each["rank"] for each in self.notes(what="finished")) == [0, 1, 2])
        for name in self.processes:
            assert not self.notes(name, "finished") or self.exit_code(name) == 0
            assert "Traceback" not in self.log(name)
        (weights,) = {each["weights"] for each in self.notes(what="finished")}
        return weights

    def repeated_steps(self):
        counts = Counter((each["rank"], each["step"]) for each in self.notes(what="computed"))
        return sorted({step for (_, step), count in counts.items() if count > 1})

    def finishers(self):
        """By rank."""
        ends = {each["rank"]: name for name in self.processes for each in self.notes(name, "finished")}
        return [ends[rank] for rank in sorted(ends)]
