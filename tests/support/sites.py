"""Two sites of real daemons, joined by a long wire, and what their programs read."""

import itertools
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import huygens
from huygens.linux.clocks import raw_ns
from support.daemons import eventually
from support.fake_kernel import epoch_ns


class Figures(NamedTuple):
    synced_s: float  # from the start until every host is synced
    lapses: int  # readings after that which were not synced, or on another timescale
    from_reference_ns: int  # the worst
    within_site_ns: int  # the worst, once settled
    broken_bounds: int


def two_sites(namespaces, fleet, delay_ns):
    """Three hosts in each, with default settings. The first of each coordinates, and has a true clock."""
    for number in range(1, 7):
        namespaces.add(f"h{number}")
        namespaces.plug(f"h{number}", f"198.18.0.{number}/24", bridge=1 - number % 2)
        daemon = fleet.add(["198.18.0.1", "198.18.0.2"], namespaces.prefix(f"h{number}"))
        del daemon.settings["references"]
        if number <= 2:
            daemon.flags = []
    wire, flags = fleet.folder / "long_wire", ["-O2", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["cc", *flags, "-o", wire, Path(__file__).with_name("long_wire.c")], check=True)
    for end in (0, 1):
        namespaces.run("switch", f"ip tuntap add wire{end} mode tap")
        namespaces.run("switch", f"ip link set wire{end} master br{end} up")
    fleet.spawn([*namespaces.prefix("switch"), wire, "wire0", "wire1", str(delay_ns)], stdin=subprocess.PIPE)
    return fleet.daemons[::2], fleet.daemons[1::2]


def _read(daemon):
    """Mesh time less the machine's oscillator, from a reading that nothing interrupted, and that reading."""
    tries = [(raw_ns(), daemon.client.now(), raw_ns()) for _ in range(10)]
    before_ns, now, after_ns = min(tries, key=lambda each: each[2] - each[0])
    return now.ns - (before_ns + after_ns) // 2, now


def _read_together(daemons):
    """Mesh time does not run at the oscillator's rate, so each host is read on both sides of one instant."""
    while True:
        began_ns = raw_ns()
        there, back = [_read(each) for each in daemons], [_read(each) for each in reversed(daemons)][::-1]
        if raw_ns() - began_ns < 1_000_000:
            return [((one[0] + other[0]) // 2, other[1]) for one, other in zip(there, back, strict=True)]


def watch(sites, seconds, settle_s):
    """Starts the daemons, and reads them from when all are synced until `seconds` after that."""
    daemons, started = [*sites[0], *sites[1]], time.monotonic()
    for daemon in daemons:
        daemon.start()
    eventually(lambda: all(each.client.now().state == huygens.State.SYNCED for each in daemons), 60)
    synced, timescale = time.monotonic(), daemons[0].client.now().timescale
    lapses = away_ns = apart_ns = broken = 0
    while (elapsed_s := time.monotonic() - synced) < seconds:
        rows = dict(zip(daemons, _read_together(daemons), strict=True))
        epoch_ns.cache_clear()
        lapses += sum((now.state, now.timescale) != ("synced", timescale) for _, now in rows.values())
        away_ns = max(away_ns, *(abs(ns - epoch_ns()) for ns, _ in rows.values()))
        broken += sum(
            abs(one[0] - other[0]) > one[1].bound_ns + other[1].bound_ns
            for one, other in itertools.combinations(rows.values(), 2)
        )
        for site in sites if elapsed_s >= settle_s else ():
            apart_ns = max(
                apart_ns, max(rows[each][0] for each in site) - min(rows[each][0] for each in site)
            )
        time.sleep(0.047)
    return Figures(synced - started, lapses, away_ns, apart_ns, broken)
