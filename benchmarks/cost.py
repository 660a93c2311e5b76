"""make bench-cost: what a daemon with eight neighbours uses, and what reading the time costs."""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks import report
from benchmarks.lab import Lab, isolated
from support.daemons import eventually, wait_synced

_HOSTS = 9
_SETTLE_S, _MEASURED_S, _SCRAPE_S = 20, 60, 15
_RESTARTS = 8
_SUBNETS = 0, 1, 8
_WARM_S = 180  # of the soak: a minute of delays is kept, and scraping loads its code
_MAX_GROWTH_MB = 1.0
_READS = """
import json, sys, time, timeit, huygens
heavy = [name for name in ("numpy", "scipy") if name in sys.modules]
client = huygens.Client()
calls = {"time.time_ns()": time, "client.time_ns()": client, "client.now()": client}
best = dict.fromkeys(calls, 1e9)
for _ in range(30):
    for call in calls:
        best[call] = min(best[call], timeit.timeit(call, number=100_000, globals=globals()) * 1e4)
print(json.dumps([heavy, best]))
"""


def _counters(daemon):
    lines = Path(f"/proc/{daemon.process.pid}/net/dev").read_text().splitlines()
    rows = np.array([line.partition(":")[2].split() for line in lines if "eth" in line], np.int64).sum(axis=0)
    return np.array([time.monotonic(), daemon.cpu_s(), rows[0], rows[8], rows[9]])


def _check_subnets(targets):
    """Three meshes at once, since this machine's speed varies. Each host has its own number of links."""
    with contextlib.ExitStack() as stack:
        labs = [Lab(*stack.enter_context(isolated()), _HOSTS, 1, 180, 1 + count) for count in _SUBNETS]
        time.sleep(_SETTLE_S)
        before = [sum(map(_counters, lab.daemons[2:])) for lab in labs]
        time.sleep(_MEASURED_S)
        usual, *others = (
            sum(map(_counters, lab.daemons[2:])) - each for lab, each in zip(labs, before, strict=True)
        )
    for count, used in zip(_SUBNETS[1:], others, strict=True):
        for what, ratio in (("CPU", used[1] / usual[1]), ("packets", used[4] / usual[4])):
            targets.check(
                f"{what} with {count} more subnets, over none", "1.1 at most", f"{ratio:.2f}", ratio <= 1.1
            )


def _check_daemon(targets, daemon):
    assert len(daemon.client.status().peers) == _HOSTS - 1
    before = _counters(daemon)
    time.sleep(_MEASURED_S)
    seconds, cpu_s, *octets, _ = _counters(daemon) - before
    share = cpu_s / seconds
    targets.check("CPU", "4 % of a core", f"{share * 100:.1f} %", share <= 0.04)
    for way, count in zip(("received", "sent"), octets, strict=True):
        mbit = count * 8 / seconds / 1e6
        targets.check(
            f"traffic {way}, with Ethernet headers", "1.5 Mbit/s", f"{mbit:.2f} Mbit/s", mbit <= 1.5
        )


def _check_reads(targets, daemon):
    """On the machine's own clocks: the simulated ones would slow every call alike, and flatter ours."""
    environment = os.environ | {"HUYGENS_RUN_DIR": str(daemon.run_dir)}
    heavy, cost_ns = json.loads(subprocess.check_output([sys.executable, "-c", _READS], env=environment))
    targets.check("import huygens loads", "no numpy or scipy", ", ".join(heavy) or "neither", not heavy)
    for call, most in (("client.time_ns()", 2), ("client.now()", 10)):
        ratio = cost_ns[call] / cost_ns["time.time_ns()"]
        reached = f"{ratio:.1f} ({cost_ns[call]:.0f} ns)"
        targets.check(f"{call} over time.time_ns()", f"{most} at most", reached, ratio <= most)


def _check_restarts(targets, daemons):
    """From the signal that stops one daemon until the next is synced, wherever in the cycle that falls."""
    for role, daemon in (("a host", daemons[-1]), ("the leader", daemons[0])):
        spans_s = []
        for _ in range(_RESTARTS):
            started = time.monotonic()
            daemon.stop()
            daemon.start()
            eventually(lambda daemon=daemon: daemon.client.status().state == "synced")
            spans_s.append(time.monotonic() - started)
            time.sleep(3.13)
        reached = f"{np.median(spans_s):.1f} s, at worst {max(spans_s):.1f}"
        targets.check(f"restart of {role} until synced", "3 s", reached, max(spans_s) <= 3)


def _soak(targets, daemons, minutes):
    """Scrapes and questions the daemon as a fleet would, and follows its memory."""
    daemon, started, rows = daemons[-1], time.monotonic(), []
    while (elapsed_s := time.monotonic() - started) < minutes * 60:
        daemon.scrape()
        daemon.client.delays()
        rows.append((elapsed_s, daemon.resident_mb(), daemons[0].resident_mb()))
        if len(rows) % 8 == 0:
            report.progress(f"soak: {elapsed_s / 60:.0f} of {minutes:g} minutes, {rows[-1][1]:.1f} MB")
        time.sleep(_SCRAPE_S)
    seconds, agent_mb, leader_mb = np.array(rows).T
    targets.check("resident memory", "45 MB", f"{agent_mb.max():.1f} MB", agent_mb.max() <= 45)
    warm_mb = agent_mb[seconds >= min(_WARM_S, seconds[-1] / 2)]
    growth_mb = warm_mb.max() - warm_mb[0]
    targets.check(
        f"growth in {minutes:g} minutes, once warm",
        "1 MB",
        f"{growth_mb:.2f} MB",
        growth_mb <= _MAX_GROWTH_MB,
    )
    drawing, (axes,) = report.figure()
    axes.plot(seconds / 60, agent_mb, label="does not coordinate")
    axes.plot(seconds / 60, leader_mb, label="leader")
    axes.set(title=f"Memory, {_HOSTS} hosts (measured)", xlabel="minutes", ylabel="resident MB", ylim=0)
    axes.legend(frameon=False)
    report.save(drawing, "memory")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60, help="of the soak (default: %(default)s)")
    minutes, targets = max(parser.parse_args().minutes, 0.1), report.Targets()
    with isolated() as (network, fleet):
        report.progress(f"measuring one of {_HOSTS} daemons for {_SETTLE_S + _MEASURED_S} s")
        lab = Lab(network, fleet, _HOSTS, 1, minutes * 60 + _SETTLE_S + _MEASURED_S + 180)
        time.sleep(_SETTLE_S)
        _check_daemon(targets, lab.daemons[-1])
        _soak(targets, lab.daemons, minutes)
        report.progress("restarting daemons")
        _check_restarts(targets, lab.daemons)
    report.progress("measuring meshes with more subnets")
    _check_subnets(targets)
    with isolated() as (network, fleet):
        report.progress("timing the client")
        (alone,) = fleet.on_loopback(1)
        _check_reads(targets, wait_synced([alone.start()])[0])
    targets.finish()
