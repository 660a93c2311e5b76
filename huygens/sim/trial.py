"""Runs a scenario with one seed, and scores it against true time."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from huygens._incidents import Event, Phase, headline
from huygens._units import SECOND
from huygens.core import status
from huygens.core.arrays import Floats
from huygens.core.estimator.stages import Method
from huygens.sim.events import BadLink, WrongStamps
from huygens.sim.latency import StampNoise
from huygens.sim.record import rms
from huygens.sim.scenario import Scenario
from huygens.sim.world import Setup, World


@dataclass(frozen=True)
class Score:
    """Disagreement between two hosts at one true instant, over all pairs. None if no two had a time."""

    seeds: int
    rms_ns: float | None
    mean_ns: float | None
    p99_ns: float | None
    worst_ns: float | None
    claimed_rms_ns: float | None
    median_bound_ns: float | None
    bound_violations: int
    synced_share: float


@dataclass(frozen=True)
class Trial:
    pairs: Floats  # a row a pair and instant: seconds, difference, claimed error, the two bounds' sum
    bound_violations: int  # from the very start
    synced_share: float
    problems: dict[str, list[str]]  # what each host's `status` shows at the end
    faulty: set[frozenset[str]]  # the hosts with wrong stamps, and the pairs with an asymmetric path
    inconsistent: set[frozenset[str]]  # those that some host's `peers` marks at the end
    incidents: list[str]  # a line for each that opened without a parent, and for its end


def build(scenario: Scenario, seed: int, method: Method | None = None) -> World:
    world = World(
        Setup(
            seed=seed,
            hosts=scenario.hosts,
            coordinators=scenario.coordinators,
            oscillators=scenario.oscillators,
            fabric=scenario.network,
            noise=StampNoise.hardware()
            if scenario.stamps == "hardware"
            else StampNoise(moderation_ns=scenario.moderation_ns),
            method=dataclasses.replace(method or Method(), rings=scenario.neighbours // 2),
            has_labels=True,
            alarms=any(isinstance(event, BadLink) for event in scenario.event),
        )
    )
    for event in scenario.event:
        event.schedule(world)
    return world


def run(scenario: Scenario, seed: int, method: Method | None = None) -> Trial:
    """Hosts that report wrong stamps are not scored: the bound does not cover them."""
    world = build(scenario, seed, method)
    wrong_hosts = {name for event in scenario.event if isinstance(event, WrongStamps) for name in event.hosts}
    whole = world.run(scenario.seconds).only(*(name for name in world.hosts if name not in wrong_hosts))
    scored = whole.during(scenario.settle_s)
    problems = {
        name: status.problems(host.agent, world.raw_ns(name))
        for name, host in world.hosts.items()
        if host.daemon
    }
    asymmetric = {
        frozenset(pair)
        for pair in world.edges()
        if world.path(*pair).extra_ns != world.path(*pair[::-1]).extra_ns
    }
    inconsistent = {
        frozenset({name, peer} & wrong_hosts or {name, peer})
        for name, host in world.hosts.items()
        if host.daemon and name not in wrong_hosts
        for peer in host.agent.links.inconsistent(world.raw_ns(name))
    }
    faulty = asymmetric | {frozenset({name}) for name in wrong_hosts}
    shares = whole.bound_violations, scored.synced_share
    return Trial(scored.pairs(), *shares, problems, faulty, inconsistent, _incident_lines(world))


def _incident_lines(world: World) -> list[str]:
    """As the first host that still runs has them."""
    logs = (host.agent.replica.events.saved().events for host in world.hosts.values() if host.daemon)
    return [
        _incident_line(world, each)
        for each in next(logs, ())
        if each.phase != Phase.UPDATED and not each.parent and each.time_ns
    ]


def _incident_line(world: World, event: Event) -> str:
    """With the switches' names in place of their addresses."""
    names = world.network.clos.switch_at
    named = dataclasses.replace(
        event, hop=event.hop and [names[each] for each in event.hop], switch=names.get(event.switch or "")
    )
    at_s = ((event.time_ns or 0) - world.setup.date_ns) / SECOND
    return f"{at_s:.0f} s: {event.phase} {headline(named)}"


def score(trials: list[Trial]) -> Score:
    _, differences, claims, bounds = np.abs(np.concatenate([trial.pairs for trial in trials])).T
    violations = sum(trial.bound_violations for trial in trials)
    synced = sum(trial.synced_share for trial in trials) / len(trials)
    if not len(differences):
        return Score(len(trials), None, None, None, None, None, None, violations, synced)
    true_errors = rms(differences), differences.mean(), np.percentile(differences, 99), differences.max()
    figures = *true_errors, rms(claims), np.median(bounds) / 2
    rms_ns, mean_ns, p99_ns, worst_ns, claimed_ns, bound_ns = (round(float(each), 1) for each in figures)
    return Score(len(trials), rms_ns, mean_ns, p99_ns, worst_ns, claimed_ns, bound_ns, violations, synced)
