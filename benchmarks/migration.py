"""make bench-migration: what a migration costs, compared with a restart from checkpoints and with torchft."""

import argparse
import math
import operator
import time
from functools import partial

import numpy as np

from benchmarks import baselines, report, trainers
from benchmarks.trainers import BLOCK_STEPS

_ENDLESS_STEPS = 10**8
_OVERHEAD_TARGETS = {"ddp": 0.05, "hsdp": 0.05, "fsdp": 0.15}
_NAMES = {"ddp": "DDP", "hsdp": "HSDP", "fsdp": "FSDP2"}
_RACE_SIZE, _RACE_CUTS = "1.6 M", 2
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


def _beside_stock(run, parallelism, size, seconds):
    """For a job at its first gate. Returns stock's step, the job's share more, and that's standard error."""
    with baselines.beside(run, "plain") as plain:
        plain.set(gate=BLOCK_STEPS)
        baselines.begin_plain_gloo(plain, _ENDLESS_STEPS, parallelism, size)
        for each in (run, plain):
            each.wait_for_step(BLOCK_STEPS)
        rows, end = [], time.monotonic() + seconds
        while time.monotonic() < end:
            rows.append([_block_s(each, len(rows) + 1) for each in (run, plain)])
    own_s, plain_s = np.transpose(rows)
    return (
        plain_s.mean(),
        own_s.sum() / plain_s.sum() - 1,
        np.std(own_s / plain_s, ddof=1) / math.sqrt(len(rows)),
    )


def _overhead(targets, options):
    for size in options.size or ("0.1 M", "1.6 M"):
        for parallelism in options.parallelism or _OVERHEAD_TARGETS:
            with baselines.fault_run(steps=_ENDLESS_STEPS, parallelism=parallelism, size=size) as run:
                run.begin(spares=1, gate=BLOCK_STEPS)
                step_s, share, error = _beside_stock(run, parallelism, size, options.seconds)
            what = f"{_NAMES[parallelism]}, {size}, steps of {step_s * 1000:.0f} ms: cost over stock"
            most = _OVERHEAD_TARGETS[parallelism]
            targets.check(what, f"{most:.0%}", f"{share:+.1%}, to within {error:.1%}", share <= most)


def _race(targets, options):
    ours, apart_s, rows, losses_s = (
        operator.methodcaller("begin", _RACE_CUTS, BLOCK_STEPS),
        _HOURS_APART * 3600,
        [],
        [],
    )
    torchrun = partial(baselines.begin_torchrun, steps=_ENDLESS_STEPS, interval=BLOCK_STEPS, size=_RACE_SIZE)
    torchft = partial(baselines.begin_torchft, timeout_s=baselines.TIMEOUT_S, size=_RACE_SIZE)
    for name, parallelism, begin, cuts, ranks_after in (
        ("Huygens", "fsdp", ours, _RACE_CUTS, 4),
        ("torchrun", "fsdp", torchrun, _RACE_CUTS, 4),
        ("Huygens", "hsdp", ours, _RACE_CUTS, 4),
        ("torchft", "hsdp", torchft, 1, 2),
    ):
        with baselines.fault_run(steps=_ENDLESS_STEPS, parallelism=parallelism, size=_RACE_SIZE) as run:
            run.set(gate=BLOCK_STEPS)
            begin(run)
            step_s, share, error = _beside_stock(run, parallelism, _RACE_SIZE, options.seconds)
            run.set(gate=_ENDLESS_STEPS)
            spans_s = []
            for rank in range(1, cuts + 1):
                time.sleep(1 + 4 * (rank > 1) + 3 * np.random.default_rng().random())
                spans_s.append(run.lost_s(run.cut(rank), ranks_after) - step_s)
            blocked_s = np.median([each["seconds"] for each in run.notes(what="saved")] or [0])
        losses_s.append(lost_s := np.mean(spans_s))
        projected = max(share, 0) + lost_s / apart_s
        if name == "torchrun":  # it would save at Young's interval, and lose half of that with each failure
            save_s = max(share * step_s * BLOCK_STEPS, blocked_s)
            young_s = math.sqrt(2 * save_s * apart_s)
            projected = save_s / young_s + (lost_s - BLOCK_STEPS * step_s / 2 + young_s / 2) / apart_s
        overhead = f"{share:+.1%}, to within {error:.1%}"
        rows.append(
            [
                f"{name}, {_NAMES[parallelism]}",
                f"{lost_s:.1f} s",
                str(ranks_after),
                overhead,
                f"{projected:.2%}",
            ]
        )
        report.progress("  ".join(rows[-1]))
    report.table(
        f"Measured at {_RACE_SIZE} parameters, and PROJECTED to a failure every {_HOURS_APART} hours",
        ["", "LOST TO EACH CUT", "RANKS AFTER IT", "STEADY OVERHEAD", "PROJECTED SHARE OF TIME LOST"],
        rows,
    )
    ratio = losses_s[1] / losses_s[0]
    targets.check("time lost to a cut: torchrun's over ours", "2 at least", f"{ratio:.1f}", ratio >= 2)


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
