"""make bench-fabric: how surely a bad link is named, beside 007's voting, and how soon."""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
import math
import multiprocessing

import numpy as np

from benchmarks import fabric_routers, fabric_trials, fabric_voting, report
from benchmarks.fabric_trials import CASES, Tally
from support.fabric_model.mesh import Mesh
from support.fabric_model.wiring import Shape

_PARTS = "faults", "healthy", "work", "routers"
_HEALTHY_S = 600  # on each fabric
_TENFOLD = Shape(pods=20, racks_per_pod=16, hosts_per_rack=32)
_WARM_S, _TIMED_S = 30, 60


def _pooled(pool, run, jobs):
    tally = Tally()
    for each in pool.starmap(run, jobs, 1):
        tally.add(each)
    for mistake in tally.mistakes:
        report.progress(mistake)
    return tally


def _shares(counts):
    """Precision and recall."""
    return counts["right"] / max(counts["named"], 1), counts["found"] / max(counts["bad"], 1)


def _shown(counts):
    return [f"{each:.1%}" for each in _shares(counts)]


def _f1(counts):
    return 2 * counts["right"] / (counts["named"] + counts["bad"])


def _faults(targets, pool, first, fabrics):
    rows, baseline = [], []
    for number, (name, case) in enumerate(CASES.items()):
        jobs = [((number, seed), name) for seed in range(first, first + fabrics)]
        tally = _pooled(pool, fabric_trials.faulty, jobs)
        counts, waits_s = tally.counts, np.percentile(tally.waits_s or [math.inf], [50, 95])
        rows.append([name, str(counts["bad"]), *_shown(counts), *(f"{each:.0f} s" for each in waits_s)])
        report.progress(" ".join(rows[-1]))
        best = max(tally.voting, key=lambda each: _f1(tally.voting[each]))
        published = _shown(tally.voting[fabric_voting.PUBLISHED])
        baseline.append([name, f"{best[0]} s, {best[1]:.1%}", *_shown(tally.voting[best]), *published])
        if not case.loss or case.loss[0] >= 0.01:
            precision, recall = _shares(counts)
            is_met = precision >= 0.99 and recall >= 0.95
            targets.check(f"{name}: precision, recall", "99%, 95%", ", ".join(_shown(counts)), is_met)
        targets.check(f"{name}: left open", "0", counts["unresolved"], not counts["unresolved"])
    report.table(
        f"One to three bad links among {Shape().hosts:,} hosts (simulated)",
        ["FAULT", "LINKS", "PRECISION", "RECALL", "MEDIAN", "P95"],
        rows,
    )
    report.table(
        "007's voting on the same data: with its best epoch and threshold, and then with the paper's",
        ["FAULT", "BEST", "PRECISION", "RECALL", "PRECISION", "RECALL"],
        baseline,
        2,
    )


def _healthy(targets, pool, first, host_hours):
    fabrics = math.ceil(host_hours * 3600 / Shape().hosts / _HEALTHY_S)
    jobs = [((len(CASES), seed), _HEALTHY_S) for seed in range(first, first + fabrics)]
    tally = _pooled(pool, fabric_trials.healthy, jobs)
    counts, voting = tally.counts, tally.voting[fabric_voting.PUBLISHED]
    report.progress(f"the background lost {counts['lost'] / counts['sent']:.3%} of the probes")
    report.progress(f"007 named {voting['named']} links in {voting['epochs']} epochs")
    what = f"incidents in {counts['host_s'] / 3600:,.0f} healthy host-hours"
    targets.check(what, "0", counts["named"], not counts["named"])


def _work(targets, seed):
    rows, per_host_us = [], []
    for shape in (Shape(), _TENFOLD):
        mesh = Mesh(seed, shape)
        first_s = max(mesh.run(_WARM_S))
        steps_s = np.array(mesh.run(_TIMED_S))
        per_host_us.append(steps_s.mean() / shape.hosts * 1e6)
        steps = (f"{each * 1e3:.0f} ms" for each in (steps_s.mean(), steps_s.max(), first_s))
        rows.append([f"{shape.hosts:,}", f"{per_host_us[-1]:.1f} us", *steps])
    report.table(
        "The leader's CPU time for the fabric, each second (measured, on simulated reports)",
        ["HOSTS", "A HOST", "MEAN", "LONGEST", "WITH A NEW TOPOLOGY"],
        rows,
    )
    ratio = per_host_us[1] / per_host_us[0]
    targets.check("work for each host, at ten times the size", "1.25 at most", f"{ratio:.2f}", ratio <= 1.25)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=_PARTS, action="append", help="may be given more than once")
    parser.add_argument("--fabrics", type=int, default=12, help="for each fault (default: %(default)s)")
    parser.add_argument("--host-hours", type=int, default=1000, help="healthy (default: %(default)s)")
    parser.add_argument("--first-seed", type=int, default=0, help="each fabric has its own")
    parser.add_argument("--rounds", type=int, default=3, help="on real routers (default: %(default)s)")
    options, targets = parser.parse_args(), report.Targets()
    parts = options.only or _PARTS
    with multiprocessing.Pool() as pool:
        if "faults" in parts:
            _faults(targets, pool, options.first_seed, max(options.fabrics, 1))
        if "healthy" in parts:
            _healthy(targets, pool, options.first_seed, max(options.host_hours, 1))
    if "work" in parts:
        _work(targets, options.first_seed)
    if "routers" in parts:
        fabric_routers.time_faults(targets, max(options.rounds, 1))
    targets.finish()


if __name__ == "__main__":
    main()
