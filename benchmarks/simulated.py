"""The built-in scenarios over many seeds, and what each stage, neighbour and load does to the error."""

import itertools
import multiprocessing

import numpy as np
from msgspec.structs import replace

from benchmarks import report
from huygens._units import US, format_duration
from huygens.core.estimator.stages import Method
from huygens.sim import scenario, study, trial

_PAPER = ["Geng et al., real NICs: NOT the same conditions", "-", "13.4 ns", "30.2 ns", "-", "-"]
# Fixed asymmetry, and a change of frequency while cut off, leave no trace for error_ns to go by.
_UNKNOWABLE = "clos", "hardware", "detour", "warm-holdover"
_STUDY_SEEDS = 3
_LOADED_NS = {"80% load": 300, "90% load": US}
_OUTAGE_S = 600
_RECOVERY_S = 15


def _trials(title, chosen, seeds):
    done, total = itertools.count(1), len(chosen) * seeds

    def advance():
        if (count := next(done)) % 25 == 0 or count == total:
            report.progress(f"{title}: {count} of {total}")

    return study.run(chosen, range(1, seeds + 1), advance)


def _show(title, scores, *more):
    rows = [
        [
            label,
            *map(format_duration, (each.rms_ns, each.mean_ns, each.p99_ns, each.claimed_rms_ns)),
            str(each.bound_violations),
        ]
        for label, each in scores.items()
    ]
    report.table(f"Simulated: {title}", ["", "RMS", "MEAN", "P99", "CLAIMED", "BROKEN"], [*rows, *more])


def _rms_during(trials, start_s, end_s):
    pairs = np.concatenate([each.pairs for each in trials])
    return float(np.sqrt(np.mean(pairs[(pairs[:, 0] >= start_s) & (pairs[:, 0] < end_s), 1] ** 2)))


def _check_claimed_error(targets, what, scores):
    ratios = [each.claimed_rms_ns / each.rms_ns for each in scores]
    reached = f"{min(ratios):.2f} to {max(ratios):.2f}"
    targets.check(
        f"{what}: claimed over true rms", "0.5 to 2", reached, min(ratios) >= 0.5 and max(ratios) <= 2
    )


def _check_ramp(targets, trials):
    (event,), worst_ns = scenario.load("ramp").event, trial.score(trials).worst_ns
    targets.check("ramp: worst error", "under 2 us", format_duration(worst_ns), worst_ns < 2 * US)
    after = _rms_during(trials, event.at_s + event.for_s + _RECOVERY_S, np.inf) / _rms_during(
        trials, 0, event.at_s
    )
    targets.check("ramp: rms 15 s after, over rms before", "1.5 at most", f"{after:.2f}", after <= 1.5)


def _check_faults_named(targets, name, trials):
    chosen, seeds = scenario.load(name), min(len(trials), _STUDY_SEEDS)
    calm = _trials(f"{name} without its faults", {name: (replace(chosen, event=()), Method())}, seeds)[name]
    ratio = trial.score(trials).rms_ns / trial.score(calm).rms_ns
    targets.check(f"{name}: rms over calm rms", "2 at most", f"{ratio:.2f}", ratio <= 2)
    named, total = (
        sum(len(getattr(each, side) & each.faulty) for each in trials) for side in ("inconsistent", "faulty")
    )
    wrongly = sum(len(each.inconsistent - each.faulty) for each in trials)
    reached = f"{named} of {total}, and {wrongly} others"
    targets.check(f"{name}: faults named", "all, and no others", reached, named == total and not wrongly)


def check_scenarios(targets, seeds):
    trials = {}
    for name in scenario.BUILT_IN:
        # Wrong stamps break the bound's assumptions, so they need no great number of seeds.
        count = min(seeds, 10) if name == "wrong-stamps" else seeds
        trials |= _trials(name, {name: (scenario.load(name), Method())}, count)
        so_far = trial.score(trials[name])
        report.progress(f"{name}: {format_duration(so_far.rms_ns)} rms, {so_far.bound_violations} broken")
    scores = {name: trial.score(each) for name, each in trials.items()}
    _show(f"the built-in scenarios, {seeds} seeds", scores, _PAPER)
    broken = sum(each.bound_violations for each in scores.values())
    targets.check(f"scenarios: broken bounds in {seeds} seeds", "none", str(broken), not broken)
    _check_claimed_error(
        targets, "scenarios", [each for name, each in scores.items() if name not in _UNKNOWABLE]
    )
    _check_ramp(targets, trials["ramp"])
    slewed = scores["slews"].rms_ns / scores["calm"].rms_ns
    targets.check("simulated slews: rms over calm rms", "2 at most", f"{slewed:.2f}", slewed <= 2)
    for name in ("wrong-stamps", "lopsided"):
        _check_faults_named(targets, name, trials[name])


def _outage(seed):
    """The worst disagreement among the other hosts, and how many bounds broke."""
    world = trial.build(replace(scenario.load("thermal"), hosts=12), seed)
    world.run(20)
    world.kill("h1")
    world.kill("h2")
    record = world.run(_OUTAGE_S)
    return record.only(*list(world.hosts)[2:]).worst_ns, record.bound_violations


def check_outage(targets, seeds):
    with multiprocessing.Pool() as pool:
        worst_ns, broken = np.max(pool.map(_outage, range(1, min(seeds, 2) + 1)), axis=0)
    what = f"{_OUTAGE_S // 60} minutes with no coordinator"
    targets.check(f"{what}: worst error", "under 1 us", format_duration(worst_ns), worst_ns < US)
    targets.check(f"{what}: broken bounds", "none", f"{broken:.0f}", not broken)


def _compare(title, chosen, what, seeds):
    trials = _trials(title, study.variants(chosen, what), seeds)
    scores = {label: trial.score(each) for label, each in trials.items()}
    _show(f"{title}, {seeds} seeds", scores)
    return scores


def check_studies(targets, seeds):
    seeds, clos = min(seeds, _STUDY_SEEDS), scenario.load("clos")
    even = replace(clos, network=replace(clos.network, cable_spread_ns=0))
    wide = replace(scenario.load("hardware"), hosts=20)
    stages = {
        name: _compare(f"stages in {name}", scenario.load(name), "stages", seeds)
        for name in ("busy", "hardware")
    }
    neighbours = _compare("neighbours in hardware, with 20 hosts", wide, "neighbours", seeds)
    loads = {
        kind: _compare(
            f"load in clos with equal cables, {kind} stamps", replace(even, stamps=kind), "load", seeds
        )
        for kind in ("software", "hardware")
    }
    by_load = [each for scores in loads.values() for each in scores.values()]
    _check_claimed_error(targets, "load 0 to 90 %", by_load)
    for (label, most_ns), (kind, scores) in itertools.product(_LOADED_NS.items(), loads.items()):
        rms_ns = scores[label].rms_ns
        targets.check(
            f"{label}, {kind} stamps", format_duration(most_ns), format_duration(rms_ns), rms_ns <= most_ns
        )
    broken = sum(each.bound_violations for each in (*by_load, *neighbours.values()))
    targets.check("loads and neighbours: broken bounds", "none", str(broken), not broken)
    _draw(stages, neighbours, loads)


def _draw(stages, neighbours, loads):
    drawing, (left, middle, right) = report.figure(3, 13)
    for place, (name, scores) in enumerate(stages.items()):
        places = np.arange(len(scores)) + (place - 0.5) * 0.4
        left.barh(places, [each.rms_ns for each in scores.values()], 0.38, label=name)
        left.set_yticks(range(len(scores)), scores)
    left.set(title="Stages (simulated)", xlabel="rms, ns")
    left.invert_yaxis()
    middle.plot(
        [int(label.split()[0]) for label in neighbours], [each.rms_ns for each in neighbours.values()], "o-"
    )
    middle.set(title="Neighbours (simulated)", xlabel="neighbours", ylabel="rms, ns", ylim=0)
    for kind, scores in loads.items():
        percents = [int(label.partition("%")[0]) for label in scores]
        right.plot(percents, [each.rms_ns for each in scores.values()], "o-", label=f"{kind} stamps")
    right.set(title="Load (simulated)", xlabel="load on every port, %", ylabel="rms, ns", yscale="log")
    left.legend(frameon=False)
    right.legend(frameon=False)
    report.save(drawing, "simulated")
