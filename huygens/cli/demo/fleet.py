"""Starts daemons on loopback, each with a simulated oscillator, and reads their true error."""

import contextlib
import json
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from huygens import Client, HuygensError, Time
from huygens._files import replace
from huygens._keys import Key
from huygens.cli.demo.blackhole import LOOPBACK, blackhole
from huygens.linux.clocks import raw_ns, withhold_clock_setting

# Each host's system clock starts this far off, in milliseconds, and gains this many ppm.
_OSCILLATORS = {
    "alder": (0.0, 12.0),
    "birch": (7.3, -38.0),
    "cedar": (-4.1, 27.0),
    "elm": (12.8, 44.0),
    "fir": (-9.6, -21.0),
}


NAMES = list(_OSCILLATORS)


@dataclass
class DemoHost:
    name: str
    port: int
    folder: Path
    offset_ns: int
    frequency_ppm: float
    since_ns: int
    client: Client
    process: subprocess.Popen[bytes] | None = None

    def set_detours(self, detours: dict[int, int]) -> None:
        """Writes the daemon's simulated-clock file. `detours` maps a peer's port to a relay's."""
        script = {"offset_ns": self.offset_ns, "frequency_ppm": self.frequency_ppm, "since_ns": self.since_ns}
        replace(self.folder / "clock.json", json.dumps(script | {"detours": detours}).encode())
        if self.process:
            self.process.send_signal(signal.SIGHUP)

    @contextlib.contextmanager
    def unplugged(self) -> Iterator[None]:
        if self.process:
            self.process.kill()
            self.process.communicate()
        self.process = None
        with blackhole(self.port):
            yield

    def system_offset_ns(self) -> int:
        return self.offset_ns + round((raw_ns() - self.since_ns) * self.frequency_ppm / 1e6)

    def check(self) -> None:
        if self.process and self.process.poll() is not None:
            log_tail = (self.folder / "log").read_text(errors="replace").strip()[-1000:]
            raise HuygensError(f"the demo's daemon {self.name} stopped: {log_tail}")


@dataclass(frozen=True)
class HostReading:
    """One host at an instant shared with the others."""

    host: DemoHost
    time: Time | None
    system_offset_ns: int  # from the reference's system clock
    true_error_ns: int  # of mesh time, from the hosts' mean; of the system clock until there is any


def read_hosts(hosts: list[DemoHost]) -> list[HostReading]:
    instant_ns, times = time.time_ns(), {}
    for host in hosts:
        host.check()
        with contextlib.suppress(HuygensError):
            times[host.name] = host.client.convert(instant_ns)
    mean_ns = sum(each.ns for each in times.values()) // max(len(times), 1)
    readings = []
    for host in hosts:
        own, offset_ns = times.get(host.name), host.system_offset_ns() - hosts[0].system_offset_ns()
        readings.append(HostReading(host, own, offset_ns, own.ns - mean_ns if own else offset_ns))
    return readings


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        ports: list[int] = []
        while len(ports) < count:
            tcp = stack.enter_context(socket.socket(type=socket.SOCK_STREAM))
            udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            tcp.bind((LOOPBACK, 0))
            with contextlib.suppress(OSError):
                udp.bind(tcp.getsockname())
                ports.append(tcp.getsockname()[1])
        return ports


def start(host: DemoHost, hosts: list[DemoHost]) -> subprocess.Popen[bytes]:
    host.folder.mkdir(exist_ok=True)
    host.set_detours({})
    (host.folder / "huygens.toml").write_text(
        f'name = "{host.name}"\n'
        f'coordinators = ["{LOOPBACK}:{hosts[0].port}", "{LOOPBACK}:{hosts[1].port}"]\n'
        f'references = ["{hosts[0].name}"]\n'
        f'listen = "{LOOPBACK}:{host.port}"\n'
        'key_file = "../key"\nrun_dir = "run"\nstate_dir = "state"\n'
        '[metrics]\nlisten = ""\n'
    )
    options = "--config", "huygens.toml", "--simulated-clock", "clock.json"
    command = sys.executable, "-P", "-m", "huygensd", *options
    with (host.folder / "log").open("ab") as log:
        # Such a daemon stops when its standard input closes, so none outlives a demo that is killed.
        return subprocess.Popen(
            command, cwd=host.folder, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
        )


def _stop(hosts: list[DemoHost]) -> None:
    processes = [host.process for host in hosts if host.process]
    for process in processes:
        process.terminate()
    for process in processes:
        try:
            process.communicate(timeout=3)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


@contextlib.contextmanager
def fleet(place: Path | None = None) -> Iterator[list[DemoHost]]:
    """In a temporary folder, unless it is given an empty one."""
    withhold_clock_setting()
    with (
        contextlib.nullcontext(str(place))
        if place
        else tempfile.TemporaryDirectory(prefix="huygens-demo-") as name
    ):
        folder, since_ns = Path(name), raw_ns()
        replace(folder / "key", Key.generate().line().encode())
        hosts, ports = [], _free_ports(len(_OSCILLATORS))
        for (name, (offset_ms, ppm)), port in zip(_OSCILLATORS.items(), ports, strict=True):
            client = Client(folder / name / "run")
            hosts.append(DemoHost(name, port, folder / name, round(offset_ms * 1e6), ppm, since_ns, client))
        try:
            for host in hosts:
                host.process = start(host, hosts)
            yield hosts
        finally:
            _stop(hosts)
