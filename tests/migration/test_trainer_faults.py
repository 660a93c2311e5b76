"""Trainers that hang, raise, leave early, get SIGTERM or forget something, under a real controller."""

import functools
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from prometheus_client import CollectorRegistry

from huygens.migration._controller import late_ranks
from support import samples
from support.daemons import PROGRAMS, eventually, free_port
from support.training import SECRET, LocalRun

TRAINER = "support.small_trainer:train"
BOTH_LOOPS = pytest.mark.parametrize("attempts", [True, False], ids=["attempts", "averaging"])


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    @functools.cache
    def weights(**settings):
        with LocalRun(tmp_path_factory.mktemp("baseline"), TRAINER, 2, **settings) as run:
            run.begin()
            return run.finish()

    return weights


@pytest.fixture
def start(tmp_path):
    return functools.partial(LocalRun, tmp_path, TRAINER, 2)


def metric(run, name, **labels):
    (registry := CollectorRegistry()).register(run.controller.collector)
    return registry.get_sample_value(f"huygens_job_{name}", labels)


@pytest.mark.parametrize(
    ("oddity", "attempts", "cause"),
    [
        ("optimizer not passed", False, "Adam was not passed to Job"),
        ("scheduler not passed", False, "StepLR was not passed to Job"),
        ("no averaging", False, "call job.average_gradients() before"),
        ("no attempt", True, "is called outside of `with job.attempt():`"),
    ],
)
def test_a_mistake_is_refused_before_the_first_step(start, oddity, attempts, cause):
    with start(oddity=oddity, attempts=attempts) as run:
        names = run.begin(spares=1)
        assert cause in run.end_of_controller()
        assert [run.exit_code(each) for each in names] == [1, 1, 1]
        assert (run.notes(what="stepped"), run.notes("c", "assigned")) == ([], [])


@pytest.mark.parametrize(
    ("oddity", "attempts"),
    [
        ("unfrozen", False),
        ("unfrozen", True),
        ("accumulates", True),
        ("own weights", True),
        ("hidden changes", True),
        ("lasting gradients", True),
        ("compiled", True),
    ],
)
def test_an_oddity_survives_a_kill(start, baseline, oddity, attempts):
    with start(oddity=oddity, attempts=attempts) as run:
        run.begin(spares=1, gate=4)
        run.kill("a")
        assert run.finish() == baseline(oddity=oddity, attempts=attempts)
        assert (run.finishers(), run.notes("c", "finished")[0]["best"]) == (["c", "b"], attempts)


def test_a_checkpoint_whose_writer_dies_is_written_by_its_spare(start, baseline):
    with start(oddity="dies saving") as run:
        run.begin(spares=1)
        assert (run.finish(), run.finishers()) == (baseline(), ["c", "b"])
        assert (run.folder / "saved/step-000000005.pt").exists()


def test_a_batch_that_was_not_used_comes_again_after_a_resume(start, baseline):
    with start(oddity="leaves before a batch") as run:
        run.begin()
        run.finish()
    for each in run.folder.glob("*.jsonl"):
        each.unlink()
    with start() as run:
        run.begin()
        assert (run.finish(), len(run.notes(what="stepped"))) == (baseline(), 2 * 9)


def test_sigterm_to_the_ranks_and_their_loaders_workers_leaves_a_checkpoint(start):
    with start(oddity="workers") as run:
        names = run.begin(gate=2)
        time.sleep(0.5)  # for them to reach the gate
        for pid in (run.processes[each].pid for each in names):
            for each in [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]:
                os.kill(int(each), signal.SIGTERM)
        assert [run.exit_code(each) for each in names] == [0, 0]
        assert (run.folder / "saved/rescue/step-000000002.pt").exists()


@BOTH_LOOPS
def test_a_checkpoint_of_version_1_resumes(tmp_path, attempts):
    """Its weights are 1 and 2, its rate is 0.5, and its next batch is 7."""
    shutil.copy(samples.FOLDER / "checkpoint-1.pt", tmp_path / "step-000000007.pt")
    with LocalRun(tmp_path, "support.small_trainer:resume_the_sample", 2, attempts=attempts) as run:
        run.begin()
        assert run.finish() == "[[-2.5, -1.5]]"


@BOTH_LOOPS
def test_a_stray_counter_stops_the_job_after_a_move(start, attempts):
    with start(oddity="stray counter", attempts=attempts) as run:
        run.begin(spares=2, gate=4)
        run.kill("b")
        run.set(gate=99)
        assert re.search("ranks 0 and 1 no longer agree .* not passed to Job", run.end_of_controller())
        assert (run.exit_code("a"), run.notes(what="finished"), run.notes("d", "assigned")) == (1, [], [])


def test_a_hung_rank_is_named_and_moved_and_its_process_ends(start, baseline, monkeypatch):
    monkeypatch.setattr(late_ranks, "_NAMED_S", 0.5)
    with start(oddity="hang", min_hang_s=2) as run:
        run.begin(spares=1)
        assert run.finish() == baseline()
        late = r"rank 1 on b is late: other ranks have waited \d+ s for it in broadcast, at step 4. "
        assert re.search(late + r"It is at .*small_trainer.py:\d+", run.log())
        assert (run.exit_code("b"), metric(run, "moves_total", cause="hung")) == (1, 1)
        assert "_wait_to_be_stopped" in run.log("b")
        assert metric(run, "lost_seconds_total") > 2


def test_a_rank_that_evaluates_alone_is_not_hung(start):
    with start(oddity="evaluation", attempts=False, min_hang_s=2) as run:
        run.begin(spares=1)
        run.finish()
        assert run.finishers() == ["a", "b"]


def test_a_straggler_is_named_and_stays(start, monkeypatch):
    monkeypatch.setattr(late_ranks, "_SLOW_S", 0.5)
    with start(oddity="slow", steps=10**6) as run:
        run.begin(spares=1)
        run.wait_for_log("rank 1 on b is a straggler")
        assert metric(run, "rank_lateness_seconds", rank="1", host="b") > 0.02
        assert (metric(run, "step") >= 10, metric(run, "spares"), run.notes("c", "assigned")) == (True, 1, [])


@BOTH_LOOPS
def test_a_rank_that_leaves_its_loop_alone_is_named(start, attempts):
    with start(oddity="leaves", attempts=attempts) as run:
        run.begin()
        run.wait_for_log("has left its loop at step 5")
        assert run.exit_code("b") == 1
        run.wait_for_log("rescue/step-00000000")


@BOTH_LOOPS
def test_ranks_that_leave_together_finish_and_have_saved(start, attempts):
    with start(oddity="all leave", attempts=attempts) as run:
        run.begin(spares=1)
        run.finish()
        assert [each.name for each in run.folder.glob("saved/*.pt")] == ["step-000000005.pt"]
        assert run.exit_code("c") == 0


def test_an_error_that_does_not_repeat_costs_one_spare(start, baseline):
    with start(oddity="raises once") as run:
        run.begin(spares=1)
        assert not run.end_of_controller()
        assert re.search(
            r"rank 1 on b failed at step 4: OSError: a bad disk \(.*small_trainer.py:\d+\)", run.log()
        )
        assert eventually(lambda: run.notes("c", "finished"))[0]["weights"] == baseline()


@pytest.mark.parametrize(("oddity", "spent"), [("raises", ["c"]), ("all raise", [])])
def test_an_error_that_repeats_or_is_everywhere_ends_the_job(start, oddity, spent):
    with start(oddity=oddity) as run:
        names = run.begin(spares=3)
        assert "ValueError: a bad sample" in run.end_of_controller()
        assert len([each for each in "cde" if run.notes(each, "assigned")]) == len(spent)
        assert {run.exit_code(each) for each in names} == {1}
        assert bool(list(run.folder.glob("saved/rescue/step-000000004.pt"))) == bool(spent)


@BOTH_LOOPS
def test_sigterm_is_a_planned_move_or_else_a_checkpoint(start, baseline, attempts):
    with start(attempts=attempts, steps=60) as run:
        run.begin(spares=1, gate=2)
        run.set(pause=0.1, gate=59)
        for name in ("a", "b"):
            run.signal(name, signal.SIGTERM)
            assert run.exit_code(name) == 0
        last = run.notes("b", "stepped")[-1]["step"]
        assert (run.folder / f"saved/rescue/step-{last:09}.pt").exists()
        run.start_worker("d", spare=True)
        assert run.finish() == baseline(attempts=attempts, steps=60)
        assert (len(run.notes(what="stepped")), metric(run, "moves_total", cause="planned")) == (120, 1)


def test_a_process_without_the_secret_or_with_another_model_gets_no_state(start, baseline):
    with start() as run:
        run.begin(gate=4)
        run.kill("b")
        run.environment = {"HUYGENS_JOB_TOKEN": "another job's"}
        assert run.exit_code(run.start_worker("c")) == 1
        assert "it has another secret" in run.log("c")
        run.wait_for_log("a process at 127.0.0.1 is refused: it does not know the job's secret")
        run.environment = {}
        run.set(gate=99)
        assert run.exit_code(run.start_worker("d", oddity="another model")) == 1
        run.start_worker("e")
        assert not run.end_of_controller()
        assert eventually(lambda: run.notes("e", "finished"))[0]["weights"] == baseline()


@pytest.mark.thorough
def test_under_plain_torchrun_a_dead_process_comes_back_as_a_spare(start, baseline):
    with start() as run:
        run.set(gate=4)
        environment = os.environ | SECRET | {"CONTROLLER": run.address, "FOLDER": str(run.folder)}
        command = [
            PROGRAMS / "torchrun",
            "--nproc-per-node=2",
            f"--master-port={free_port()}",
            "-m",
            "support.small_trainer",
        ]
        with subprocess.Popen(command, env=environment, cwd=Path(__file__).parents[1]) as torchrun:
            try:
                run.wait_for_step(4, 150)
                os.kill(run.notes(what="assigned")[0]["pid"], signal.SIGKILL)
                assert (run.finish(), torchrun.wait(60)) == (baseline(), 0)
            finally:
                torchrun.terminate()
        assert len(run.notes(what="assigned")) == 3
