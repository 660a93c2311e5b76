"""make bench-scale: a real coordinator on one core, fed by simulated hosts on another."""

import argparse
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import huygens
from benchmarks import report
from benchmarks.lab import isolated
from huygens._units import SECOND, US, format_duration
from huygens.core.protocol.wire import PROBES_PER_SECOND

_BASELINE = 10  # hosts: what a coordinator costs before it has any real work
_SETTLE_S, _MEASURED_S, _FROZEN_S = 25, 30, 4
_CROWD = Path(__file__).with_name("crowd.py")


def _ask(daemon, seconds):
    """Questions the API ten times a second. Returns how long each answer took, and the share synced."""
    waits_s, synced, end = [], [], time.monotonic() + seconds
    while (started := time.monotonic()) < end:
        try:
            synced.append(daemon.client.status().state == "synced")
        except huygens.HuygensError:
            synced.append(False)
        waits_s.append(time.monotonic() - started)
        time.sleep(0.1)
    return max(waits_s), np.mean(synced)


def _probing(daemon):
    """Its probes, as a share of the usual rate."""
    try:
        paths = [daemon.client.delay(*ends, window=20) for ends in (("h1", "h2"), ("h2", "h1"))]
    except huygens.HuygensError:
        return 0.0
    return min(each.samples * SECOND / each.window_ns / PROBES_PER_SECOND for each in paths)


def _table(daemon):
    started, table = time.monotonic(), []
    with contextlib.suppress(huygens.HuygensError):
        table = daemon.client.delays()
    return {"table_s": time.monotonic() - started, "paths": len(table)}


def _recovery_ns(daemon, crowd):
    """Freezes it. Returns how long after it resumes three fully answered seconds began, if they did."""
    daemon.process.send_signal(signal.SIGSTOP)
    time.sleep(_FROZEN_S)
    daemon.process.send_signal(signal.SIGCONT)
    resumed, run = time.monotonic(), []
    for ended, answered in map(json.loads, crowd.stdout):
        run = [*run, ended] if ended > resumed and answered >= 0.99 else []
        if len(run) == 3:
            return (run[0] - resumed) * SECOND
    return None


def _run(count):
    ours, others = sorted(os.sched_getaffinity(0))[:2]
    with isolated() as (network, fleet):
        network.add("all")
        leader, reporter = (
            fleet.add(
                ["127.0.0.1:4890"],
                [*network.prefix("all"), "taskset", "-c", str(core)],
                listen=f"127.0.0.1:{port}",
                metrics={"listen": ""},
            )
            for port, core in ((4890, ours), (4891, others))
        )
        leader.flags = reporter.flags = []
        leader.start(), reporter.start()
        command = [sys.executable, _CROWD, count, fleet.key_file, 4890, _SETTLE_S, _MEASURED_S]
        crowd = fleet.spawn([*reporter.prefix, *map(str, command)], stdout=subprocess.PIPE, text=True)
        crowd.stdout.readline()
        with contextlib.suppress(huygens.HuygensError):
            leader.client.delay("h2", "h1")  # starts the probing
        before_s, started = leader.cpu_s(), time.monotonic()
        slowest_s, synced = _ask(leader, _MEASURED_S - 1)
        share = (leader.cpu_s() - before_s) / (time.monotonic() - started)
        probing = _probing(leader)
        figures = json.loads(crowd.stdout.readline()) | _table(reporter)
        figures["recovery_ns"] = _recovery_ns(leader, crowd)
        peak_kb = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{leader.process.pid}/status").read_text())[1]
    return figures | {
        "share": share,
        "mb": int(peak_kb) / 1024,
        "slowest_s": slowest_s,
        "synced": synced,
        "probing": probing,
    }


def _show(results):
    rows = [
        [
            f"{count:,}",
            f"{each['per_s']:,.0f}",
            f"{each['answered']:.2%}",
            f"{each['share']:.1%}",
            f"{each['mb']:.0f} MB",
            format_duration(each["slowest_s"] * SECOND),
            f"{each['probing']:.0%}",
            format_duration(each["rms_ns"]),
        ]
        for count, each in results.items()
    ]
    headings = ["HOSTS", "REPORTS/S", "ANSWERED", "CORE", "PEAK", "SLOWEST API", "OWN PROBES", "RMS"]
    size = results[max(results)]["report_bytes"]
    report.table(
        f"A measured coordinator, and simulated hosts whose reports average {size:.0f} bytes",
        headings,
        rows,
        0,
    )
    drawing, (axes,) = report.figure()
    axes.plot(list(results), [each["share"] * 100 for each in results.values()], "o-")
    axes.set(
        title="A coordinator's work (measured)",
        xlabel="simulated hosts",
        ylabel="% of one core",
        ylim=(0, 100),
    )
    report.save(drawing, "scale")


def _check_targets(targets, results, hosts):
    idle, tenth, full = (results[count] for count in (_BASELINE, hosts // 10, hosts))
    check = targets.check
    check("reports offered", f"{hosts:,} a second", f"{full['per_s']:,.0f}", full["per_s"] >= 0.99 * hosts)
    check("answered with a solution", "99 %", f"{full['answered']:.2%}", full["answered"] >= 0.99)
    agreed = full["rms_ns"] is not None and full["rms_ns"] < US / 10
    check("the hosts' rms disagreement", "under 100 ns", format_duration(full["rms_ns"]), agreed)
    check("one core", "under 100 %", f"{full['share']:.0%}", full["share"] < 1)
    check("peak memory", "under 1 GB", f"{full['mb']:.0f} MB", full["mb"] < 1000)
    check(
        "slowest API answer", "under 1 s", format_duration(full["slowest_s"] * SECOND), full["slowest_s"] < 1
    )
    check("its own state", "always synced", f"{full['synced']:.0%}", full["synced"] == 1)
    check("its own probes, of the usual rate", "90 %", f"{full['probing']:.0%}", full["probing"] >= 0.9)
    fetched = f"{full['paths']:,} in {format_duration(full['table_s'] * SECOND)}"
    check("paths that delays() gives", f"{8 * hosts:,}", fetched, full["paths"] >= 8 * hosts)
    is_back = full["recovery_ns"] is not None and full["recovery_ns"] < 10 * SECOND
    check(
        f"answers all again after a {_FROZEN_S} s freeze",
        "in 10 s",
        format_duration(full["recovery_ns"]),
        is_back,
    )
    growth = (full["share"] - idle["share"]) / (tenth["share"] - idle["share"])
    check("work for 10 times the hosts, less idling", "12 times", f"{growth:.1f}", growth <= 12)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=10_000, help="1000 to 19000 (default: %(default)s)")
    hosts, results, targets = parser.parse_args().hosts, {}, report.Targets()
    if not 1000 <= hosts <= 19_000 or len(os.sched_getaffinity(0)) < 2:
        parser.error("this takes 1000 to 19000 hosts, and two cores")
    for count in (_BASELINE, hosts // 10, hosts):
        report.progress(f"{count:,} hosts, for {_SETTLE_S + _MEASURED_S} s")
        results[count] = _run(count)
    _show(results)
    _check_targets(targets, results, hosts)
    targets.finish()
