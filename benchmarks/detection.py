"""make bench-detection: how soon a failure is named, beside serf, and whether a well host ever is."""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
import time

import numpy as np

from benchmarks import false_alarms, report
from benchmarks.lab import Lab, address, isolated
from benchmarks.serf import TUNINGS, Serf
from huygens._units import SECOND, format_duration
from support import queues
from support.daemons import eventually, wait_synced
from support.watchers import Watcher

_HOSTS, _WATCHER = 10, 2
_TRIALS, _LEADER_TRIALS = 20, 5
_PASSING = "clock_unsynced", "host_suspect"  # neither blames a host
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


def _trial(lab, watcher, serfs, index):
    """The clock starts before the command that cuts the host off, wherever in the cycle that falls."""
    name = lab.daemons[index].name
    time.sleep(lab.rng.uniform(0, 1))
    cut = time.monotonic()
    lab.network.unplug(name)
    spans_s = [
        watcher.wait_for(kind, name, since=cut, seconds=10)[1] for kind in ("host_suspect", "host_down")
    ]
    for serf in reversed(serfs):
        spans_s.insert(2, serf.failed_after_s(index, cut))
        serf.stop(index)
    lab.network.replug(name)
    for serf in serfs:
        serf.start(index)
    for serf in serfs:
        serf.wait_for_all()
    _wait_calm(lab)
    report.progress(f"{name}: suspect, down and serf after {', '.join(map(_shown, spans_s))}")
    return spans_s


def _speed(targets):
    with isolated() as (network, fleet):
        lab = Lab(network, fleet, _HOSTS, 1, 1800)
        serfs = [Serf(lab, _WATCHER, each) for each in TUNINGS]
        others = [each for each in range(1, _HOSTS) if each != _WATCHER]
        _wait_calm(lab)
        victims = [others[trial % len(others)] for trial in range(_TRIALS)]
        for trial in range(_LEADER_TRIALS):  # far enough apart not to count as a flap
            victims.insert(trial * (_TRIALS // _LEADER_TRIALS + 1), 0)
        with Watcher(lab.daemons[_WATCHER].client) as watcher:
            spans_s = np.array([_trial(lab, watcher, serfs, index) for index in victims])
    usual, leader = (spans_s[(np.array(victims) == 0) == is_leader].T for is_leader in (False, True))
    columns = dict(zip(("host_suspect", "host_down", *TUNINGS), usual, strict=True))
    columns |= {"the leader: host_suspect": leader[0], "the leader: host_down": leader[1]}
    rows = [
        [label, str(len(each)), *map(_shown, (each.min(), np.median(each), _p95(each), each.max()))]
        for label, each in columns.items()
    ]
    report.table(
        f"From a silent cut to a watcher, {_HOSTS} hosts (measured)",
        ["", "TRIALS", "LEAST", "MEDIAN", "P95", "MOST"],
        rows,
    )
    for label, most_s in (("host_suspect", 0.3), ("host_down", 0.5), ("the leader: host_down", 1)):
        targets.check(
            f"{label}, p95", _shown(most_s), _shown(_p95(columns[label])), _p95(columns[label]) <= most_s
        )
    for tuning, serf, least in zip(TUNINGS, serfs, (5, 5, 1), strict=True):
        ratio = _p95(columns[tuning]) / _p95(columns["host_down"])
        targets.check(f"{tuning}, over host_down, p95", f"{least} at least", f"{ratio:.1f}", ratio >= least)
        report.progress(f"{tuning} reported {serf.failures()} failures for {len(victims)} cuts")
    downs = [each.host for each in watcher.opened() if each.kind == "host_down"]
    is_right = downs == [f"h{index + 1}" for index in victims]
    targets.check(
        "hosts named down", "those cut, and no others", f"{len(downs)} for {len(victims)} cuts", is_right
    )
    targets.check("errors in the stream", "none", str(len(watcher.errors)), not watcher.errors)


def _degrade(network, fleet, fault, direction):
    if fault == "1 ms of queueing":
        queues.fill(network, fleet, "h5", address(5), direction, 30)
    elif fault == "a link full of TCP":
        queues.fill_with_tcp(network, fleet, "h5", address(5), direction, 30, flows=16)
    elif direction == "both":
        network.unplug("h5", 1)
    else:
        for number in [5] if direction == "rx" else set(range(1, _HOSTS + 1)) - {5}:
            source = "" if direction == "rx" else f"ip saddr {address(5)}"
            network.drop(f"h{number}", f"{source} numgen random mod 100 < 5")


def _degradation(targets):
    kinds = {
        "1 ms of queueing": "host_congested",
        "a link full of TCP": "host_congested",
        "5 % loss": "host_degraded",
    }
    cases = [(fault, direction, kind) for fault, kind in kinds.items() for direction in ("tx", "rx")]
    cases += [(f"a {how} network lost", "both", "host_degraded") for how in ("named", "found")]
    for fault, direction, kind in cases:
        with isolated() as (network, fleet):
            networks = 2 if direction == "both" else 1
            lab = Lab(network, fleet, _HOSTS, 1, 120, networks, names_networks="named" in fault)
            queues.prepare(network, "h5")
            _wait_calm(lab)
            with Watcher(lab.daemons[_WATCHER].client) as watcher:
                began = time.monotonic()
                _degrade(network, fleet, fault, direction)
                event, span_s = watcher.wait_for(kind, "h5", since=began)
                time.sleep(5)
            state = lab.daemons[4].client.status().state
        report.progress(f"{fault}, {direction}: {event and event.evidence['summary']}; the host is {state}")
        blamed = [
            (each.kind, each.host, each.direction) for each in watcher.opened() if each.kind not in _PASSING
        ]
        is_met = (
            span_s <= 10
            and blamed == [(kind, "h5", direction)]
            and (direction != "both" or state == "synced")
        )
        reached = f"{_shown(span_s)}, {', '.join(' '.join(map(str, each)) for each in blamed)}"
        targets.check(f"{fault}, {direction}", "10 s, and only h5", reached, is_met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=_PARTS, action="append", help="may be given more than once")
    parser.add_argument("--minutes", type=float, default=30, help="of the soak (default: %(default)s)")
    parser.add_argument("--host-hours", type=int, default=10_000, help="simulated (default: %(default)s)")
    parser.add_argument("--first-seed", type=int, default=0, help="each host-hour has its own")
    options, targets = parser.parse_args(), report.Targets()
    parts = options.only or _PARTS
    if "speed" in parts:
        _speed(targets)
    if "degradation" in parts:
        _degradation(targets)
    if "soak" in parts:
        false_alarms.soak(targets, max(options.minutes, 0.5))
    if "simulated" in parts:
        false_alarms.simulate(
            targets, range(options.first_seed, options.first_seed + max(options.host_hours, 1))
        )
    targets.finish()
