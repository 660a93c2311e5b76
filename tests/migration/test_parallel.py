"""DDP, FSDP2, HSDP and tensor parallelism under a real controller. Faults must change no bit."""

import functools
import signal

import pytest
import torch
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

from support.daemons import eventually
from support.training import LocalRun

STEPS = 10


def start(folder, kind, **settings):
    return LocalRun(folder, "support.parallel_trainer:train", 4, kind=kind, **{"steps": STEPS} | settings)


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    @functools.cache
    def result(kind, **settings):
        with start(tmp_path_factory.mktemp("baseline"), kind, **settings) as run:
            run.begin()
            return run.finish(), run.losses()

    return result


def wait_for_first_checkpoint(run):
    eventually((run.folder / "saved/periodic/step-000000000.dcp").exists)


@pytest.mark.parametrize("kind", ["fsdp", "ddp"])
@pytest.mark.thorough(keep=1)
def test_without_faults_it_trains_as_plain_gloo_does(baseline, tmp_path, kind):
    """DDP's buckets are in another order, which changes how sums round."""
    with start(tmp_path, kind) as run:
        for rank in range(4):
            run.start(
                str(rank),
                "a",
                "support.parallel_trainer:train_on_plain_gloo",
                tmp_path,
                str(rank),
                rank,
                4,
                STEPS,
                kind,
            )
        (plain,) = eventually(lambda: run.notes("0", "finished"), 90)
    weights, losses = baseline(kind)
    assert list(losses.values()) == pytest.approx(plain["losses"], rel=1e-4 * (kind == "ddp"), abs=0)
    assert kind == "ddp" or weights == plain["weights"]


@pytest.mark.parametrize("kind", ["ddp+unused", "fsdp+bf16"])
def test_kills_at_every_point_of_a_step(baseline, tmp_path, kind):
    points = (0, 2, 3, 5, 7, 9, 10, 11)  # of two passes
    faults = {(step % 4, step): (signal.SIGKILL, point) for step, point in enumerate(points)}
    with start(tmp_path, kind, faults=faults, accumulates=True) as run:
        run.begin(spares=len(faults))
        assert (run.finish(), run.losses()) == baseline(kind, accumulates=True)
        assert len(run.notes(what="assigned")) == 4 + len(faults)


def test_a_host_with_two_ranks_is_lost_and_then_a_spare_while_it_recovers(baseline, tmp_path):
    with start(tmp_path, "fsdp") as run:
        run.begin(hosts="aabb", gate=4)
        run.kill("a", "a+")
        run.set(gate=STEPS)
        run.start_worker("c", spare=True)
        eventually(lambda: run.notes("c", "assigned"))
        run.signal("c", signal.SIGSTOP)
        run.start_worker("d", spare=True)
        eventually(lambda: run.notes("d", "assigned"))
        run.kill("c")
        run.start_worker("e", spare=True)
        assert (run.finish(), run.losses()) == baseline("fsdp")
        assert "checkpoint" not in run.log()


def test_when_a_shard_and_its_copy_are_lost_the_job_goes_back_to_a_checkpoint(baseline, tmp_path):
    with start(tmp_path, "fsdp") as run:
        run.begin(spares=2, gate=8)
        wait_for_first_checkpoint(run)
        run.kill("a", "b")
        assert (run.finish(), run.losses()) == baseline("fsdp")
        assert "periodic/step-000000000.dcp, at step 0" in run.log()
        assert run.finishers()[2:] == ["c", "d"]


def test_without_a_spare_the_others_save_every_shard_and_a_new_job_resumes(baseline, tmp_path):
    with start(tmp_path / "first", "fsdp+tp", checkpoints=tmp_path, saves=[2]) as run:
        run.begin(gate=5)
        run.kill("c")
        run.set(gate=STEPS)
        run.wait_for_log("has saved")
        (saved,) = run.notes(what="saved")
    dcp_to_torch_save(saved["path"], tmp_path / "whole.pt")
    assert torch.load(tmp_path / "whole.pt")["model"]["1.up.weight"].shape == (48, 24)
    (rescued,) = tmp_path.glob("rescue/*.dcp")
    with start(tmp_path / "second", "fsdp+tp", checkpoints=tmp_path, renew_s=0.05) as run:
        run.begin()
        assert run.finish() == baseline("fsdp+tp")[0]
        assert {f"step-{each['step']:09}.dcp" for each in run.notes(what="begun")} == {rescued.name}
    data = (last := tmp_path / f"step-{STEPS:09}.dcp/__1_0.distcp").read_bytes()
    last.write_bytes(data[: len(data) // 2] + bytes(2000) + data[len(data) // 2 + 2000 :])
    with start(tmp_path / "third", "fsdp+tp", checkpoints=tmp_path, renew_s=0.05) as run:
        run.begin()
        assert run.finish() == baseline("fsdp+tp")[0]
        assert f"{last.parent} is skipped: it is damaged" in run.log()


def test_a_sharded_job_is_refused_a_folder_that_its_hosts_do_not_share(tmp_path):
    with start(tmp_path, "fsdp") as run:
        for host in "abcd":
            run.start_worker(host, checkpoints=tmp_path / host)
        run.wait_for_log("needs a folder that all its hosts share")
        assert not run.notes(what="stepped")
