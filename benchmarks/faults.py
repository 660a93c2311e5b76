"""make bench-faults: simulated fleets under random faults, held to the promises of the manual."""

import argparse
import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import multiprocessing
from collections import Counter

import numpy as np

from benchmarks import report
from support.promises import FOLLOWING_S, RECOVERY_S, play
from support.random_faults import KINDS

PROMISES = {
    "bound": "runs with a broken bound",
    "UTC bound": "runs with a broken UTC bound",
    "backwards": "runs in which a timescale went back",
    "needless jump": "runs with a needless new timescale",
    "recovery": f"runs not all synced {RECOVERY_S} s after the last fault",
    "following": f"runs over 1 ms from every reference {FOLLOWING_S} s after it",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000, help="default: %(default)s")
    parser.add_argument("--first", type=int, default=0, help="the first run's seed (default: %(default)s)")
    options, counts, failures, recoveries_s = parser.parse_args(), Counter(), Counter(), []
    with multiprocessing.Pool() as pool:
        seeds = range(options.first, options.first + options.runs)
        for done, result in enumerate(pool.imap_unordered(play, seeds), 1):
            counts += result.counts
            failures.update(result.failures.keys())
            recoveries_s += [result.recovery_s] if result.recovery_s is not None else []
            if result.failures:
                failed = (f"{kind} at {words}" for kind, words in result.failures.items())
                report.progress("\n    ".join([f"seed {result.seed} failed", *result.story, *failed]))
            if done % 50 == 0:
                report.progress(f"{done} runs")
    report.table("Faults drawn", ["KIND", "TIMES"], [[kind, f"{counts[kind]:,}"] for kind in KINDS])
    rows = [[what, f"{count:,}"] for what, count in sorted(counts.items()) if what not in KINDS]
    if recoveries_s:
        figures_s = np.percentile(recoveries_s, [50, 99, 100])
        rows.append(
            ["seconds until synced: median, p99, worst", ", ".join(f"{each:.1f}" for each in figures_s)]
        )
    report.table("Simulated", ["WHAT", "COUNT"], rows)
    targets = report.Targets()
    for kind, words in PROMISES.items():
        targets.check(words, "0", f"{failures[kind]} of {options.runs:,}", not failures[kind])
    targets.finish()


if __name__ == "__main__":
    main()
