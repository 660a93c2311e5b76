"""Hosts in network namespaces on one bridge, each with its own drifting clocks and a real huygensd."""

import contextlib
import json
import os
import sys
import time

import numpy as np

from huygens._units import MS, SECOND
from huygens.core.clock.segment import Segment
from huygens.linux.page_writer import SEGMENT
from huygens.linux.run_dir import PAGE
from huygens.sim.oscillator import GRID_NS, Oscillator, Oscillators
from support import bursts, namespaces
from support.daemons import Fleet

_CONVERT = """
import json, huygens
client = huygens.Client()
print(json.dumps([(t.ns, t.error_ns, t.bound_ns, t.state == "synced") for t in map(client.convert, {})]))
"""
_PORT_BITS_PER_S = 20e6


def address(number):
    return f"198.18.0.{number}"


def sleep_until(true_ns):
    time.sleep(max(true_ns - time.time_ns(), 0) / SECOND)


def _read_page(path, raws_ns):
    """Laid out as in docs/reference/formats.md. A race is too short for the ring to wrap."""
    page = path.read_bytes()
    count = int.from_bytes(page[48:56], sys.byteorder)
    segments = [Segment(*each) for each in SEGMENT.iter_unpack(page[64 : 64 + count * SEGMENT.size])]
    rows = []
    for raw_ns in raws_ns:
        segment = next(each for each in reversed(segments) if each.start_ns <= raw_ns)
        synced = segment.state_at(raw_ns) == "synced"
        rows.append((segment.ns_at(raw_ns), segment.error_at(raw_ns), segment.bound_at(raw_ns), synced))
    return rows


def _columns(rows, instants_ns):
    mesh_ns, *rest = np.array(rows, np.int64).T
    return mesh_ns - np.array(instants_ns)[:, None], *rest


@contextlib.contextmanager
def isolated():
    if reason := namespaces.missing():
        print(f"This benchmark {reason}.", file=sys.stderr)
        sys.exit(2)
    with namespaces.Namespaces() as network, Fleet() as fleet:
        yield network, fleet


class Lab:
    """True time is the machine's own clock, which no program on a host can read."""

    def __init__(
        self, network, fleet, hosts, seed, seconds, networks=1, *, names_networks=False, oscillators=None
    ):
        self.network, self.fleet, self.rng, self.kernels = network, fleet, np.random.default_rng(seed), []
        for number in range(1, hosts + 1):
            network.add(f"h{number}")
            network.plug(f"h{number}", f"{address(number)}/24")
            daemon = fleet.add([address(1), address(2)], network.prefix(f"h{number}"))
            daemon.flags = []
            for rail in range(1, networks):
                network.plug(f"h{number}", f"198.18.{rail}.{number}/24", bridge=rail)
            if names_networks:
                daemon.settings["networks"] = {
                    f"rail{each}": f"198.18.{each}.0/24" for each in range(networks)
                }
            phase_ns = Oscillator(self.rng, oscillators or Oscillators()).phase_ns(
                (seconds + 60) * SECOND // GRID_NS
            )
            offset_ns = int(self.rng.integers(-20 * MS, 20 * MS))
            self.kernels.append(daemon.fake_kernel(wander_ns=phase_ns, offset_ns=offset_ns))
        self.daemons = [daemon.start() for daemon in fleet.daemons]

    def start(self, index, *command):
        """Runs another program on a host, under its clocks."""
        daemon = self.daemons[index]
        with (daemon.folder / "others.log").open("a") as log:
            self.fleet.spawn(daemon.command(*command), stdout=log, stderr=log)

    def ahead_ns(self, index, true_ns):
        """A host's system clock less the first host's."""
        return self.kernels[index].system_ns(true_ns) - self.kernels[0].system_ns(true_ns)

    def congest(self, seconds):
        """Makes every port slow, and fills those toward half of the hosts to 70 %."""
        self.network.add("noise")
        self.network.plug("noise", f"{address(200)}/24")
        for daemon in self.daemons:
            self.network.throttle(daemon.name)
        victims = [address(number + 1) for number in range(len(self.daemons) // 2)]
        command = [sys.executable, bursts.__file__, str(seconds), str(0.7 * _PORT_BITS_PER_S), *victims]
        self.fleet.spawn([*self.network.prefix("noise"), *command])

    def occupy_cores(self, seconds):
        spin = f"import time\nend = time.monotonic() + {seconds}\nwhile time.monotonic() < end: pass"
        for _ in os.sched_getaffinity(0):
            self.fleet.spawn([sys.executable, "-c", spin])

    def slew(self, start_ns, end_ns):
        """Flips the reference's system clock and another between +200 and -200 ppm, at random."""
        for kernel in (self.kernels[0], self.kernels[-1]):
            at_ns, ppm = start_ns, 200
            while (at_ns := at_ns + round(self.rng.exponential(SECOND / 2))) < end_ns:
                kernel.change(slew_ppm=(ppm := -ppm), at_ns=at_ns)

    def readings(self, instants_ns):
        """What `now()` gave at true instants: mesh time less true time, error, bound and whether synced.

        Each is an array with a row an instant and a column a host. A published map never changes, so
        the page shows afterwards what a reader saw then.
        """
        rows = [
            _read_page(daemon.run_dir / PAGE, map(kernel.raw_ns, instants_ns))
            for daemon, kernel in zip(self.daemons, self.kernels, strict=True)
        ]
        return _columns(rows, instants_ns)

    def conversions(self, instants_ns):
        """The same from `convert()`, which also has to know what the system clock did."""
        rows = [
            daemon.python(_CONVERT.format([kernel.system_ns(each) for each in instants_ns]))
            for daemon, kernel in zip(self.daemons, self.kernels, strict=True)
        ]
        return _columns(rows, instants_ns)

    def packets_per_s(self, ports, seconds=3):
        """How many packets the last host sends from each program's ports. Counting slows the stack."""
        name = self.daemons[-1].name
        self.network.run(name, "nft add table inet count")
        self.network.run(name, "nft add chain inet count out { type filter hook output priority 0 ; }")
        for each in ports.values():
            self.network.run(name, f"nft add rule inet count out udp dport {each} counter")

        def counts():
            listing = json.loads(self.network.run(name, "nft -j list table inet count"))["nftables"]
            rules = [each["rule"] for each in listing if "rule" in each]
            return np.array([rule["expr"][-1]["counter"]["packets"] for rule in rules]), time.monotonic()

        before, started = counts()
        time.sleep(seconds)
        after, ended = counts()
        return dict(zip(ports, (after - before) / (ended - started), strict=True))
