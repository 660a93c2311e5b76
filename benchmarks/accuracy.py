"""make bench-accuracy: races on real sockets, then the simulator's scenarios and studies."""

import argparse
import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from benchmarks import race, report, simulated

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["races", "scenarios", "studies", "outage"])
    parser.add_argument("--runs", type=int, default=3, help="of each race (default: %(default)s)")
    parser.add_argument("--seeds", type=int, default=100, help="of each scenario (default: %(default)s)")
    options, targets = parser.parse_args(), report.Targets()
    if options.only in (None, "races"):
        race.check_targets(targets, options.runs)
    if options.only in (None, "scenarios"):
        simulated.check_scenarios(targets, options.seeds)
    if options.only in (None, "studies"):
        simulated.check_studies(targets, options.seeds)
    if options.only in (None, "outage"):
        simulated.check_outage(targets, options.seeds)
    targets.finish()
