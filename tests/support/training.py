"""Runs a training job. Its processes are forked from one that has imported torch already."""

import asyncio
import contextlib
import ctypes
import importlib
import json
import multiprocessing
import os
import secrets
import signal
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from string import ascii_lowercase
from unittest import mock

from huygens.migration._controller import planner
from huygens.migration._controller.server import Controller
from huygens.testing import FakeMesh
from support.daemons import eventually, free_port

PORT = 29600
SECRET = {"HUYGENS_JOB_TOKEN": "a test's secret"}
_CLONE_NEWNET = 0x40000000
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["support.preload"])


def _enter(namespace, environment, log, target, arguments, options):
    os.environ.update(environment)
    with open(log, "a") as output:
        os.dup2(output.fileno(), 1), os.dup2(output.fileno(), 2)
    if namespace:
        with open(f"/run/netns/{namespace}") as file:
            assert ctypes.CDLL(None).setns(file.fileno(), _CLONE_NEWNET) == 0
    module, function = target.split(":")
    getattr(importlib.import_module(module), function)(*arguments, **options)


class _Run:
    """Workers are named after their hosts, with a + for each earlier one there."""

    def __init__(self, folder, address, trainer, ranks, settings):
        self.folder, self.address, self.ranks, self.processes = folder, address, ranks, {}
        self.environment = {"PYTHONUNBUFFERED": "1"}
        self._trainer, self._settings, self._notes = trainer, settings, {}
        self.spawned = ()  # the hosts whose processes import torch themselves, and exit as usual
        folder.mkdir(exist_ok=True)
        self.set(gate=10**9, pause=0)

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        self.kill(*self.processes)
        for name in {"controller": None, **self.processes} if error else ():
            print(f"--- {name}\n{self.log(name)[-3000:]}{self.notes(name)[-1:]}")

    def set(self, **values):
        for name, value in values.items():
            (self.folder / "new").write_text(str(value))
            (self.folder / "new").replace(self.folder / name)

    def start(self, name, host, target, /, *arguments, **options):
        namespace, environment = self._place(host)
        place = namespace, SECRET | environment | self.environment, self.folder / f"{name}.log"
        context = multiprocessing.get_context("spawn") if host in self.spawned else _CONTEXT
        self.processes[name] = context.Process(target=_enter, args=(*place, target, arguments, options))
        with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)):  # for the preload
            self.processes[name].start()

    def start_worker(self, host, /, *, spare=False, **settings):
        name = host + "+" * sum(each.rstrip("+") == host for each in self.processes)
        place = {"controller": self.address, "folder": self.folder, "name": name}
        self.start(name, host, self._trainer, spare=spare, **place, **self._settings | settings)
        return name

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

    def wait_until_stopped(self, name):
        eventually(lambda: ") T " in Path(f"/proc/{self.processes[name].pid}/stat").read_text(), 60)
        time.sleep(0.2)  # for the others to reach their collective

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
        steps = dict.fromkeys(range(self.ranks), 0)
        for each in self.notes(what="stepped"):
            steps[each["rank"]] = max(steps[each["rank"]], each["step"])
        return min(steps.values())

    def wait_for_step(self, step, seconds=90):
        def has_ended():
            workers = [each for name, each in self.processes.items() if name != "controller"]
            return workers and not any(each.is_alive() for each in workers)

        eventually(lambda: has_ended() or self.step() >= step, seconds)
        assert self.step() >= step

    def exit_code(self, name):
        self.processes[name].join(60)
        return self.processes[name].exitcode

    def finish(self):
        """Returns the one fingerprint of all the ranks."""
        self.set(gate=10**9, pause=0)
        assert not self.end_of_controller()
        eventually(
            lambda: sorted(each["rank"] for each in self.notes(what="finished")) == list(range(self.ranks))
        )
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

    def holder(self, rank):
        """The process that last got the rank."""
        notes = (
            (each["at"], name)
            for name in self.processes
            for each in self.notes(name, "assigned")
            if each["rank"] == rank
        )
        return max(notes)[1]

    def losses(self):
        """By step. Whenever a rank logged a step's, it was the same."""
        logged = sorted({(each["step"], each["loss"]) for each in self.notes(what="stepped")})
        assert len(dict(logged)) == len(logged)
        return dict(logged)


class Run(_Run):
    """On namespaces, with real daemons. The controller is on the first host."""

    def __init__(
        self, network, daemons, folder, trainer="support.trainer:train", port=PORT, ranks=3, **settings
    ):
        self.network, self._controller_host = network, daemons[0]
        self._daemons = {each.name: each for each in daemons}
        super().__init__(folder, f"{daemons[0].settings['coordinators'][0]}:{port}", trainer, ranks, settings)

    def _place(self, host):
        return self.network.prefix(host)[-1], {"HUYGENS_RUN_DIR": str(self._daemons[host].run_dir)}

    def start_controller(self, *flags):
        arguments = ["migrate", f"--ranks={self.ranks}", f"--listen={self.address}", *flags]
        self.start("controller", self._controller_host.name, "huygens.cli.main:huygens", arguments)

    def end_of_controller(self):
        return self.exit_code("controller")

    def start_on(self, hosts, **settings):
        """A controller and its ranks, without waiting for a step."""
        self.start_controller()
        return [self.start_worker(host, **settings) for host in hosts]

    def begin(self, spares, gate=10**9):
        """Returns the hosts of the ranks, and then the spares', once the job has reached the gate."""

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
            return len(hosts) >= self.ranks + spares and hosts[: self.ranks + spares]

        hosts = eventually(healthy_hosts, 90)
        self.set(gate=gate)
        self.start_controller()
        for index, host in enumerate(hosts):
            self.start_worker(host, spare=index >= self.ranks)
        eventually(lambda: all(self.notes(each, "started") for each in hosts), 90)
        self.wait_for_step(gate if gate < 10**9 else 1)
        return hosts


class LocalRun(_Run):
    """On loopback, with a FakeMesh of hosts a to z. The controller is a thread of the test's."""

    def __init__(self, folder, trainer="support.trainer:train", ranks=3, min_hang_s=30, **settings):
        super().__init__(folder, f"127.0.0.1:{free_port()}", trainer, ranks, settings)
        self.mesh, self.error = FakeMesh(list(ascii_lowercase)), None
        with mock.patch.dict(os.environ, SECRET):
            self.controller = Controller(
                self.mesh.async_client(), ranks, self._log, on_delay=False, min_hang_s=min_hang_s
            )
        self.controller._planner._started -= planner._STARTUP_WAIT_S  # no earlier job has to reconnect
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(
            self.controller.run("127.0.0.1", int(self.address.split(":")[1]), bool)
        )
        self._thread = threading.Thread(target=self._control)
        self._thread.start()

    def _control(self):
        with (
            contextlib.suppress(asyncio.CancelledError),
            asyncio.Runner(loop_factory=lambda: self._loop) as runner,
        ):
            self.error = runner.get_loop().run_until_complete(self._task)

    def _log(self, line):
        with (self.folder / "controller.log").open("a") as file:
            print(line, file=file)

    def __exit__(self, *error):
        super().__exit__(*error)
        with contextlib.suppress(RuntimeError):  # it has ended
            self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join()

    def _place(self, host):
        return None, {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "NCCL_HOSTID": secrets.token_hex()}

    def start_worker(self, host, /, **settings):
        return super().start_worker(host, host=host, **settings)

    def begin(self, spares=0, gate=10**9, hosts=ascii_lowercase):
        """Returns the names of the ranks, and then of the spares. It waits only for a gate."""
        self.set(gate=gate)
        names = [
            self.start_worker(host, spare=index >= self.ranks)
            for index, host in enumerate(hosts[: self.ranks + spares])
        ]
        if gate < 10**9:
            self.wait_for_step(gate)
        return names

    def drain(self, host):
        """Returns once the ranks are to stop after their step, which may be at the gate."""
        self.mesh.open_incident("host_draining", host)
        eventually(lambda: (plan := self.controller._planner.plan).leaving and plan.is_stopping, 60)

    def end_of_controller(self):
        """Returns the job's error."""
        self._thread.join(90)
        assert self.error is not None
        return self.error
