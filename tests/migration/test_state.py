"""The state that moves to a spare, the models that are refused, and the controller's protocol."""

import contextlib
import functools
import random
import socket

import pytest
import torch
import torch.distributed as dist
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import DataLoader

from huygens.migration import Job, MigrationError, _protocol
from huygens.migration._gradients import Gradients
from huygens.migration._group import Group
from huygens.migration._rank_state import RankState
from support import samples
from support.daemons import PROGRAMS, eventually, free_port, synced
from support.trainer import Noisy

CPU = torch.device("cpu")


class Counter:
    """A loader that can save its position, and cannot be read again."""

    def __init__(self):
        self.count = 0

    def __iter__(self):
        while True:
            self.count += 1
            yield [torch.rand(1) + self.count]

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


LOADERS = {
    "shuffled": lambda: DataLoader(Noisy(), 21, shuffle=True),
    "with workers": lambda: DataLoader(Noisy(), 21, shuffle=True, num_workers=1),
    "stateful": Counter,
}


@pytest.mark.parametrize("taken", [0, 1, 4, 6])
@pytest.mark.parametrize("kind", LOADERS)
def test_a_spare_gets_the_batches_that_the_lost_rank_would_have(kind, taken):
    old, new = (RankState(LOADERS[kind](), CPU) for _ in range(2))
    for _ in range(taken):
        old.next_batch()
    snapshot = old.snapshot()
    expected = [(old.next_batch()[0].tolist(), random.random()) for _ in range(6)]
    new.restore_loader(snapshot)
    new.restore_rng(snapshot)
    assert [(new.next_batch()[0].tolist(), random.random()) for _ in range(6)] == expected


def test_a_loader_that_is_exhausted_is_an_error():
    position = RankState(iter([1]), CPU)
    position.next_batch()
    with pytest.raises(MigrationError, match="can be read only once"):
        position.next_batch()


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


@pytest.mark.parametrize("size", [2, 9])
def test_a_gather_grows_to_fit_the_largest_data(size, monkeypatch):
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    listener = socket.create_server(("127.0.0.1", 0))
    port, groups = listener.getsockname()[1], [Group(rank, size, "gloo", CPU) for rank in range(size)]
    _store = dist.TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())
    for each in groups:
        each.submit(functools.partial(each.form, ("127.0.0.1", "127.0.0.1"), port, "test"))
    for length in (3, 50_000, 0):
        rows = [bytes([rank]) * (length * rank) for rank in range(size)]
        futures = [each.submit(functools.partial(each.gather, rows[each.rank])) for each in groups]
        assert [each.result(60) for each in futures] == [rows] * size
    for each in groups:
        each.shutdown()
        each.join()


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


class UnloadableState(Counter):
    def state_dict(self):
        return {"where": samples.FOLDER}


@pytest.mark.parametrize(
    ("make", "options", "text"),
    [
        (fsdp, {}, r"sharded state \(DTensor, FSDPModule\)"),
        (zero, {}, "sharded state"),
        (lambda model: [nn.parallel.DistributedDataParallel(model)], {}, "without DistributedDataParallel"),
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


LINES = (samples.FOLDER / "migration-1.jsonl").read_bytes().splitlines(keepends=True)


def test_the_sample_messages():
    decoders = [_protocol.from_worker] * 2 + [_protocol.from_controller] * 3
    hello, report, plan, dismissal, _ = (decode(each) for decode, each in zip(decoders, LINES, strict=True))
    assert (hello.plan, hello.version, report.step, dismissal.why) == (plan, 1, 7, "why")
    assert (plan.ranks, plan.leaving, plan.release.donors) == ((hello.worker, None), {1: hello.worker}, (0,))


@given(st.sampled_from(LINES), st.integers(0, 600), st.binary(max_size=6))
def test_any_line_is_read_or_refused(line, place, noise):
    for decode in (_protocol.from_worker, _protocol.from_controller):
        with contextlib.suppress(*_protocol.DECODE_ERRORS):
            message = decode(line[:place] + noise + line[place + 1 :])
            assert decode(_protocol.encode(message)) == message


def test_a_controller_survives_bad_input_and_refuses_another_model(fleet, tmp_path):
    (daemon,) = synced(fleet.on_loopback(1))
    port, _ = free_port(), free_port()
    flags = "migrate", "--ranks=2", f"--listen=127.0.0.1:{port}"
    with (tmp_path / "log").open("w") as log:
        controller = fleet.spawn(
            [PROGRAMS / "huygens", "--run-dir", daemon.run_dir, *flags], stdout=log, stderr=log
        )
    eventually(lambda: "waiting for 2 ranks" in (tmp_path / "log").read_text(), 90)
    for data in (b"GET / HTTP/1.0\r\n\r\n", b"x" * (2 << 20), LINES[1], b"", LINES[0]):
        with socket.create_connection(("127.0.0.1", port)) as sock, contextlib.suppress(OSError):
            sock.sendall(data)
            sock.shutdown(socket.SHUT_WR)
            sock.recv(1000)
    with pytest.raises(MigrationError, match="parameters, or its other state, differ"):
        Job(f"127.0.0.1:{port}", nn.Linear(2, 2), checkpoints=tmp_path, host="h1")
    second = daemon.cli(*flags)
    assert (second.returncode, controller.poll()) == (2, None)
    assert f"cannot listen on port {port}" in second.stderr
    assert "Traceback" not in (tmp_path / "log").read_text()
