"""A trainer under DDP, FSDP2, HSDP or tensor parallelism, which can kill itself at any point of a step."""

import contextlib
import hashlib
import itertools
import os
import time
import uuid

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from huygens.migration import Job, init_process_group
from huygens.migration._checkpoints import lease
from support.trainer import ProgressLog

KINDS = "ddp", "hsdp", "fsdp", "fsdp+tp"


class Block(nn.Module):
    def __init__(self, width, has_buffers):
        super().__init__()
        self.norm = nn.BatchNorm1d(width) if has_buffers else nn.LayerNorm(width)
        self.up, self.down, self.drop = (
            nn.Linear(width, 2 * width),
            nn.Linear(2 * width, width),
            nn.Dropout(0.1),
        )

    def forward(self, hidden):
        return hidden + self.drop(self.down(self.up(self.norm(hidden)).relu()))


def parallel_model(kind, device, width=24):
    """Returns it, and the data's share and number of shares."""
    size = dist.get_world_size()
    blocks = [Block(width, has_buffers=kind.startswith(("ddp", "hsdp"))) for _ in range(2)]
    model = nn.Sequential(nn.Linear(8, width), *blocks, nn.Linear(width, 5)).to(device)
    if kind.startswith("ddp"):
        finds = kind == "ddp+unused"
        model[1].unused = nn.Parameter(torch.ones(3, device=device)) if finds else None
        options = {"find_unused_parameters": finds, "gradient_as_bucket_view": finds, "bucket_cap_mb": 0.005}
        return nn.parallel.DistributedDataParallel(model, **options), dist.get_rank(), size
    if kind in ("hsdp", "fsdp+tp"):
        mesh = init_device_mesh(device, (size // 2, 2), mesh_dim_names=("outer", "inner"))
    else:
        mesh = init_device_mesh(device, (size,))
    if kind == "fsdp+tp":
        for each in blocks:
            parallelize_module(each, mesh["inner"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
        mesh = mesh["outer"]
    policy = MixedPrecisionPolicy(torch.bfloat16 if kind == "fsdp+bf16" else None)
    for each in (*blocks, model):
        fully_shard(each, mesh=mesh, mp_policy=policy)
    return (model, dist.get_rank() // 2, size // 2) if kind == "fsdp+tp" else (model, dist.get_rank(), size)


def _pass_around(value):
    """Returns the lower rank's value."""
    rank, size, received = dist.get_rank(), dist.get_world_size(), torch.empty_like(value)
    operations = (
        dist.P2POp(dist.isend, value, (rank + 1) % size),
        dist.P2POp(dist.irecv, received, (rank - 1) % size),
    )
    for each in dist.batch_isend_irecv(list(operations)):
        each.wait()
    return received


def fingerprint(model, optimizer):
    """Of the whole job, by collectives after the loop."""
    tensors = [each for one in model.parameters() for each in (one, *optimizer.state.get(one, {}).values())]
    whole = (each.full_tensor() if isinstance(each, DTensor) else each for each in tensors)
    return hashlib.sha256(b"".join(each.detach().cpu().numpy().tobytes() for each in whole)).hexdigest()


class Faults:
    """`faults` maps a rank and a step to the signal and the point of the step. Each happens once in a job."""

    def __init__(self, folder, faults, model):
        self._folder, self._faults, self._due, self._points = folder, faults, None, None
        for each in model.modules():
            if isinstance(each, Block):
                each.register_forward_hook(self._after_forward)

    def _after_forward(self, _module, _inputs, output):
        self.point()
        output.register_hook(self.point)

    def begin(self, rank, step):
        self._due, self._points = (rank, step), itertools.count()

    def point(self, *_):
        number, point = self._faults.get(self._due, (None, None))
        if next(self._points) == point:
            with contextlib.suppress(FileExistsError):
                (self._folder / f"fault-{self._due}").open("x").close()
                os.kill(os.getpid(), number)


def _step(model, optimizer, scheduler, batch, point, accumulates):
    point()
    halves = list(zip(*(each.chunk(1 + accumulates) for each in batch), strict=True))
    for index, (inputs, labels) in enumerate(halves):
        is_last, is_ddp = index == len(halves) - 1, hasattr(model, "no_sync")
        if not is_ddp:
            model.set_requires_gradient_sync(is_last)
        with model.no_sync() if is_ddp and not is_last else contextlib.nullcontext():
            loss = nn.functional.cross_entropy(model(inputs.mul_(2)).float(), labels)
            loss.backward()
    point()
    mean = loss.detach() / dist.get_world_size()
    mean = _pass_around(mean) if accumulates else mean
    dist.all_reduce(mean)
    optimizer.step()
    point()
    scheduler.step()
    if accumulates and not is_ddp:
        model.set_reshard_after_forward(True)  # so later steps make other collectives than the first
    optimizer.zero_grad()
    return mean.item()


def _set_up(kind, device):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    names = [uuid.uuid4().hex if dist.get_rank() == 0 else None]
    dist.broadcast_object_list(names)
    model, share, shares = parallel_model(kind, device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2, foreach=False)
    data = TensorDataset(torch.randn(100, 8), torch.randint(5, (100,)))
    torch.manual_seed(1 + share)
    sampler = DistributedSampler(data, shares, share)
    loader = DataLoader(data, 4, sampler=sampler, drop_last=True, generator=torch.Generator())
    return model, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 5, 0.9), loader


def train(
    controller,
    folder,
    name,
    steps,
    kind,
    spare=False,
    host=None,
    faults=None,
    accumulates=False,
    backend="gloo",
    saves=(),
    **options,
):
    progress, device = ProgressLog(folder, name), "cuda" if backend == "nccl" else "cpu"
    lease.RENEW_S = options.pop("renew_s", lease.RENEW_S)
    progress.note("started")
    world = init_process_group(controller, backend, spare=spare, host=host)
    progress.note("assigned", rank=world.rank)
    model, optimizer, scheduler, loader = _set_up(kind, device)
    injected = Faults(folder, faults or {}, model)
    with Job(world, model, optimizer, scheduler, **{"checkpoints": folder / "saved"} | options) as job:
        progress.note("begun", step=job.step)
        for batch in job.batches(loader, steps):
            with job.attempt():
                progress.wait_at_gate(job.step)
                injected.begin(job.rank, job.step)
                batch = [each.to(device) for each in batch]
                loss = _step(model, optimizer, scheduler, batch, injected.point, accumulates)
                if job.rank == 0 and job.step in saves:
                    progress.note("saved", path=str(job.save()))
                progress.note("stepped", rank=job.rank, step=job.step, loss=loss)
                time.sleep(float((folder / "pause").read_text()))
                injected.point()
        progress.note("finished", rank=job.rank, weights=fingerprint(model, optimizer))
    dist.barrier()
    dist.destroy_process_group()


def train_on_plain_gloo(folder, name, rank, size, steps, kind):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
    model, optimizer, scheduler, loader = _set_up(kind, "cpu")
    batches = (batch for epoch in itertools.count() for batch in loader.sampler.set_epoch(epoch) or loader)
    losses = [
        _step(model, optimizer, scheduler, each, bool, False) for each in itertools.islice(batches, steps)
    ]
    ProgressLog(folder, name).note("finished", weights=fingerprint(model, optimizer), losses=losses)
    dist.destroy_process_group()
