"""make bench-detection: how soon a failure is named, beside serf, and whether a well host ever is."""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
import time

import numpy as np

from benchmarks import false_alarms, report
from benchmarks.lab import Lab, address, isolated
from benchmarks.serf import Serf
from huygens._units import SECOND, format_duration
from support import queues
from support.daemons import eventually, wait_synced
from support.watchers import Watcher

_HOSTS, _WATCHER = 10, 2
_TRIALS, _LEADER_TRIALS = 20, 5
_PARTS = "speed", "degradation", "soak", "simulated"


def _shown(seconds):
    return format_duration(seconds * SECOND) if np.isfinite(seconds) else "never"


def _p95(seconds):
    return np.percentile(seconds, 95, method="inverted_cdf")


def _wait_calm(lab):
    wait_synced(lab.daemons)
    eventually(
        lambda: all(each.health == "healthy" for each in lab.daemons[_WATCHER].client.snapshot().hosts), 120
    )
    time.sleep(3)


def _trial(lab, watcher, serf, index):
    """The clock starts before the command that cuts the host off, wherever in the cycle that falls."""
    name = lab.daemons[index].name
    time.sleep(lab.rng.uniform(0, 1))
    cut = time.monotonic()
    lab.network.unplug(name)
    spans_s = [
        watcher.wait_for(kind, name, since=cut, seconds=10)[1] for kind in ("host_suspect", "host_down")
    ]
    spans_s.append(serf.failed_after_s(index, cut))
    serf.stop(index)
    lab.network.replug(name)
    serf.resolve_partition(index)
    _wait_calm(lab)
    report.progress(f"{name}: suspect, down and serf after {', '.join(map(_shown, spans_s))}")
    return spans_s


def _speed(targets):
    with isolated() as (network, fleet):
        lab = Lab(network, fleet, _HOSTS, 1, 1800)
        serf, others = Serf(lab, _WATCHER), [each for each in range(1, _HOSTS) if each != _WATCHER]
        _wait_calm(lab)
        victims = [others[trial % len(others)] for trial in range(_TRIALS)]
        for trial in range(_LEADER_TRIALS):  # far enough apart not to count as a flap
            victims.insert(trial * (_TRIALS // _LEADER_TRIALS + 1), 0)
        with Watcher(lab.daemons[_WATCHER].client) as watcher:
            spans_s = np.array([_trial(lab, watcher, serf, index) for index in victims])
    usual, leader = (spans_s[(np.array(victims) == 0) == is_leader].T for is_leader in (False, True))
    columns = {"host_suspect": usual[0], "host_down": usual[1], "serf": usual[2]}
    columns |= {
        "the leader: host_suspect": leader[0],
        "the leader: host_down": leader[1],
        "the leader: serf": leader[2],
    }
    rows = [
        [label, str(len(each)), *map(_shown, (each.min(), np.median(each), _p95(each), each.max()))]
        for label, each in columns.items()
    ]
    report.table(
        f"From a silent cut to a watcher, {_HOSTS} hosts (measured)",
        ["", "TRIALS", "LEAST", "MEDIAN", "P95", "MOST"],
        rows,
    )
    for label, most_s in (("host_suspect", 0.3), ("host_down", 1), ("the leader: host_down", 2)):
        targets.check(
            f"{label}, p95", _shown(most_s), _shown(_p95(columns[label])), _p95(columns[label]) <= most_s
        )
    for label, figure in (("median", np.median), ("p95", _p95)):
        ratio = figure(usual[2]) / figure(usual[1])
        targets.check(f"serf's time over host_down's, {label}", "5 at least", f"{ratio:.1f}", ratio >= 5)
    downs = [each.host for each in watcher.opened() if each.kind == "host_down"]
    is_right = downs == [f"h{index + 1}" for index in victims]
    targets.check(
        "hosts named down", "those cut, and no others", f"{len(downs)} for {len(victims)} cuts", is_right
    )
    targets.check("errors in the stream", "none", str(len(watcher.errors)), not watcher.errors)


def _degrade(network, fleet, fault, direction):
    if fault == "1 ms of queueing":
        queues.fill(network, fleet, "h5", address(5), direction, 30)
    elif fault == "one network lost":
        network.unplug("h5", 1)
    else:
        for number in [5] if direction == "rx" else set(range(1, _HOSTS + 1)) - {5}:
            source = "" if direction == "rx" else f"ip saddr {address(5)}"
            network.drop(f"h{number}", f"{source} numgen random mod 100 < 5")


def _degradation(targets):
    cases = [(fault, direction) for fault in ("1 ms of queueing", "5 % loss") for direction in ("tx", "rx")]
    for fault, direction in [*cases, ("one network lost", "both")]:
        with isolated() as (network, fleet):
            lab = Lab(network, fleet, _HOSTS, 1, 120, networks=2 if direction == "both" else 1)
            queues.prepare(network, "h5")
            _wait_calm(lab)
            with Watcher(lab.daemons[_WATCHER].client) as watcher:
                began = time.monotonic()
                _degrade(network, fleet, fault, direction)
                event, span_s = watcher.wait_for("host_degraded", "h5", since=began)
                time.sleep(5)
            state = lab.daemons[4].client.status().state
        report.progress(f"{fault}, {direction}: {event and event.evidence['summary']}; the host is {state}")
        blamed = [(each.host, each.direction) for each in watcher.opened() if each.kind != "clock_unsynced"]
        is_met = span_s <= 10 and blamed == [("h5", direction)] and (direction != "both" or state == "synced")
        reached = f"{_shown(span_s)}, {', '.join(f'{host} {way}' for host, way in blamed)}"
        targets.check(f"{fault}, {direction}", "10 s, and only h5", reached, is_met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=_PARTS, action="append", help="may be given more than once")
    parser.add_argument("--minutes", type=float, default=30, help="of the soak (default: %(default)s)")
    parser.add_argument("--host-hours", type=int, default=1000, help="simulated (default: %(default)s)")
    options, targets = parser.parse_args(), report.Targets()
    parts = options.only or _PARTS
    if "speed" in parts:
        _speed(targets)
    if "degradation" in parts:
        _degradation(targets)
    if "soak" in parts:
        false_alarms.soak(targets, max(options.minutes, 0.5))
    if "simulated" in parts:
        false_alarms.simulate(targets, max(options.host_hours, 1))
    targets.finish()
