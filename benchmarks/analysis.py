"""make bench-analysis: the time and memory that large logs and captures take."""

import json
import os
import struct
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import report
from huygens._units import MS, SECOND, US
from support.daemons import PROGRAMS
from support.histories import NOON, seconds, write_history

_EACH = 500_000  # lines or packets, for each of two hosts
_AHEAD_NS, _GAP_NS = 20 * MS, 100 * US


def _run(folder, *arguments):
    """Returns the seconds, the peak in MB, and what it printed."""
    began = time.monotonic()
    with subprocess.Popen([PROGRAMS / "huygens", *arguments], cwd=folder, stdout=subprocess.PIPE) as process:
        printed, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    assert status == 0
    return time.monotonic() - began, usage.ru_maxrss * 1024 / 1e6, printed


def _logs(targets, folder):
    for host, offset_ns in (("a", 0), ("b", -_AHEAD_NS)):
        write_history(folder / "history", host, seconds(-1, 60, offset_ns))
        with (folder / f"{host}.log").open("w") as file:
            file.writelines(
                f"2026-03-01T12:00:{n // 10_000:02}.{n % 10_000:04}00Z {'request served ' * 8}\n"
                for n in range(_EACH)
            )
    span_s, mb, _ = _run(folder, "merge", "--history=history", "a=a.log", "b=b.log", "--output=merged")
    with (folder / "merged").open() as file:
        count = sum(1 for _ in file)
    targets.check(
        "merge: lines written", f"{2 * _EACH:,}", f"{count:,} in {span_s:.0f} s", count == 2 * _EACH
    )
    targets.check("merge: memory", "200 MB", f"{mb:.0f} MB", mb < 200)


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
