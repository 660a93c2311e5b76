"""make bench-sites: real daemons in two sites, with default settings, joined by a long wire."""

import argparse
import sys

from benchmarks import report
from huygens._units import MS, US, format_duration
from support import namespaces, sites
from support.daemons import Fleet

SECONDS, SETTLE_S = 60, 5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10, help="at each distance (default: %(default)s)")
    runs, targets = parser.parse_args().runs, report.Targets()
    if reason := namespaces.missing():
        sys.exit(f"This {reason}.")
    for delay_ns in (2 * MS, 40 * MS):
        results, apart = [], format_duration(delay_ns)
        for _ in range(runs):
            with namespaces.Namespaces() as made, Fleet() as fleet:
                results.append(sites.watch(sites.two_sites(made, fleet, delay_ns), SECONDS, SETTLE_S))
            report.progress(f"{apart}: {results[-1]}")
        worst = sites.Figures(*map(max, zip(*results, strict=True)))
        targets.check(
            f"{apart}: until all are synced", "30 s", f"{worst.synced_s:.1f} s", worst.synced_s <= 30
        )
        for what, limit_ns, ns in (
            ("from the reference", MS, worst.from_reference_ns),
            ("between hosts of one site", US, worst.within_site_ns),
        ):
            targets.check(f"{apart}: {what}", format_duration(limit_ns), format_duration(ns), ns <= limit_ns)
        for what, count in (("readings not synced", worst.lapses), ("broken bounds", worst.broken_bounds)):
            targets.check(f"{apart}: {what}", "0", str(count), not count)
    targets.finish()


if __name__ == "__main__":
    main()
