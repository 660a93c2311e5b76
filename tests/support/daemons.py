"""Real huygensd processes, each with a simulated oscillator, and ways to score them."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

import huygens
from huygens._keys import Key
from huygens.linux.clocks import raw_ns, withhold_clock_setting
from support.fake_kernel import GRID_NS, FakeKernel

PROGRAMS = Path(sys.executable).parent
# Real daemons agree to tens of nanoseconds. This is far above that on a busy machine, and far below
# the milliseconds by which their simulated clocks differ.
AGREE_NS = 5000
_SCRAPE = """
import sys, urllib.request as web
print(web.build_opener(web.ProxyHandler({})).open(sys.argv[1], timeout=5).read().decode())
"""


def cpu_s(pid):
    """Of all its threads."""
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


def eventually(check, seconds=20):
    """The first true value of `check`. Errors of the library count as not yet."""
    deadline, last = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        try:
            if last := check():
                return last
        except huygens.HuygensError as error:
            last = error
        time.sleep(0.1)
    raise AssertionError(f"still not so after {seconds} s: {last!r}")


def free_port():
    """From below the range that the kernel hands out by itself, so that no connection takes it first."""
    for port in _PORTS:
        with (
            contextlib.suppress(OSError),
            socket.socket() as tcp,
            socket.socket(type=socket.SOCK_DGRAM) as udp,
        ):
            tcp.bind(("127.0.0.1", port))
            udp.bind(("127.0.0.1", port))
            return port
    raise AssertionError("no port is free")


_PORTS = iter(range(12000 + os.getpid() % 40 * 500, 32768))


def program(name, source):
    """Another project's program, or the test is skipped."""
    import pytest

    return shutil.which(name) or pytest.skip(f"needs {name} ({source})")


def cli(*arguments, **options):
    return subprocess.run(
        [PROGRAMS / "huygens", *map(str, arguments)], capture_output=True, text=True, timeout=90, **options
    )


def _toml(values, path=""):
    lines = [f"{key} = {json.dumps(value)}" for key, value in values.items() if not isinstance(value, dict)]
    lines += [
        f"[{path}{key}]\n{_toml(value, f'{path}{key}.')}"
        for key, value in values.items()
        if isinstance(value, dict)
    ]
    return "\n".join(lines) + "\n"


class Daemon:
    def __init__(self, folder, number, settings, prefix):
        folder.mkdir()
        self.folder, self.settings, self.prefix, self.name = folder, settings, list(prefix), settings["name"]
        self.run_dir, self.client = folder / "run", huygens.Client(folder / "run")
        self.environment, self.process = {"HUYGENS_RUN_DIR": str(self.run_dir)}, None
        sign = (-1) ** number
        script = {
            "frequency_ppm": sign * 7.0 * number,
            "offset_ns": -sign * 3_000_000 * (number - 1),
            "since_ns": raw_ns(),
        }
        (folder / "clock.json").write_text(json.dumps(script))
        self.flags = ["--simulated-clock", "clock.json"]

    def fake_kernel(self, **clock):
        """Call before `start`."""
        kernel = FakeKernel(self.folder / "kernel", **clock)
        self.environment |= kernel.environment
        return kernel

    def command(self, *arguments):
        """A command line that runs on this daemon's host, under its clocks."""
        return [
            *self.prefix,
            "env",
            *(f"{key}={value}" for key, value in self.environment.items()),
            *map(str, arguments),
        ]

    def drifting_kernel(self, ppm, offset_ns=0, seconds=300):
        """A fake kernel whose oscillator is off, in place of the simulated clock. Call before `start`."""
        self.flags = []
        return self.fake_kernel(
            wander_ns=np.arange(seconds * 10**9 // GRID_NS) * (GRID_NS * ppm / 1e6), offset_ns=offset_ns
        )

    def write_config(self):
        (self.folder / "huygens.toml").write_text(_toml(self.settings))
        return self.folder / "huygens.toml"

    def reload(self):
        self.write_config()
        self.process.send_signal(signal.SIGHUP)

    def start(self):
        if self.settings.get("clock", {}).get("mode") == "steer":
            assert "FAKE_KERNEL" in self.environment, "only a fake kernel's clock may be steered"
        self.write_config()
        command = self.command(PROGRAMS / "huygensd", "--config", "huygens.toml", *self.flags)
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        return self

    def stop(self):
        self.process.terminate()
        return self.process.wait(10)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def python(self, code):
        """Runs code on this host, and returns the JSON that it prints."""
        return json.loads(subprocess.check_output(self.command(sys.executable, "-c", code), timeout=60))

    def cli(self, *arguments):
        return cli("--run-dir", self.run_dir, *arguments)

    def log(self):
        return (self.folder / "log").read_text()

    def problems(self):
        return "\n".join(self.client.status().problems)

    def cpu_s(self):
        return cpu_s(self.process.pid)

    def resident_mb(self):
        return (
            int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1])
            * os.sysconf("SC_PAGE_SIZE")
            / 2**20
        )

    def scrape(self):
        url = f"http://{self.settings.get('metrics', {}).get('listen', '127.0.0.1:9890')}/metrics"
        if not self.prefix:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                url, timeout=5
            ) as response:
                return response.read().decode()
        return subprocess.check_output([*self.prefix, sys.executable, "-c", _SCRAPE, url], text=True)

    def samples(self):
        return [
            sample for family in text_string_to_metric_families(self.scrape()) for sample in family.samples
        ]

    def metric(self, name, **labels):
        """The sum over the series that have these labels."""
        values = [
            each.value
            for each in self.samples()
            if each.name == name and labels.items() <= each.labels.items()
        ]
        assert values, f"no series {name} {labels}"
        return sum(values)

    def ahead_ns(self):
        """Mesh time less the machine's oscillator, from the quickest of several readings."""
        tries = [(raw_ns(), self.client.now().ns, raw_ns()) for _ in range(20)]
        before, mesh, after = min(tries, key=lambda each: each[2] - each[0])
        return mesh - (before + after) // 2


def spread_ns(daemons):
    """The true gap between the two hosts furthest apart."""
    aheads = [daemon.ahead_ns() for daemon in daemons]
    return max(aheads) - min(aheads)


class Fleet:
    """Hosts h1, h2 and so on. Leaving the block kills them, and fails if any logged a traceback."""

    def __enter__(self):
        withhold_clock_setting()
        # References would otherwise ask this machine's own chronyd and system bus.
        os.environ.update(HUYGENS_CHRONYD_PORT="0", DBUS_SYSTEM_BUS_ADDRESS="unix:path=/dev/null")
        self._folder = tempfile.TemporaryDirectory(prefix="huygens-test-")
        self.folder, self.daemons, self._others = Path(self._folder.name), [], []
        self.folder.chmod(0o755)
        self.key_file = self.folder / "key"
        self.key_file.touch(0o600)
        self.key_file.write_text(Key.generate().line())
        return self

    def __exit__(self, *_):
        for process in self._others:
            process.kill()
            process.communicate()
        for daemon in self.daemons:
            daemon.kill()
        logs = {daemon.folder.name: daemon.log() for daemon in self.daemons if daemon.process}
        self._folder.cleanup()
        for name, log in logs.items():
            assert "Traceback" not in log, f"{name}:\n{log}"
            assert "Warning:" not in log, f"{name}:\n{log}"

    def add(self, coordinators, prefix=(), **settings):
        number = len(self.daemons) + 1
        usual = {"name": f"h{number}", "coordinators": coordinators, "references": ["h1"]}
        usual |= {"key_file": str(self.key_file), "run_dir": "run", "state_dir": "state"}
        self.daemons.append(Daemon(self.folder / f"h{number}", number, usual | settings, prefix))
        return self.daemons[-1]

    def on_loopback(self, count, coordinators=2, **settings):
        """Daemons that have yet to be started. They join those added before, if there are any."""
        listens = [f"127.0.0.1:{free_port()}" for _ in range(count)]
        known = self.daemons[0].settings["coordinators"] if self.daemons else listens[:coordinators]
        return [
            self.add(known, listen=listen, metrics={"listen": f"127.0.0.1:{free_port()}"}, **settings)
            for listen in listens
        ]

    def spawn(self, command, **options):
        self._others.append(subprocess.Popen(command, **options))
        return self._others[-1]


def wait_synced(daemons, seconds=30):
    def one_timescale():
        times = [daemon.client.now() for daemon in daemons]
        return {(each.state, each.timescale) for each in times} == {("synced", times[0].timescale)}

    eventually(one_timescale, seconds)
    return daemons


def synced(daemons):
    return wait_synced([daemon.start() for daemon in daemons])
