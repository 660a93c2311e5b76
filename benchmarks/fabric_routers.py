"""Times each fault of the fabric with real daemons, on three racks and two spines of Linux routers."""

import math
import time
from typing import NamedTuple

import numpy as np

from benchmarks import report
from benchmarks.lab import isolated
from support.daemons import eventually
from support.leaf_spine import LeafSpine
from support.watchers import Watcher

_QUIET_S = 8  # after an incident, in which a second one would count against it


class Case(NamedTuple):
    kind: str
    target_s: float
    percent: float = 0


CASES = {
    "a black hole": Case("fabric_down", 3, 100),
    "3 % loss": Case("fabric_degraded", 20, 3),
    "1 % loss": Case("fabric_degraded", 60, 1),
    "a standing queue": Case("fabric_congested", 15),
    "a rack cut off": Case("group_down", math.inf),
}


def _opened(watcher, since):
    """Every incident without a parent. A cut rack's hosts are suspect before they are down."""
    causes = [
        (came - since, each)
        for came, each in watcher.events
        if came > since and each.phase == "opened" and not each.parent
    ]
    lost = [host for _, each in causes if each.kind == "group_down" for host in each.hosts]
    return [(span_s, each) for span_s, each in causes if each.kind != "host_suspect" or each.host not in lost]


def _trial(fabric, fleet, watcher, case, rng):
    """Returns the seconds until the incident and from the repair to its end, and whether it was right."""
    client, rack, flood = fleet.daemons[2].client, rng.integers(1, 3), None
    hop = rng.permutation([f"leaf{rng.integers(1, 4)}", f"spine{rng.integers(1, 3)}"]).tolist()
    time.sleep(rng.uniform(0, 1))
    since = time.monotonic()
    if case.kind == "group_down":
        fabric.cut(rack)
    elif case.percent:
        fabric.drop(*hop, case.percent)
    else:
        flood = fabric.queue(fleet, *hop)
    while not any(each.kind == case.kind for _, each in _opened(watcher, since)):
        if time.monotonic() > since + 80:
            break
        time.sleep(0.1)
    time.sleep(_QUIET_S)
    flood.kill() if flood else fabric.repair()
    repaired = time.monotonic()
    eventually(lambda: not client.snapshot().incidents, 300)
    resolved_s = time.monotonic() - repaired
    time.sleep(_QUIET_S)
    opened = _opened(watcher, since)
    named = [
        (each.kind, fabric.switches(each.hop), each.direction)
        if each.hop
        else (each.kind, each.hosts or each.host)
        for _, each in opened
    ]
    right = (case.kind, fabric.hosts_in(rack)) if case.kind == "group_down" else (case.kind, hop, "tx")
    span_s = next((span_s for span_s, each in opened if each.kind == case.kind), math.inf)
    report.progress(f"{right}: {named} after {span_s:.1f} s, resolved in {resolved_s:.0f} s")
    return span_s, resolved_s, named == [right]


def time_faults(targets, rounds):
    """Each round has new daemons, and the routers answer traces in another way."""
    rng, results = np.random.default_rng(), {name: [] for name in CASES}
    for number in range(rounds):
        with isolated() as (network, fleet):
            fabric = LeafSpine(network, answers_inbound=number % 3 == 1, same_hash=number % 3 == 2)
            with Watcher(fabric.traced(fleet)) as watcher:
                for name, case in CASES.items():
                    results[name].append(_trial(fabric, fleet, watcher, case, rng))
    rows = []
    for name, case in CASES.items():
        spans_s, resolved_s, are_right = np.array(results[name]).T
        right = f"{are_right.sum():.0f} of {rounds}"
        figures = np.median(spans_s), spans_s.max(), resolved_s.max()
        rows.append([name, right, *(f"{each:.1f} s" for each in figures)])
        targets.check(f"{name}: one incident, and right", "always", right, are_right.all())
        if case.target_s < math.inf:
            targets.check(
                f"{name}: named in", f"{case.target_s} s", rows[-1][3], spans_s.max() <= case.target_s
            )
    report.table(
        "Nine real daemons (measured)", ["FAULT", "RIGHT", "MEDIAN", "WORST", "RESOLVED, WORST"], rows
    )
