"""make bench-migration: what a migration costs, compared with torchrun's restart and torchft."""

import argparse
import functools
import itertools
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import baselines, report, trainers
from benchmarks.lab import address
from support.daemons import eventually

_PARTS = "resume", "transfer", "overhead", "race", "rivals"
_ENDLESS_STEPS = 10**8
_STATE_BYTES, _TRANSFERS = 10**9, 3
_BLOCKS = 60
_RACE_STEPS, _RACE_CUTS = 265, {53: 1, 106: 0, 159: 2, 212: 1}  # the step, and the rank whose host is cut
_STALL_S = 5
_SENDER = f"""
import os, socket
data = os.urandom(1000) * {_STATE_BYTES // 1000}
with socket.create_server(("{address(8)}", 7000)) as listener:
    print(flush=True)
    for _ in range(2):
        with listener.accept()[0] as sock:
            sock.sendall(data)
"""
_RECEIVER = f"""
import mmap, socket, time
buffer = memoryview(mmap.mmap(-1, {_STATE_BYTES}, mmap.MAP_PRIVATE))
for _ in range(2):
    began = time.monotonic()
    with socket.create_connection(("{address(8)}", 7000)) as sock:
        assert sock.recv_into(buffer, 0, socket.MSG_WAITALL) == len(buffer)
    print(time.monotonic() - began)
"""


def _resume(targets):
    spans_s = []
    for _ in range(3):
        with baselines.fault_run(steps=_ENDLESS_STEPS) as run:
            run.begin(spares=4)
            for rank in (0, 1, 2, 0):
                time.sleep(6 + np.random.default_rng().random())  # or the losses add up to a partition
                spans_s.append(run.resumed_after_s(run.cut(rank)))
                report.progress(f"rank {rank} was cut off, and all trained again after {spans_s[-1]:.2f} s")
    reached = f"{np.median(spans_s):.2f} s, at worst {max(spans_s):.2f}"
    targets.check(
        f"from a cut until all ranks have stepped, {len(spans_s)} times", "2 s", reached, max(spans_s) <= 2
    )


def _plain_copy_s(run):
    """The quicker of two. The second is into memory that has been used, which a spare's has not."""
    with subprocess.Popen(
        [*run.network.prefix("h8"), sys.executable, "-c", _SENDER], stdout=subprocess.PIPE
    ) as sender:
        sender.stdout.readline()
        return list(
            map(
                float,
                subprocess.check_output([*run.network.prefix("h9"), sys.executable, "-c", _RECEIVER]).split(),
            )
        )


def _transfer(targets):
    """From when the spare gets the rank until it holds the state. The others wait at the step's start."""
    rows = []
    with baselines.fault_run(steps=_ENDLESS_STEPS, state_bytes=_STATE_BYTES) as run:
        hosts = run.begin(spares=_TRANSFERS, gate=1)
        for turn, (old, new) in enumerate(itertools.pairwise(hosts[2:])):
            plain_s = _plain_copy_s(run)
            with run.stalled(old):
                run.set(gate=turn + 2)
                time.sleep(3)
                run.kill(old)
            loaded = eventually(functools.partial(run.notes, new, "loaded"), 60)[0]
            rows.append([loaded["at"] - run.notes(new, "assigned")[0]["at"], min(plain_s)])
            report.progress("1 GB: ours {:.2f} s, plain TCP {:.2f} s".format(*rows[-1]))
            run.wait_for_step(turn + 2)
    ours_s, plain_s = np.median(rows, axis=0)
    reached = f"{plain_s / ours_s:.2f} ({1 / ours_s:.2f} GB/s)"
    targets.check(
        "1 GB of state, over a plain TCP copy's speed", "0.5 at least", reached, plain_s / ours_s >= 0.5
    )


def _overhead(targets):
    for width in (128, 256):
        with baselines.fault_run(
            "interleaved", steps=(_BLOCKS + 1) * trainers.BLOCK_STEPS, width=width
        ) as run:
            run.begin(spares=1)
            run.processes["controller"].join(600)
            blocks = run.notes(run.hosts_of_ranks()[0], "stepped")[1:]
        ours_s, ddp_s = (np.array([each[key] for each in blocks]) for key in ("ours", "ddp"))
        share, error = ours_s.sum() / ddp_s.sum() - 1, np.std(ours_s / ddp_s) / math.sqrt(len(blocks))
        step = f"{ddp_s.mean() / trainers.BLOCK_STEPS * 1000:.0f} ms"
        targets.check(
            f"overhead against DDP, steps of {step}",
            "5 %",
            f"{share:+.1%}, to within {error:.1%}",
            share <= 0.05,
        )


def _finish_s(run, cuts):
    began = min(each["at"] for each in run.notes(what="stepped") if each["step"] == 2)
    for step, rank in cuts.items():
        run.wait_for_step(step, 300)
        run.cut(rank)
    run.wait_for_step(_RACE_STEPS, 300)
    return max(each["at"] for each in run.notes(what="stepped")) - began


def _checkpoint_s():
    model, optimizer = trainers.model_and_optimizer()
    trainers.backward(model)
    optimizer.step()
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        for _ in range(20):
            trainers.save(Path(folder) / "saved.pt", model, optimizer, 0)
        return (time.monotonic() - began) / 20


def _race(targets):
    spans_s, interval = {}, None
    for name in ("Huygens", "torchrun"):
        for cuts in ({}, _RACE_CUTS):
            with baselines.fault_run(steps=_RACE_STEPS) as run:
                if name == "Huygens":
                    run.begin(len(cuts))
                else:
                    baselines.begin_torchrun(run, _RACE_STEPS, interval)
                run.wait_for_step(2)
                spans_s.setdefault(name, []).append(_finish_s(run, cuts))
            report.progress(f"{name}, {len(cuts)} cuts: {spans_s[name][-1]:.1f} s")
        step_s = spans_s["Huygens"][0] / _RACE_STEPS
        interval = interval or max(
            round(math.sqrt(2 * _checkpoint_s() * min(_RACE_CUTS) * step_s) / step_s), 1
        )  # Young's
    rows = [
        [name, f"{no_fault_s:.1f} s", f"{cut_s:.1f} s", f"{(cut_s - no_fault_s) / len(_RACE_CUTS):.1f} s"]
        for name, (no_fault_s, cut_s) in spans_s.items()
    ]
    report.table(
        f"{_RACE_STEPS} steps, with a host cut off at steps {', '.join(map(str, _RACE_CUTS))}. "
        "torchrun has a timeout of "
        f"{baselines.TIMEOUT_S} s, and saves every {interval} steps (measured)",
        ["", "NO FAULT", "WITH THEM", "LOST TO EACH"],
        rows,
    )
    ratio = spans_s["torchrun"][1] / spans_s["Huygens"][1]
    targets.check("torchrun's time over ours", "2 at least", f"{ratio:.2f}", ratio >= 2)


def _baselines(targets):
    starters = {
        "Huygens": lambda run: run.begin(spares=1),
        "torchrun, tuned": lambda run: baselines.begin_torchrun(run, _ENDLESS_STEPS, 10),
        "torchft, defaults": lambda run: baselines.begin_torchft(run, None),
        "torchft, tuned": lambda run: baselines.begin_torchft(run, baselines.TIMEOUT_S),
    }
    rows = []
    for name, begin in starters.items():
        with baselines.fault_run(steps=_ENDLESS_STEPS) as run:
            begin(run)
            time.sleep(5)
            starts = len(run.notes(what="started")) + len(run.notes(what="assigned"))
            stalled = run.stall(_STALL_S)
            all_stepped_s = run.resumed_after_s(stalled)
            time.sleep(5)
            restarts = len(run.notes(what="started")) + len(run.notes(what="assigned")) - starts
            short = {
                each["step"]
                for each in run.notes(what="stepped")
                if each["at"] > stalled and each.get("size") == 2
            }
            size = 2 if "torchft" in name else 3
            resumed_s = run.resumed_after_s(run.cut(2), size)
        rows.append(
            [
                name,
                f"{resumed_s:.1f} s",
                f"{size} of 3",
                f"{all_stepped_s:.1f} s",
                str(restarts),
                str(len(short)),
            ]
        )
        report.progress("  ".join(rows[-1]))
    headings = ["", "CUT: RESUMES", "WITH RANKS", "STALL: ALL STEP", "RANKS RESTARTED", "STEPS A RANK SHORT"]
    report.table(f"A host cut off, and a healthy rank stalled for {_STALL_S} s (measured)", headings, rows)
    targets.check("ranks that we moved for a stall", "none", rows[0][4], rows[0][4] == "0")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=_PARTS, action="append", help="may be given more than once")
    targets = report.Targets()
    for part in parser.parse_args().only or _PARTS:
        dict(zip(_PARTS, (_resume, _transfer, _overhead, _race, _baselines), strict=True))[part](targets)
    targets.finish()
