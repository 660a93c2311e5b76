"""Gives well hosts every reason to be thought dead, in real time and simulated, and counts the verdicts."""

import functools
import itertools
import multiprocessing
import time
from collections import Counter

from benchmarks import report
from benchmarks.lab import Lab, isolated
from huygens._units import MS, SECOND
from huygens.sim.world import Setup
from support.daemons import eventually, wait_synced
from support.fast_world import FastWorld
from support.watchers import Watcher

_HOSTS, _LOSS_PERCENT = 10, 1
_RESTART_EVERY_S = 10
_SETTLE_S = 10


def _close_interval(title, kinds):
    report.table(title, ["KIND", "OPENED"], [[kind, f"{count:,}"] for kind, count in kinds.most_common()])


def soak(targets, minutes):
    """It ends with a real cut: a detector that had stopped working would have no false alarms either."""
    with isolated() as (network, fleet):
        lab = Lab(network, fleet, _HOSTS, 1, minutes * 60 + 120)
        wait_synced(lab.daemons)
        eventually(lab.daemons[2].client.snapshot)
        lab.congest(minutes * 60 + 30)
        lab.occupy_cores(minutes * 60 + 30)
        for daemon in lab.daemons:
            network.drop(daemon.name, f"numgen random mod 100 < {_LOSS_PERCENT}")
        with Watcher(lab.daemons[2].client) as watcher:
            started, restarts = time.monotonic(), 0
            for turn, daemon in enumerate(itertools.cycle(lab.daemons)):
                time.sleep(_RESTART_EVERY_S)
                if (elapsed_s := time.monotonic() - started) >= minutes * 60:
                    break
                daemon.kill() if turn // _HOSTS % 2 else daemon.stop()
                daemon.start()
                restarts += 1
                if restarts % 12 == 0:
                    report.progress(
                        f"soak: {elapsed_s / 60:.0f} of {minutes:g} min, {len(watcher.opened())} incidents"
                    )
            kinds, cut = Counter(each.kind.value for each in watcher.opened()), time.monotonic()
            network.unplug("h7")
            _, span_s = watcher.wait_for("host_down", "h7", since=cut)
    hours = _HOSTS * elapsed_s / 3600
    _close_interval(
        f"{hours:.1f} host-hours with busy cores, congestion, loss and {restarts} restarts (measured)", kinds
    )
    errors = Counter(type(each).__name__ for each in watcher.errors)
    report.progress(f"the watcher, whose own daemon restarted too, resumed after {dict(errors)}")
    targets.check(
        f"false host_down in {minutes:g} minutes", "none", str(kinds["host_down"]), not kinds["host_down"]
    )
    targets.check(
        "gaps that could hide one", "none", str(errors["CursorExpired"]), not errors["CursorExpired"]
    )
    targets.check("a real cut under that load", "is found", f"{span_s:.2f} s", span_s < 20)


def _upset(world, rng, name):
    """One thing that is no host's death. Returns what fixes it."""
    host, other = world.hosts[name], rng.choice([each for each in world.hosts if each != name])
    match rng.choice(["stop", "kill", "freeze", "congest", "loss", "cut", "firewall", "blip"]):
        case "stop" | "kill" as how:
            getattr(world, how)(name)
            return rng.uniform(1, 6), lambda: world.start(name)
        case "freeze":
            world.freeze(name, span_s := rng.uniform(0.1, 4))
            return span_s, lambda: None
        case "congest":
            world.congest(name, rng.uniform(0.5, 0.95))
            return rng.uniform(2, 20), lambda: world.congest(name, 0)
        case "firewall":
            host.tcp_firewall = rng.choice(["drop", "reject"])
            world.at(world.now_ns + 3 * SECOND, functools.partial(world.kill, name))
            return rng.uniform(5, 10), lambda: (setattr(host, "tcp_firewall", None), world.start(name))
        case "cut":
            paths, loss, span_s = [world.path(name, other), world.path(other, name)], 1.0, rng.uniform(1, 10)
        case "loss":
            ends = [(name, each)[:: rng.choice([1, -1])] for each in world.hosts if each != name]
            paths, loss, span_s = (
                [world.path(*each) for each in ends],
                rng.uniform(0.05, 0.6),
                rng.uniform(2, 20),
            )
        case _:
            paths = [world.path(*each) for each in itertools.permutations(world.hosts, 2) if name in each]
            loss, span_s = 1.0, rng.uniform(0.05, 0.5)
    for path in paths:
        path.loss = loss
    return span_s, lambda: [setattr(path, "loss", 0.0) for path in paths]


def _host_hour(seed):
    """Returns the incidents that any host was told of, and whether the death at the end was found."""
    world = FastWorld(Setup(seed=seed, hosts=_HOSTS))
    rng, busy, end_s = world.spawn(), set(), _SETTLE_S + 3600 / _HOSTS
    world.network.loss = _LOSS_PERCENT / 100
    world.run(_SETTLE_S)
    while world.now_s < end_s:
        if len(busy) < 3:
            busy.add(name := rng.choice(sorted(world.hosts.keys() - busy)).item())
            span_s, fix = _upset(world, rng, name)
            world.at(world.now_ns + round(span_s * SECOND), fix)
            # Two outages in a row would be one long one, which is rightly a verdict.
            world.at(world.now_ns + round(span_s * SECOND) + 1000 * MS, functools.partial(busy.discard, name))
        world.run(rng.exponential(4))
    world.run(30)
    logs = [host.agent.replica.events for host in world.hosts.values()]
    kinds = {event.incident: str(event.kind) for log in logs for event in log.saved().events}
    world.power_off("h7")
    world.run(5)
    return Counter(kinds.values()), any(
        each.kind == "host_down" and each.host == "h7" for each in logs[2].open.values()
    )


def simulate(targets, hours):
    kinds, found = Counter(), 0
    with multiprocessing.get_context("spawn").Pool() as pool:
        for seed, (opened, is_found) in enumerate(pool.imap(_host_hour, range(1, hours + 1)), 1):
            kinds, found = kinds + opened, found + is_found
            if seed % 10 == 0 or opened["host_down"] or not is_found:
                report.progress(
                    f"{seed} of {hours} host-hours: {kinds['host_down']} false verdicts, {found} true"
                )
    _close_interval(
        f"{hours:,} host-hours of restarts, stalls, congestion, loss, cuts and firewalls (simulated)", kinds
    )
    targets.check(
        f"false host_down in {hours:,} host-hours", "none", str(kinds["host_down"]), not kinds["host_down"]
    )
    targets.check("deaths found, one after each", f"{hours:,}", f"{found:,}", found == hours)
