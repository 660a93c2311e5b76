"""`huygens simulate`: runs the simulator."""

import dataclasses
import os
import sys
from typing import TYPE_CHECKING

import click

from huygens._units import format_duration, some
from huygens.cli import output

if TYPE_CHECKING:
    from huygens.sim.trial import Score, Trial

_MAX_HOST_SECONDS = 2_000_000  # about eight hours on one core
_MAX_PROBLEMS, _MAX_INCIDENTS = 6, 20
_HEADINGS = "", "RMS", "MEAN", "P99", "WORST", "CLAIMED", "BOUND", "BROKEN", "SYNCED"


def _row(label: str, score: "Score") -> list[str]:
    true_ns = score.rms_ns, score.mean_ns, score.p99_ns, score.worst_ns
    durations = map(format_duration, (*true_ns, score.claimed_rms_ns, score.median_bound_ns))
    return [label, *durations, str(score.bound_violations), output.percent(score.synced_share)]


def _problems(trial: "Trial") -> list[str]:
    hosts: dict[str, list[str]] = {}
    for name, problems in trial.problems.items():
        for problem in problems:
            hosts.setdefault(problem, []).append(name)
    commonest = sorted(hosts, key=lambda problem: -len(hosts[problem]))[:_MAX_PROBLEMS]
    return [output.bullet(f"on {some(hosts[problem], 2)}: {problem}") for problem in commonest]


@click.command()
@click.argument("name", metavar="[SCENARIO]", default="calm")
@click.option("--list", "listing", is_flag=True, help="Name the built-in scenarios.")
@click.option("--show", is_flag=True, help="Print the scenario's file, to start your own from.")
@click.option(
    "--seed", type=click.IntRange(0, 2**32), default=1, metavar="N", help="The first seed. Default: 1."
)
@click.option(
    "--seeds", type=click.IntRange(1, 1000), default=1, metavar="N", help="How many to run and pool."
)
@click.option(
    "--compare", type=click.Choice(["stages", "neighbours", "load", "stamps"]), help="What to vary."
)
@output.json_option
def simulate(
    name: str, listing: bool, show: bool, seed: int, seeds: int, compare: str | None, as_json: bool
) -> None:
    """Run the real estimator on a simulated fleet, and score it against true time.

    SCENARIO is a built-in name or a TOML file. Exits with 1 if a bound was broken.

    \b
    RMS to WORST  the true disagreement between two hosts at one instant, over all pairs
    CLAIMED       what the hosts' error_ns predicted for RMS
    BOUND         the median bound_ns
    BROKEN        times that two hosts' intervals failed to overlap

    \b
    Examples:
      huygens simulate --list
      huygens simulate bad-link
      huygens simulate clos --compare stages
      huygens simulate clos --show > mine.toml && huygens simulate mine.toml --seeds 10
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from huygens.core.estimator.stages import Method
    from huygens.sim import scenario, study, trial

    if listing:
        abouts = {each: scenario.load(each).about for each in scenario.BUILT_IN}
        if as_json:
            output.print_json(abouts)
        else:
            output.show(output.table(["SCENARIO", "WHAT HAPPENS"], abouts.items(), 2))
        return
    loaded = scenario.load(name)
    if show:
        click.echo(scenario.text(name), nl=False)
        return
    chosen = study.variants(loaded, compare) if compare else {click.format_filename(name): (loaded, Method())}
    if (size := loaded.hosts * loaded.seconds * seeds * len(chosen)) > _MAX_HOST_SECONDS:
        raise click.UsageError(
            f"that is {size:,.0f} host-seconds, and the limit is {_MAX_HOST_SECONDS:,}: use fewer seeds."
        )
    with click.progressbar(
        length=len(chosen) * seeds, label="Simulating", file=sys.stderr, hidden=not sys.stderr.isatty()
    ) as bar:
        trials = study.run(chosen, range(seed, seed + seeds), lambda: bar.update(1))
    scores = {label: trial.score(each) for label, each in trials.items()}
    if as_json:
        output.print_json([{"label": label, **dataclasses.asdict(each)} for label, each in scores.items()])
    else:
        which = f"seed {seed}" if seeds == 1 else f"seeds {seed} to {seed + seeds - 1}"
        output.show(
            *filter(None, [loaded.about]),
            f"Simulated: {loaded.hosts} hosts, "
            f"scored from {loaded.settle_s:g} s to {loaded.seconds:g} s, {which}\n",
            output.table(_HEADINGS, (_row(*each) for each in scores.items()), 1),
        )
        first = next(iter(trials.values()))[0]
        if not compare and (lines := first.incidents):
            more = [f"and {len(lines) - _MAX_INCIDENTS} more"] * (len(lines) > _MAX_INCIDENTS)
            output.show(f"\nIncidents with seed {seed}", *map(output.bullet, lines[:_MAX_INCIDENTS] + more))
        if not compare and (problems := _problems(first)):
            output.show("\nAt the end, `huygens status` would say", *problems)
    sys.exit(1 if any(each.bound_violations for each in scores.values()) else 0)
