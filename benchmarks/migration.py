"""make bench-migration: what a migration costs, compared with a restart from checkpoints and with torchft."""

import argparse
import math
import time

import numpy as np

from benchmarks import baselines, report, trainers
from benchmarks.trainers import BLOCK_STEPS

_ENDLESS_STEPS = 10**8
_OVERHEAD_TARGETS = {"ddp": 0.05, "hsdp": 0.05, "fsdp": 0.15}
_NAMES = {"ddp": "DDP", "hsdp": "HSDP", "fsdp": "FSDP2"}
_RACE_SIZE, _RACE_STEPS, _RACE_CUTS = "1.6 M", 40, 3
_HOURS_APART = 3


def _resume(targets, options):
    """The spares are started as a user's are: each imports torch itself."""
    for size in options.size or ("0.1 M", "10 M", "100 M"):
        for parallelism in options.parallelism or ("ddp", "fsdp"):
            spans_s, cuts = [], (0, 1, 2) if size == "0.1 M" else (1,)
            with baselines.fault_run(steps=_ENDLESS_STEPS, parallelism=parallelism, size=size) as run:
                run.spawned = [f"h{each}" for each in range(2 + baselines.RANKS, baselines.HOSTS + 1)]
                run.begin(spares=len(cuts))
                step_s = run.step_s(2 if size == "100 M" else 10)
                for rank in cuts:
                    time.sleep(
                        6 * bool(rank) + np.random.default_rng().random()
                    )  # or the losses add up to a partition
                    spans_s.append(run.resumed_after_s(run.cut(rank)))
            what = f"{_NAMES[parallelism]}, {size}, steps of {step_s:.2f} s: from a cut to the next full step"
            reached = ", ".join(f"{each:.2f} s" for each in spans_s)
            is_example = size == "0.1 M"
            targets.check(what, "1 s" if is_example else "none", reached, not is_example or max(spans_s) <= 1)


def _block_s(run, block):
    """From the end of its first step to the end of its last. The test's own waiting is kept light."""
    run.set(gate=(block + 1) * BLOCK_STEPS)
    while run.step() < (block + 1) * BLOCK_STEPS:
        time.sleep(0.25)
    ends = {}
    for each in run.notes(what="stepped"):
        ends[each["step"]] = max(ends.get(each["step"], 0), each["at"])
    return (ends[(block + 1) * BLOCK_STEPS] - ends[block * BLOCK_STEPS + 1]) / (BLOCK_STEPS - 1)


def _overhead(targets, options):
    for size in options.size or ("0.1 M", "1.6 M"):
        for parallelism in options.parallelism or _OVERHEAD_TARGETS:
            settings = {"steps": _ENDLESS_STEPS, "parallelism": parallelism, "size": size}
            with (
                baselines.fault_run(takes_turns=True, **settings) as ours,
                baselines.beside(ours, "plain") as plain,
            ):
                plain.set(gate=BLOCK_STEPS)
                baselines.begin_plain_gloo(plain, **settings)
                ours.begin(spares=1, gate=BLOCK_STEPS)
                plain.wait_for_step(BLOCK_STEPS)
                rows, end = [], time.monotonic() + options.seconds
                while time.monotonic() < end:
                    rows.append([_block_s(each, len(rows) + 1) for each in (ours, plain)])
            ours_s, plain_s = np.transpose(rows)
            share, error = ours_s.sum() / plain_s.sum() - 1, np.std(ours_s / plain_s) / math.sqrt(len(rows))
            what = f"{_NAMES[parallelism]}, {size}, steps of {plain_s.mean() * 1000:.0f} ms: cost over stock"
            most = _OVERHEAD_TARGETS[parallelism]
            targets.check(what, f"{most:.0%}", f"{share:+.1%}, to within {error:.1%}", share <= most)


def _step_and_loss_s(begin, cuts, ranks=baselines.RANKS, **settings):
    with baselines.fault_run(steps=_ENDLESS_STEPS, size=_RACE_SIZE, **settings) as run:
        begin(run)
        step_s, losses_s = run.step_s(_RACE_STEPS), []
        for rank in range(1, cuts + 1):
            time.sleep(6 * (rank > 1) + 2 * np.random.default_rng().random())
            losses_s.append(run.lost_s(run.cut(rank), ranks) - step_s)
        saves_s = [each["seconds"] for each in run.notes(what="saved")]
    return step_s, np.mean(losses_s or [np.nan]), np.median(saves_s or [np.nan])


def _race(targets, _):
    def plain(parallelism):
        def begin(run):
            baselines.begin_plain_gloo(run, _ENDLESS_STEPS, parallelism, _RACE_SIZE)
            run.wait_for_step(1)

        return _step_and_loss_s(begin, 0)[0]

    def torchrun(interval, cuts):
        return _step_and_loss_s(
            lambda run: baselines.begin_torchrun(run, _ENDLESS_STEPS, interval, _RACE_SIZE), cuts
        )

    apart_s, interval, rows = _HOURS_APART * 3600, 10, {}
    stock_s = {each: plain(each) for each in ("fsdp", "hsdp")}
    for each in stock_s:
        step_s, lost_s, _ = _step_and_loss_s(lambda run: run.begin(_RACE_CUTS), _RACE_CUTS, parallelism=each)
        rows[f"Huygens, {_NAMES[each]}"] = lost_s, step_s / stock_s[each] - 1, 0.0
    step_s, lost_s, blocked_s = torchrun(interval, _RACE_CUTS)
    # Far apart, checkpoints are best taken at Young's interval, and half of one is lost with each failure.
    save_s = max((step_s - stock_s["fsdp"]) * interval, blocked_s)
    young_s = math.sqrt(2 * save_s * apart_s)
    best = save_s / young_s + (lost_s - interval * step_s / 2 + young_s / 2) / apart_s
    rows[f"torchrun, FSDP2, saved every {interval} steps"] = lost_s, step_s / stock_s["fsdp"] - 1, best
    step_s, lost_s, _ = _step_and_loss_s(
        lambda run: baselines.begin_torchft(run, baselines.TIMEOUT_S, _RACE_SIZE), 1, 2
    )
    rows["torchft, HSDP, going on with half the ranks"] = lost_s, step_s / stock_s["hsdp"] - 1, 0.0
    report.table(
        f"Measured at {_RACE_SIZE} parameters, and PROJECTED to a failure every {_HOURS_APART} hours",
        ["", "LOST TO EACH CUT", "STEADY OVERHEAD", "PROJECTED SHARE OF TIME LOST"],
        [
            [
                name,
                f"{lost_s:.1f} s",
                f"{overhead:+.1%}",
                f"{best or max(overhead, 0) + lost_s / apart_s:.2%}",
            ]
            for name, (lost_s, overhead, best) in rows.items()
        ],
    )
    report.progress(f"torchrun's projection saves every {young_s:.0f} s, at {save_s:.2f} s each")
    ours_s, theirs_s = (lost_s for name, (lost_s, _, _) in rows.items() if "FSDP2" in name)
    targets.check(
        "time lost to a cut: torchrun's over ours",
        "2 at least",
        f"{theirs_s / ours_s:.1f}",
        theirs_s >= 2 * ours_s,
    )


if __name__ == "__main__":
    parts = {"resume": _resume, "overhead": _overhead, "race": _race}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append", help="may be given more than once")
    parser.add_argument("--size", choices=trainers.SIZES, action="append", help="of the model, in parameters")
    parser.add_argument("--parallelism", choices=_NAMES, action="append")
    parser.add_argument("--seconds", type=int, default=60, help="of each overhead's measurement")
    options, targets = parser.parse_args(), report.Targets()
    for part in options.only or parts:
        parts[part](targets, options)
    targets.finish()
