"""make bench-analysis: the time and memory that large logs and captures take. It needs lnav and GNU time."""

import filecmp
import json
import os
import struct
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median_low

import numpy as np

from benchmarks import earlier, report
from huygens._units import MS, SECOND, US
from support.daemons import PROGRAMS
from support.histories import NOON, seconds, write_history

_EACH = 500_000  # lines or packets, for each of two hosts
_AHEAD_NS, _GAP_NS = 20 * MS, 100 * US


_LINES = {
    "text": "2026-03-01T12:00:{:02}.{:04}00Z " + "request served " * 8,
    "json": '{{"ts": "2026-03-01T12:00:{:02}.{:04}00Z", "level": "info", "msg": "'
    + "request served " * 6
    + '"}}',
    "csv": "2026-03-01T12:00:{:02}.{:04}00Z,info,7," + "request served " * 6,
}
_EARLIER = "61cb28c"
_RUNS = 3


def _measure(folder, command, output=subprocess.PIPE, **environment):
    """Returns the seconds, the peak in MB, and what it printed."""
    began, timed = time.monotonic(), ["/usr/bin/time", "--format=%M", "--output=peak", *command]
    done = subprocess.run(timed, cwd=folder, stdout=output, env=os.environ | environment, check=True)
    return time.monotonic() - began, int((folder / "peak").read_text()) * 1024 / 1e6, done.stdout


def _run(folder, *arguments, site=""):
    return _measure(folder, [PROGRAMS / "huygens", *arguments], PYTHONPATH=str(site))


def _logs(targets, folder):
    site, rows = earlier.install(_EARLIER, folder / "earlier"), []
    for host, offset_ns in (("a", 0), ("b", -_AHEAD_NS)):
        write_history(folder / "history", host, seconds(-1, 60, offset_ns))
    for kind, line in _LINES.items():
        for host in "ab":
            with (folder / f"{host}.log").open("w") as file:
                file.write("time,level,id,text\n" * (kind == "csv"))
                file.writelines(line.format(*divmod(n, 10_000)) + "\n" for n in range(_EACH))
        merge = "merge", "--history=history", "a=a.log", "b=b.log"
        before, now = [], []
        for _ in range(_RUNS):
            for each in ("before", "merged"):
                (folder / each).unlink(missing_ok=True)
            before.append(_run(folder, *merge, "--output=before", site=site))
            now.append(_run(folder, *merge, "--output=merged"))
        (old_s, old_mb, _), (span_s, mb, _) = median_low(before), median_low(now)
        is_same = filecmp.cmp(folder / "before", folder / "merged", shallow=False)
        targets.check(f"merge, {kind}: the output of {_EARLIER}", "the same", is_same, is_same)
        targets.check(f"merge, {kind}: times as fast", 4, f"{old_s / span_s:.1f}", old_s > 4 * span_s)
        targets.check(f"merge, {kind}: memory", "200 MB", f"{mb:.0f} MB", mb < 200)
        rows.append([kind, f"{span_s:.1f} s, {mb:.0f} MB", f"{old_s:.1f} s, {old_mb:.0f} MB", "-"])
        if kind == "text":  # lnav knows neither of the others without a format file
            with (folder / "by-lnav").open("w") as file:
                lnav_s, lnav_mb, _ = _measure(
                    folder, ["lnav", "-n", "a.log", "b.log"], file, HOME=str(folder)
                )
            rows[-1][-1] = f"{lnav_s:.1f} s, {lnav_mb:.0f} MB"
    report.table("A million lines", ["FORMAT", "NOW", _EARLIER, "LNAV"], rows)


def _captures(targets, folder):
    """A TCP conversation, in which the two take turns."""
    rng, addresses = np.random.default_rng(1), (bytes([10, 0, 0, 1]), bytes([10, 0, 0, 2]))
    with (folder / "a.pcap").open("wb") as one, (folder / "b.pcap").open("wb") as other:
        for file in (one, other):
            file.write(struct.pack("IHHiIII", 0xA1B23C4D, 2, 4, 0, 0, 128, 1))
        for number in range(_EACH):
            sender, left_ns, at = number % 2, NOON + number * _GAP_NS, number // 2 * 1000
            ip = struct.pack("!BxHHxxBBxx", 0x45, 1040, number % 65536, 64, 6)
            tcp = struct.pack("!HHIIBB6x", 80, 80, at, at + 1000 * sender, 0x50, 0x10)
            frame = (bytes(12) + b"\x08\0" + ip + addresses[sender] + addresses[1 - sender] + tcp).ljust(128)
            for host, file in enumerate((one, other)):
                ns = (
                    left_ns
                    + (host != sender) * (20 * US + round(rng.exponential(10 * US)))
                    + host * _AHEAD_NS
                )
                file.write(struct.pack("4I", *divmod(ns, SECOND), 128, 1054) + frame)
    span_s, mb, printed = _run(
        folder, "analyze", "a.pcap", "b.pcap", "--json", "--plot=plot.png", "-w", "merged"
    )
    wrong_ns = abs(json.loads(printed)["clocks"][1]["offset_ns"] + _AHEAD_NS)
    targets.check("analyze, plot and write: time", "60 s", f"{span_s:.0f} s", span_s < 60)
    targets.check("analyze: memory", "1 GB", f"{mb:.0f} MB", mb < 1000)
    targets.check("analyze: the offset is wrong by", "5 us", f"{wrong_ns} ns", wrong_ns < 5 * US)


if __name__ == "__main__":
    targets = report.Targets()
    with tempfile.TemporaryDirectory() as name:
        report.progress(f"two logs of {_EACH:,} lines")
        _logs(targets, Path(name))
        report.progress(f"two captures of {_EACH:,} packets")
        _captures(targets, Path(name))
    targets.finish()
