"""Huygens, chronyd and ptp4l at once on the same hosts, over real sockets."""

import contextlib
import time
from statistics import median

import numpy as np

from benchmarks import report
from benchmarks.lab import Lab, isolated, sleep_until
from benchmarks.peers import Chrony, Ptp, program
from huygens._units import MS, SECOND, US, format_duration
from huygens.sim.oscillator import Oscillators
from support.daemons import cpu_s

LOADS = {"idle": 6, "congested": 6, "cores busy": 6, "restless": 3}  # the least ratio to chrony
_RESTLESS = Oscillators(wander_ppb=20, spread=1.5)
_COLOURS = {"Huygens": "#0072b2", "chrony": "#e69f00", "ptp4l": "#999999"}
_HOSTS = 6
_QUIET_S, _SETTLE_S, _SCORED_S = 10, 30, 30  # chronyd may never lock if it starts under congestion
_TOTAL_S = _SETTLE_S + _SCORED_S + 10
_SAMPLE_NS, _POLL_NS = 230 * MS, 14 * MS
_CHRONY_LOST_NS = US
_TRIES = 3


def _pairs(per_host, sign=-1):
    one, other = np.triu_indices(per_host.shape[1], 1)
    return per_host[:, one] + sign * per_host[:, other]


def _rms(values):
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


def _broken(ahead_ns, bound_ns):
    return int((np.abs(_pairs(ahead_ns)) > _pairs(bound_ns, 1)).sum())


def _best(tunings):
    """The name of the one whose clients agree best, and their errors."""
    return min(tunings.items(), key=lambda each: np.nan_to_num(_rms(_pairs(each[1])), nan=np.inf))


def _run(load, seed):
    with isolated() as (network, fleet), contextlib.ExitStack() as stack:
        lab = Lab(
            network, fleet, _HOSTS, seed, _TOTAL_S, oscillators=_RESTLESS if load == "restless" else None
        )
        chrony, ptp, started_ns = Chrony(lab), Ptp(lab), time.time_ns()
        stack.enter_context(chrony.socket)
        stack.enter_context(ptp.socket)
        first_ns = started_ns + _SETTLE_S * SECOND
        instants_ns = list(range(first_ns, first_ns + _SCORED_S * SECOND, _SAMPLE_NS))
        time.sleep(_QUIET_S)
        if load == "congested":
            lab.congest(_TOTAL_S)
        elif load == "cores busy":
            lab.occupy_cores(_TOTAL_S)
        elif load == "slews":
            lab.slew(time.time_ns() + SECOND, instants_ns[-1])
        sleep_until(first_ns - 8 * SECOND)
        pids = {"Huygens": lab.daemons[-1].process.pid, "chrony": chrony.client_pid()}
        cpus_s, timed_s = {name: cpu_s(pid) for name, pid in pids.items()}, time.monotonic()
        for instant_ns in instants_ns:
            while (now_ns := time.time_ns()) < instant_ns:
                ptp.sample()
                sleep_until(min(now_ns + _POLL_NS, instant_ns))
            chrony.sample()
        cpu = {name: (cpu_s(pid) - cpus_s[name]) / (time.monotonic() - timed_s) for name, pid in pids.items()}
        rates = lab.packets_per_s({"Huygens": "4890", "chrony": Chrony.PORTS, "ptp4l": Ptp.PORTS})
        rates["chrony"] /= len(Chrony.TUNINGS)
        ahead_ns, error_ns, bound_ns, synced = lab.readings(instants_ns)
        converted_ns, _, converted_bound_ns, _ = lab.conversions(instants_ns)
        tuning, chrony_ns = _best(chrony.errors_ns())
        errors = {"Huygens": ahead_ns, "chrony": chrony_ns, "ptp4l": _best(ptp.errors_ns(instants_ns))[1]}
    apart = {name: np.abs(_pairs(each)) for name, each in errors.items()}
    return {
        "rms": {name: _rms(each) for name, each in apart.items()},
        "p99": {name: float(np.percentile(each, 99)) for name, each in apart.items()},
        "rates": rates,
        "cpu": cpu,
        "tuning": tuning,
        "steady": _rms(_pairs(ahead_ns).mean(0)),
        "moving": _rms(_pairs(ahead_ns).std(0)),
        "ratio": _rms(apart["chrony"]) / _rms(apart["Huygens"]),
        "honesty": float(np.sqrt(_pairs(error_ns**2, 1).mean())) / _rms(apart["Huygens"]),
        "bound": float(np.median(bound_ns)),
        "converted": _rms(_pairs(converted_ns)),
        "broken bounds": _broken(ahead_ns, bound_ns) + _broken(converted_ns, converted_bound_ns),
        "readings not synced": int((synced == 0).sum()),
    }


def _fair_run(load, seed):
    """Beating a chronyd that has lost its lock shows nothing, so such a run is repeated."""
    for _ in range(_TRIES):
        result = _run(load, seed)
        figures = ", ".join(f"{name} {_shown(each)}" for name, each in result["rms"].items())
        report.progress(f"{load}, seed {seed}: {figures}; chrony's best is the {result['tuning']}")
        if load == "slews" or result["rms"]["chrony"] <= _CHRONY_LOST_NS:
            return result
    return result | {"ratio": 0.0}


def _shown(ns):
    return format_duration(ns) if np.isfinite(ns) else "no lock"


def _middle(runs, figure, name=None):
    return median(each[figure][name] if name else each[figure] for each in runs)


def _draw(results):
    drawing, (axes,) = report.figure()
    for place, (name, colour) in enumerate(_COLOURS.items()):
        values = [_middle(results[load], "rms", name) for load in LOADS]
        bars = axes.bar(np.arange(len(LOADS)) + (place - 1) * 0.28, values, 0.26, label=name, color=colour)
        axes.bar_label(bars, map(_shown, values), padding=2)
    axes.set(yscale="log", ylabel="rms disagreement between hosts, ns")
    axes.set_ylim(1, axes.get_ylim()[1] * 2)
    axes.set_xticks(range(len(LOADS)), list(LOADS))
    axes.set_title(
        f"Measured: {_HOSTS} network namespaces, software timestamps, simulated oscillators", size=10
    )
    drawing.legend(loc="outside right center", frameon=False)
    report.save(drawing, "accuracy")


def check_targets(targets, runs):
    program("chronyd"), program("ptp4l")
    report.progress(f"{runs * (len(LOADS) + 1)} races on real sockets, about {_TOTAL_S} s each")
    results = {load: [] for load in (*LOADS, "slews")}
    for seed in range(1, runs + 1):
        for load, done in results.items():
            done.append(_fair_run(load, seed))
    rows = [
        [
            load,
            name,
            *(_shown(_middle(results[load], each, name)) for each in ("rms", "p99")),
            f"{_middle(results[load], 'rates', name):.0f}",
            f"{_middle(results[load], 'cpu', name):.1%}" if name != "ptp4l" else "-",
        ]
        for load in LOADS
        for name in _COLOURS
    ]
    report.table(
        f"Measured, median of {runs}",
        ["LOAD", "PROGRAM", "RMS", "P99", "PACKETS/S SENT", "OF A CORE"],
        rows,
        2,
    )
    parts = [
        [load, *(_shown(_middle(results[load], each)) for each in ("steady", "moving", "converted"))]
        for load in results
    ]
    report.table("Our rms", ["LOAD", "EACH PAIR'S MEAN", "AROUND IT", "THROUGH convert()"], parts)
    _draw(results)
    for load, least in LOADS.items():
        ratio, honesty, bound = (_middle(results[load], each) for each in ("ratio", "honesty", "bound"))
        targets.check(f"{load}: chrony's rms over ours", f"{least} or more", f"{ratio:.1f}", ratio >= least)
        targets.check(f"{load}: claimed over true rms", "0.5 to 2", f"{honesty:.2f}", 0.5 <= honesty <= 2)
        targets.check(f"{load}: median bound", "30 us at most", format_duration(bound), bound <= 30 * US)
    slewed, calm = (_middle(results[load], "rms", "Huygens") for load in ("slews", "idle"))
    targets.check("slews: rms over idle rms", "2 at most", f"{slewed / calm:.2f}", slewed <= 2 * calm)
    for fault in ("broken bounds", "readings not synced"):
        count = sum(each[fault] for done in results.values() for each in done)
        targets.check(f"races: {fault}", "none", str(count), not count)
