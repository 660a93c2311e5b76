"""What a checkpoint folder keeps, which file a resume picks, and which job may use the folder."""

import contextlib
import math
import os
import random
import resource
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.serialization import config

from huygens.migration import MigrationError
from huygens.migration._checkpoints import archive, lease, sharded
from huygens.migration._checkpoints.resume import resume
from huygens.migration._checkpoints.store import Checkpoints, Kind
from huygens.migration._state import votes
from huygens.migration._state.data import Data
from huygens.migration._state.generators import Generators
from huygens.migration._state.packing import unpack
from huygens.migration._state.training_state import TrainingState
from support import samples

RANK_SNAPSHOTS = [b"0", b"1"]
OLD = samples.FOLDER / "checkpoint-1.pt"


class Rank:
    """One process. Its model is that of the samples, and its weights tell which step it saved."""

    def __init__(self, folder, model=None, keep=3, check_finite=True):
        self.model, self.is_active = model or nn.Linear(2, 1), lambda: True
        self.optimizer = torch.optim.SGD(self.model.parameters(), 1, momentum=0.9)
        self.replica, self.messages = TrainingState(self.model, [self.optimizer], None), []
        self.checkpoints = Checkpoints(folder, self.replica, keep, check_finite=check_finite)

    def claim(self, job):
        self.checkpoints.claim(job, "h1", lambda: self.is_active())

    def save(self, *steps, weight=None, is_rescue=False):
        for step in steps:
            self.model.weight.data.fill_(step if weight is None else weight)
            structure, tensors = self.replica.capture().packed
            state = unpack(structure, [each.detach() for each in tensors])
            path = self.checkpoints.save(
                step, state, RANK_SNAPSHOTS, Kind.RESCUE if is_rescue else Kind.REQUESTED
            )
        return path

    def resume(self, size=2):
        resumed = resume(self.checkpoints, 0, lambda data: [data] * size, self.messages.append)
        self.replica.load(resumed.snapshot.packed(self.replica.meshes, None))
        return resumed


@pytest.fixture
def join(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_S", 0.01)
    with contextlib.ExitStack() as stack:

        def join(job="a", folder=tmp_path, **options):
            rank = Rank(folder, **options)
            stack.callback(rank.checkpoints.close)
            rank.claim(job)
            return rank

        yield join


def steps(folder):
    return sorted(int(each.name[5:14]) for each in folder.glob("step-*.pt"))


def flip_a_weight(path):
    """Flips one bit, which torch.load does not notice."""
    weights = torch.load(path)["model"]["weight"].numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(weights, bytes([weights[0] ^ 1]) + weights[1:]))


def test_the_last_three_are_kept_whichever_process_wrote_them(join, tmp_path):
    join().save(1, 2)
    join().save(3, 4, 5)
    assert steps(tmp_path) == [3, 4, 5]
    assert len(os.listdir(tmp_path)) == 7  # with a marker each, and the lease


@pytest.mark.parametrize(("keep", "kept"), [(1, [5]), (None, [1, 2, 3, 4, 5])])
def test_keep(join, tmp_path, keep, kept):
    join(keep=keep).save(1, 2, 3, 4, 5)
    assert steps(tmp_path) == kept


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_checkpoints_that_are_not_finite_never_remove_a_finite_one(join, tmp_path, caplog, value):
    join().save(1, 2, 3, 4)
    join().save(*range(5, 11), weight=value)
    assert steps(tmp_path) == [2, 3, 4, 8, 9, 10]
    assert "step-000000005.pt is not finite" in caplog.text
    rank = join()
    assert (rank.resume().step, rank.model.weight.tolist()) == (4, [[4, 4]])
    assert [each.partition(" is skipped: ")[2][:18] for each in rank.messages[:3]] == [
        "model.weight holds"
    ] * 3
    assert rank.messages[3:] == [f"the job resumes from {tmp_path}/step-000000004.pt, at step 4"]
    rank.save(*range(5, 12))
    assert steps(tmp_path) == [4, 9, 10, 11]


def masked():
    model = nn.Linear(2, 1)
    model.register_buffer("mask", torch.zeros(2))
    model.register_buffer("variance", torch.ones(2))
    model.register_buffer("minimum", torch.tensor(math.inf))
    model.register_buffer("small", torch.ones(2).to(torch.float8_e4m3fn))
    model.transitions = nn.Parameter(torch.tensor([0, -math.inf]))
    model.phases, model.empty = nn.Parameter(torch.ones(2, dtype=torch.cfloat)), nn.Parameter(torch.ones(0))
    return model


def test_masks_are_allowed_but_not_a_buffer_or_a_moment_that_overflows(join, tmp_path):
    rank = join(model=masked())
    rank.model.mask[0] = -math.inf
    rank.save(1, 2, 3, 4, 5)
    assert steps(tmp_path) == [3, 4, 5]
    rank.model.variance[0] = math.inf
    rank.save(6)
    rank.model.variance[0] = 1
    rank.optimizer.state[rank.model.weight]["momentum_buffer"] = torch.tensor([[0, math.inf]])
    rank.save(7)
    assert join(model=masked()).resume().step == 5
    assert join(model=masked(), check_finite=False).resume().step == 7


def test_rescues_are_kept_apart(join, tmp_path):
    rank = join()
    rank.save(1, 2, 3)
    rank.save(3, 4, 5, 6, is_rescue=True)
    assert (steps(tmp_path), steps(tmp_path / "rescue")) == ([1, 2, 3], [4, 5, 6])
    assert rank.resume().step == 6
    rank.save(7, 8, 9, 10)
    assert (steps(tmp_path / "rescue"), rank.resume().step) == ([4, 5, 6], 10)


def test_the_users_files_are_never_changed_or_counted(join, tmp_path):
    rank = join()
    shutil.copy(rank.save(1), tmp_path / "best.pt")
    for path in (rank.save(2), tmp_path / "step-000000004.pt", tmp_path / "step-000000099.pt"):
        shutil.copy(OLD, path)
    (tmp_path / "step-000000005.pt").write_text("notes")
    (tmp_path / ".mine.partial").touch()
    theirs = {
        each: each.read_bytes() for each in tmp_path.iterdir() if each.name[:5] not in (".step", ".leas")
    }
    del theirs[tmp_path / "step-000000001.pt"]
    assert rank.save(3, 4).name == "step-000000004-2.pt"
    rank.save(5, 6, 7, 8)
    shutil.copy(tmp_path / "best.pt", tmp_path / "step-000000001.pt")  # one that was ours, put back
    rank.save(9)
    assert {each: each.read_bytes() for each in theirs} == theirs
    assert steps(tmp_path) == [1, 2, 4, 5, 7, 8, 9, 99]
    assert rank.resume().step == 9
    assert "it holds step 7, which is not the step in its name" in rank.messages[0]


def test_saving_a_step_again_never_loses_its_finite_state(join, tmp_path):
    rank = join()
    path = rank.save(1, weight=math.nan)
    assert rank.save(1) == rank.save(1, weight=5) == path
    assert rank.save(1, weight=math.nan).name == "step-000000001-2.pt"
    rank.resume()
    assert rank.model.weight.tolist() == [[5, 5]]
    assert rank.save(1, weight=5) == path
    assert rank.save(1, weight=6) != path
    assert torch.load(path)["model"]["weight"].tolist() == [[5, 5]]


def test_all_ranks_may_save_at_once(join, tmp_path):
    ranks = [join() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        for step in range(1, 9):
            assert all(each.exists() for each in pool.map(Rank.save, ranks, [step] * 4))
    assert set(steps(tmp_path)) == {6, 7, 8}


@pytest.mark.parametrize("damage", [flip_a_weight, lambda path: os.truncate(path, 900)])
def test_a_damaged_checkpoint_is_not_resumed_counted_or_removed(join, tmp_path, damage):
    rank = join()
    with config.patch("save.compute_crc32", False):
        damage(rank.save(1, 2, 3))
    rank.save(4)
    assert steps(tmp_path) == [1, 2, 3, 4]
    damage(rank.save(5))
    assert (rank.resume().step, "it is damaged" in rank.messages[0]) == (4, True)


def test_with_no_usable_checkpoint_a_job_does_not_start_from_step_0(join):
    rank = join()
    rank.save(1, weight=math.nan)
    torch.save([1], rank.save(2))
    with pytest.raises(MigrationError, match=r"no checkpoint in .* can be resumed"):
        rank.resume()
    assert rank.messages[0].endswith("it was not saved by a job")


def test_ranks_with_folders_of_their_own_resume_from_the_best_of_all(join, tmp_path):
    ranks = [join(folder=tmp_path / each) for each in "ab"]
    flip_a_weight(ranks[0].save(1, 3))
    ranks[1].save(2)
    rows, barrier = [b"", b""], threading.Barrier(2, timeout=20)

    def resume_rank(index):
        def gather(data):
            rows[index] = data
            barrier.wait()
            gathered = list(rows)
            barrier.wait()
            return gathered

        return resume(ranks[index].checkpoints, index, gather, ranks[index].messages.append)[:3]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(resume_rank, range(2))) == [(2, 1, []), (2, 1, RANK_SNAPSHOTS)]
    assert ranks[0].messages == ranks[1].messages


@contextlib.contextmanager
def a_full_disk(rank):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, before[1]))
    try:
        yield "File too large"
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextlib.contextmanager
def a_bad_disk(rank):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            os, "fsync", lambda _: [*map(flip_a_weight, rank.checkpoints.folder.glob(".*.partial"))]
        )
        yield "Bad CRC-32"


@contextlib.contextmanager
def a_state_that_would_not_load(rank):
    rank.optimizer.param_groups[0]["lr"] = samples.FOLDER
    yield "more than tensors and plain values: pathlib"


@pytest.mark.parametrize("fault", [a_full_disk, a_bad_disk, a_state_that_would_not_load])
def test_a_save_that_fails_changes_nothing(join, tmp_path, fault):
    rank = join()
    rank.save(1, 2, 3)
    before = sorted(os.listdir(tmp_path))
    with fault(rank) as text, pytest.raises(MigrationError, match=text):
        rank.save(4)
    assert sorted(os.listdir(tmp_path)) == before


@pytest.mark.parametrize(("job", "step"), [("a", 10), ("b", 1)])
def test_what_a_crash_left_half_written_is_removed(join, tmp_path, monkeypatch, job, step):
    rank, left = join(), []
    with monkeypatch.context() as patch:
        patch.setattr(archive, "write", lambda path, _: left.append(path))
        with pytest.raises(MigrationError):
            rank.save(1)
    left[0].write_bytes(b"PK")
    rank.checkpoints.close()
    join(job).save(step)
    assert not left[0].exists()


def test_the_released_sample_resumes_and_is_never_removed(join, tmp_path):
    shutil.copy(OLD, tmp_path / "step-000000007.pt")
    rank = join()
    step, _, ranks, _ = rank.resume()
    own, generators = votes.decode(votes.upgraded(ranks[1], "")), Generators(None)
    (position := Data(range(10), generators, is_checked=True)).go_to(own.position)
    generators.restore(own.generators)
    assert (step, rank.model.weight.tolist(), rank.optimizer.param_groups[0]["lr"]) == (7, [[1, 2]], 0.5)
    assert (position.next_batch(), random.random()) == (7, random.Random(1).random())
    rank.save(8, 9, 10, 11)
    assert steps(tmp_path) == [7, 9, 10, 11]
    with pytest.raises(MigrationError, match="a job of 2 ranks, not 3"):
        rank.resume(size=3)
    with pytest.raises(MigrationError, match="another model"):
        join(model=nn.Linear(3, 1)).resume()


def test_the_samples_of_version_2(join, tmp_path):
    """One is the sample of version 1, trained for a step more. The other is of a 3 by 2 layer under FSDP2."""
    shutil.copy(samples.FOLDER / "checkpoint-2.pt", tmp_path / "step-000000008.pt")
    step, _, ranks, _ = (rank := join()).resume()
    assert (step, rank.model.weight.tolist(), votes.decode(ranks[1]).position.taken) == (8, [[-2.5, -1.5]], 8)
    manifest = sharded.read_manifest(folder := samples.FOLDER / "checkpoint-2.dcp")
    shards = [sharded.read_part(folder, manifest, each).local_state()["model"]["weight"] for each in range(2)]
    assert (manifest.step, [each.tolist() for each in shards]) == (1, [[[-1, 0], [1, 2]], [[3, 4]]])


def test_numpy_values_keep_their_types_and_torch_can_open_the_file(join, tmp_path):
    rank, values = join(), {"lr": np.float32(0.1), "counts": (np.zeros((0, 2), np.uint32), np.array(3))}
    rank.optimizer.param_groups[0].update(values)
    saved = torch.load(rank.save(1), weights_only=True)
    (rank := join()).resume()
    assert repr({key: rank.optimizer.param_groups[0][key] for key in values}) == repr(values)
    old = torch.load(OLD, weights_only=True)
    old["others"][0]["param_groups"][0]["lr"] = np.cos(
        saved["step"]
    )  # which version 1 wrote, and could not read
    torch.save(old, tmp_path / "step-000000007.pt")
    assert (rank.resume().step, rank.optimizer.param_groups[0]["lr"]) == (7, np.cos(1))


def test_the_sample_folder_of_a_job_that_crashed(join, tmp_path):
    """It saved steps 1 and 2, then 3 with NaN, and a rescue of step 2."""
    shutil.copytree(samples.FOLDER / "checkpoints-1", tmp_path, dirs_exist_ok=True)
    rank = join()
    assert rank.resume().step == 2
    rank.save(4, 5, 6)
    assert (steps(tmp_path), steps(tmp_path / "rescue")) == ([2, 4, 5, 6], [2])


@pytest.fixture
def join_without_expiry(join, monkeypatch):
    """For a refusal, which must not depend on how soon a thread runs."""

    def join_without_expiry(job):
        with monkeypatch.context() as patch:
            patch.setattr(lease, "_EXPIRY", 3000)
            patch.setattr(lease, "_EXPIRY_IF_RELEASED", 3000)
            return join(job)

    return join_without_expiry


def test_another_job_is_refused_while_any_rank_lives(join, join_without_expiry, tmp_path):
    first, second = join("a"), join("a")
    for rank in (first, second):
        with pytest.raises(
            MigrationError, match=rf"another job that is running \(process {os.getpid()} on h1\)"
        ):
            join_without_expiry("b")
        rank.checkpoints.close()
    assert join("b").save(1).parent == tmp_path


def test_of_jobs_that_start_together_one_gets_the_folder(join, monkeypatch):
    monkeypatch.setattr(lease, "_EXPIRY", 3000)
    with ThreadPoolExecutor(6) as pool:
        refusals = [each.exception() for each in [pool.submit(join, job) for job in "aabbcc"]]
    winners = [job for job, error in zip("aabbcc", refusals, strict=True) if not error]
    assert winners in (["a"] * 2, ["b"] * 2, ["c"] * 2)


def test_a_silent_job_loses_the_folder_and_saves_elsewhere_if_it_returns(join, tmp_path, caplog):
    old = join("a")
    old.save(1, 2, 3)
    is_silent = threading.Event()
    old.is_active = is_silent.set  # which gives None
    assert is_silent.wait(20)
    new = join("b")
    assert "waiting" in caplog.text
    new.save(4)
    old.is_active = lambda: True
    path = old.save(4, 5, 6, 7, weight=0)
    assert (steps(tmp_path), steps(path.parent)) == ([2, 3, 4], [5, 6, 7])
    assert f"another job has taken {tmp_path}" in caplog.text
    assert (new.resume().step, new.model.weight.tolist()) == (4, [[4, 4]])


def test_a_lease_that_is_emptied_or_deleted_needs_no_repair(join, tmp_path):
    (tmp_path / ".lease-4").touch()
    rank = join()
    (tmp_path / ".lease-5").unlink()
    assert rank.save(1).parent == tmp_path
