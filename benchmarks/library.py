"""make bench-library: what a read through libhuygens costs, beside clock_gettime."""

import subprocess
from pathlib import Path
from statistics import median

from benchmarks import report
from support import library
from support.daemons import Fleet, synced

if __name__ == "__main__":
    with Fleet() as fleet:
        program = library.build(fleet.folder, Path(__file__).with_name("read_cost.c"))
        daemon = synced(fleet.on_loopback(2))[1]
        printed = subprocess.check_output(daemon.command(program), text=True)
    system_ns, own_ns = map(
        median, zip(*(map(float, each.split()) for each in printed.splitlines()), strict=True)
    )
    targets, figure = report.Targets(), f"{own_ns / system_ns:.2f}: {own_ns:.1f} ns over {system_ns:.1f} ns"
    targets.check("huygens_now over clock_gettime", 2, figure, own_ns <= 2 * system_ns)
    targets.finish()
