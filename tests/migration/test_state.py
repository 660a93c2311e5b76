"""The states that are refused, the job's own collectives and transfers, and the controller's protocol."""

import contextlib
import pickle
import socket
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from huygens.migration import Job, MigrationError, _protocol
from huygens.migration._backend.generation import CONTROL, Generation, GroupSpec
from huygens.migration._backend.gradients import Gradients
from huygens.migration._backend.lifetime import Lifetime
from huygens.migration._backend.operations import OPERATIONS, Call
from huygens.migration._backend.rendezvous import Rendezvous
from huygens.migration._errors import Interrupted
from huygens.migration._state.packing import unpack
from huygens.migration._worker.peers import Peers, Request
from support import samples
from support.daemons import PROGRAMS, eventually, free_port, synced

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def group(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        dist.init_process_group(
            "gloo", f"file://{tmp_path_factory.mktemp('group')}/store", rank=0, world_size=1
        )
    yield
    dist.destroy_process_group()


def fsdp(model):
    from torch.distributed.fsdp import fully_shard

    return [fully_shard(model)]


def zero(model):
    from torch.distributed.optim import ZeroRedundancyOptimizer

    return [model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam)]


@contextlib.contextmanager
def generations(size):
    store = Rendezvous(lambda *_: None)
    made = [Generation(1, rank, size, store, "127.0.0.1", Lifetime(print)) for rank in range(size)]
    with ThreadPoolExecutor(size) as pool:
        list(pool.map(lambda each: each.form(GroupSpec(CONTROL, tuple(range(size)), False)), made))
        try:
            yield made, pool
        finally:
            for each in made:
                each.close()


@pytest.mark.parametrize("size", [2, 9])
def test_a_gather_takes_data_of_any_sizes(size):
    with generations(size) as (made, pool):
        for length in (3, 50_000, 50_000, 0):
            rows = [bytes([rank]) * (length * rank) for rank in range(size)]
            assert list(pool.map(Generation.gather, made, rows, ["test"] * size)) == [rows] * size


def test_a_collective_is_asynchronous_and_one_that_is_abandoned_writes_nothing():
    def all_reduce(generation, tensor):
        return generation.start(CONTROL, Call(OPERATIONS["allreduce"], ([tensor],), {}), "all_reduce")

    with generations(2) as ((first, second), _):
        tensor = torch.ones(3)
        work = all_reduce(first, tensor)
        assert (work.is_completed(), first.oldest_wait()[0]) == (False, "all_reduce")
        all_reduce(second, torch.ones(3)).wait()
        assert work.get_future().wait()[0].tolist() == tensor.tolist() == [2, 2, 2]
        future = (work := all_reduce(first, tensor)).get_future()
        first.lifetime.end()
        for ask in (work.wait, work.is_completed):
            with pytest.raises(Interrupted):
                ask()
        with pytest.raises(RuntimeError):
            future.wait()
        with contextlib.suppress(Interrupted):
            all_reduce(second, torch.ones(3)).wait()
        assert tensor.tolist() == [2, 2, 2]


def test_a_transfer_needs_the_secret_at_both_ends():
    asked = []
    holder = Peers(
        "127.0.0.1", b"secret", lambda request: contextlib.nullcontext(asked.append(request) or [b"weights"])
    )
    friend, stranger = Peers("127.0.0.1", b"secret", None), Peers("127.0.0.1", b"another", None)
    with contextlib.closing(holder), contextlib.closing(friend), contextlib.closing(stranger):
        with pytest.raises(ConnectionError, match="secret"), stranger.fetch(holder.address, Request("state")):
            pass
        with socket.create_connection(holder.address) as sock, sock.makefile("rb") as file:
            sock.sendall(bytes(16))
            sock.sendall(file.read(48)[16:])  # the holder's own proof
            assert (file.read(), asked) == (b"", [])
        with friend.fetch(holder.address, Request("state")) as (header, _):
            assert header == b"weights"


def test_a_state_from_elsewhere_runs_no_code():
    with pytest.raises(MigrationError, match="print"):
        unpack(pickle.dumps(print), [])


@pytest.mark.parametrize("set_to_none", [True, False])
def test_an_abandoned_sum_leaves_the_gradients_intact(set_to_none):
    model = nn.Sequential(nn.Conv2d(2, 3, 2), nn.Linear(1, 1)).to(memory_format=torch.channels_last)
    gradients = Gradients(model, CPU)
    for _ in range(3):
        model.zero_grad(set_to_none=set_to_none)
        model[0](torch.rand(1, 2, 3, 3)).sum().backward()
        own = [each.grad.clone() for each in model[0].parameters()]
        gradients.stage(2)[0].fill_(torch.nan)
        gradients.abandon()
        gradients.stage(2)[0].mul_(2)
        gradients.apply()
        assert all(map(torch.equal, own, (each.grad for each in model[0].parameters())))
        assert (model[0].weight.grad.stride(), model[1].weight.grad) == (model[0].weight.stride(), None)


class UnloadableState:
    load_state_dict = None

    def state_dict(self):
        return {"where": samples.FOLDER}


@pytest.mark.parametrize(
    ("make", "options", "text"),
    [
        (fsdp, {}, "DTensor and FSDPModule needs huygens.migration.init_process_group"),
        (zero, {}, "ZeroRedundancyOptimizer cannot be migrated"),
        (lambda model: [nn.parallel.DistributedDataParallel(model)], {}, "init_process_group"),
        (lambda model: [model, "optimizer"], {}, "str needs state_dict"),
        (lambda model: [model, UnloadableState()], {}, "more than tensors and plain values"),
        (lambda model: [model.requires_grad_(False)], {}, "no parameters to train"),
        (lambda model: [model], {"backend": "mpi"}, "gloo or nccl"),
        (lambda model: [model], {"checkpoints": __file__}, "checkpoints cannot be written"),
        (lambda model: [model], {"keep": 0}, "keep must be a whole number from 1"),
    ],
)
def test_what_cannot_migrate_is_refused_at_once(group, tmp_path, make, options, text):
    with pytest.raises(MigrationError, match=text):
        Job("127.0.0.1:1", *make(nn.Linear(2, 2)), **{"checkpoints": tmp_path, "host": "h1"} | options)


LINES = (samples.FOLDER / "migration-2.jsonl").read_bytes().splitlines(keepends=True)
OLD_HELLO = (samples.FOLDER / "migration-1.jsonl").read_bytes().splitlines(keepends=True)[0]


def test_the_sample_messages():
    decoders = [_protocol.from_worker] * 4 + [_protocol.from_controller] * 3
    _, hello, report, entry, plan, dismissal, _ = (
        decode(each) for decode, each in zip(decoders, LINES, strict=True)
    )
    assert (hello.plan, report.holdings.votes, entry.value, dismissal.why) == (plan, {7: (0, 0)}, b"v", "why")
    assert (plan.ranks, plan.leaving, plan.release.sources[1].owner) == (
        (hello.worker, None),
        {1: hello.worker},
        0,
    )


@given(st.sampled_from(LINES), st.integers(0, 600), st.binary(max_size=6))
def test_any_line_is_read_or_refused(line, place, noise):
    for decode in (_protocol.from_worker, _protocol.from_controller):
        with contextlib.suppress(*_protocol.DECODE_ERRORS):
            message = decode(line[:place] + noise + line[place + 1 :])
            assert decode(_protocol.encode(message)) == message


def test_a_controller_makes_a_secret_serves_metrics_and_survives_bad_input(fleet, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("HUYGENS_JOB_TOKEN", raising=False)
    (daemon,) = synced(fleet.on_loopback(1))
    port, metrics_port = free_port(), free_port()
    flags = "migrate", "--ranks=2", f"--listen=127.0.0.1:{port}", f"--metrics=127.0.0.1:{metrics_port}"
    with (tmp_path / "log").open("w") as log:
        controller = fleet.spawn(
            [PROGRAMS / "huygens", "--run-dir", daemon.run_dir, *flags], stdout=log, stderr=log
        )
    eventually(lambda: "waiting for 2 ranks" in (tmp_path / "log").read_text(), 90)
    assert (tmp_path / ".config/huygens/job-token").stat().st_mode & 0o77 == 0
    answers = {}
    for data in (
        b"GET / HTTP/1.0\r\n\r\n",
        b"x" * (2 << 20),
        b"",
        OLD_HELLO,
        *LINES[1:4],
        b"".join(LINES[:4]),
    ):
        with socket.create_connection(("127.0.0.1", port)) as sock, contextlib.suppress(OSError):
            sock.sendall(data)
            sock.shutdown(socket.SHUT_WR)
            answers[data] = sock.makefile("rb").read()
    assert b"protocol version 1" in answers[OLD_HELLO]
    assert not any(b'"plan"' in each or b'"beat"' in each for each in answers.values())
    with urllib.request.urlopen(f"http://127.0.0.1:{metrics_port}/metrics") as page:
        assert b"huygens_job_vacant_ranks 2.0" in page.read()
    second = daemon.cli(*flags)
    assert (second.returncode, controller.poll()) == (2, None)
    assert f"cannot listen on port {port}" in second.stderr
    assert "Traceback" not in (tmp_path / "log").read_text()


LAUNCHED = """
import os, sys
from huygens.migration._launcher import tell
print(os.environ["LOCAL_RANK"], os.environ.get("HUYGENS_SPARE", "0"), flush=True)
if sys.argv[1] != "crash":
    tell(sys.argv[1] if "HUYGENS_RESTARTED" in os.environ else "assigned")
sys.exit(sys.argv[1] != "finished")
"""


@pytest.mark.parametrize(
    ("ending", "lines", "status"),
    [("finished", "0 0,0 1", 0), ("failed", "0 0,0 1", 1), ("crash", "0 0,0 0,0 0", 1)],
)
def test_huygens_run_starts_a_process_again_as_a_spare_until_the_job_is_over(tmp_path, ending, lines, status):
    (tmp_path / "train.py").write_text(LAUNCHED)
    done = subprocess.run(
        [PROGRAMS / "huygens", "run", tmp_path / "train.py", ending, "--spares"],
        capture_output=True,
        text=True,
    )
    assert (done.stdout.splitlines(), done.returncode) == (lines.split(","), status)
