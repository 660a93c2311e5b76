"""Runs variants of a scenario over many seeds, on every core."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from huygens.core.estimator.stages import Method
from huygens.sim import trial
from huygens.sim.ablations import STAGES
from huygens.sim.scenario import Scenario
from huygens.sim.trial import Trial

Variant = tuple[Scenario, Method]


def variants(scenario: Scenario, what: str) -> dict[str, Variant]:
    """`what` is stages, neighbours, load or stamps."""
    if what == "stages":
        return {label: (scenario, method) for label, method in STAGES.items()}
    if what == "neighbours":
        counts = [count for count in (2, 4, 6, 8, 12, 16) if count < scenario.hosts] or [2]
        changed = {f"{count} neighbours": replace(scenario, neighbours=count) for count in counts}
    elif what == "load":
        changed = {
            f"{percent}% load": replace(scenario, network=replace(scenario.network, load=percent / 100))
            for percent in (0, 20, 40, 60, 70, 80, 90)
        }
    else:
        changed = {f"{kind} stamps": replace(scenario, stamps=kind) for kind in ("software", "hardware")}
    return {label: (each, Method()) for label, each in changed.items()}


def _run(job: tuple[Variant, int]) -> Trial:
    (scenario, method), seed = job
    return trial.run(scenario, seed, method)


def run(
    chosen: dict[str, Variant], seeds: Sequence[int], advance: Callable[[], None]
) -> dict[str, list[Trial]]:
    """Calls `advance` as each trial ends."""
    jobs = [(variant, seed) for variant in chosen.values() for seed in seeds]
    workers, trials = min(len(os.sched_getaffinity(0)), len(jobs)), []
    # An interrupt is the parent's to handle: leaving the block ends the workers.
    context = multiprocessing.get_context("spawn")
    with context.Pool(workers, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        for each in pool.imap(_run, jobs):
            trials.append(each)
            advance()
    return {
        label: trials[place * len(seeds) : (place + 1) * len(seeds)] for place, label in enumerate(chosen)
    }
