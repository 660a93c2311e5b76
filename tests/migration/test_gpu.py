"""The NCCL backend. One GPU is enough: each process tells NCCL that it is on a host of its own."""

import functools
import signal

import pytest
import torch

from support.parallel_trainer import KINDS
from support.training import LocalRun

pytestmark = [pytest.mark.needs_gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]
STEPS = 12


def start(folder, kind, **settings):
    if kind == "averaging":
        return LocalRun(folder, steps=STEPS, backend="nccl", **settings)
    return LocalRun(
        folder, "support.parallel_trainer:train", 4, steps=STEPS, kind=kind, backend="nccl", **settings
    )


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    @functools.cache
    def result(kind):
        with start(tmp_path_factory.mktemp("baseline"), kind) as run:
            run.begin()
            return run.finish(), kind == "averaging" or run.losses()

    return result


@pytest.mark.parametrize("kind", KINDS)
def test_a_kill_a_silent_host_and_a_drain(baseline, tmp_path, kind):
    """The others wait in NCCL's kernels, and never log what those return when they are aborted."""
    with start(tmp_path, kind, faults={(1, 2): (signal.SIGKILL, 3), (2, 5): (signal.SIGSTOP, 1)}) as run:
        run.begin(spares=3, gate=5)
        run.set(gate=8)
        run.wait_until_stopped("c")
        run.mesh.open_incident("host_down", "c")
        run.wait_for_step(8)
        run.drain("a")
        run.kill("c")
        assert (run.finish(), run.losses()) == baseline(kind)
        assert run.finishers() == ["g", "e", "f", "d"]


@pytest.mark.parametrize("kind", ["averaging", "fsdp"])
def test_without_a_spare_the_others_save_and_wait(baseline, tmp_path, kind):
    with start(tmp_path, kind) as run:
        run.begin(gate=4)
        run.signal("b", signal.SIGSTOP)
        run.set(gate=STEPS)
        run.mesh.open_incident("host_down", "b")
        run.wait_for_log("rescue/step-00000000")
        run.kill("b")
        run.start_worker("z", spare=True)
        assert run.finish() == baseline(kind)[0]
