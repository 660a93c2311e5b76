"""The least trainer in each form of the loop, with one mistake or oddity that a test chooses."""

import _thread
import contextlib
import os
import queue
import signal
import time
from collections import deque
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

from huygens.migration import Job, init_process_group
from huygens.migration._checkpoints import archive, lease
from support.parallel_trainer import fingerprint
from support.trainer import ProgressLog


def _wait_to_be_stopped():
    time.sleep(1000)


def _first_time(folder):
    with contextlib.suppress(FileExistsError):
        (folder / "happened").open("x").close()
        return True
    return False


class Best:
    value = 0

    def state_dict(self):
        return {"value": self.value}

    def load_state_dict(self, state):
        self.value = state["value"]


def _grow_and_decay(layer, _):
    layer.cache = torch.ones(min(len(layer.cache) + 1, 3))
    layer.weight.data.mul_(0.9)


def _barrier_as_autograd_would():
    """On a GPU, DDP's reducer calls from a thread that has no Python frame."""
    works = queue.SimpleQueue()
    _thread.start_new_thread(deque, (map(works.put, map(dist.group.WORLD.barrier, [dist.BarrierOptions()])),))
    works.get(timeout=20).wait()


def _save_or_die(folder, save):
    def write(*arguments):
        if _first_time(folder):
            os.kill(os.getpid(), signal.SIGKILL)
        return save(*arguments)

    return write


def train(controller, folder, name, host, spare, oddity="", attempts=True, steps=12):
    progress = ProgressLog(folder, name)
    torch.set_num_threads(1)
    lease.RENEW_S = 0.05
    torch.manual_seed(0)
    place = {"host": host, "spare": spare}
    if attempts:
        controller, place = init_process_group(controller, **place), {}
    model = nn.Sequential(nn.Linear(4, 3 if oddity == "another model" else 4), nn.Tanh(), nn.LazyLinear(1))
    model(torch.zeros(4))
    model[0].register_buffer("cache", torch.ones(1), persistent=False)
    if oddity in ("unfrozen", "hidden changes"):
        model[0].requires_grad_(False)
    trained = model[2] if oddity == "lasting gradients" else model
    optimizer = torch.optim.Adam([each for each in trained.parameters() if each.requires_grad], 0.01)
    _scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2) if oddity == "scheduler not passed" else None
    uses_ddp = attempts and oddity not in ("unfrozen", "own weights")
    model = nn.parallel.DistributedDataParallel(model) if uses_ddp else model
    best, body = Best(), getattr(model, "module", model)
    state, counter = [optimizer] * (oddity != "optimizer not passed") + [best] * attempts, 0
    body[0].register_forward_pre_hook(_grow_and_decay) if oddity == "hidden changes" else None
    model = torch.compile(model, backend="eager") if oddity == "compiled" else model
    with Job(controller, model, *state, checkpoints=folder / "saved", **place) as job:
        progress.note("assigned", rank=job.rank)
        archive.write = _save_or_die(folder, archive.write) if oddity == "dies saving" else archive.write
        loader = (
            DataLoader(range(1, 6), None, num_workers=1, multiprocessing_context="fork")
            if oddity == "workers"
            else range(1, 6)
        )
        for number in job.batches(loader, steps):
            if oddity == "leaves before a batch" and job.step == 3:
                job.save()
                break
            with contextlib.nullcontext() if oddity == "no attempt" else job.attempt():
                progress.wait_at_gate(step := job.step)
                is_struck, counter = (job.rank, job.step) == (1, 4), counter + 1
                if oddity == "hang" and is_struck and _first_time(folder):
                    _wait_to_be_stopped()
                if oddity == "evaluation" and is_struck:
                    for _ in range(40):
                        getattr(model, "module", model)(torch.zeros(4))
                        time.sleep(0.1)
                if oddity == "slow" and job.rank == 1:
                    time.sleep(0.05)
                if (oddity == "raises" and is_struck) or (oddity == "all raise" and job.step == 4):
                    raise ValueError("a bad sample")
                if oddity == "raises once" and is_struck and _first_time(folder):
                    raise OSError("a bad disk")
                if oddity == "stray counter":
                    optimizer.param_groups[0]["lr"] = 0.1 / counter
                if oddity == "unfrozen" and job.step == 2:
                    optimizer.add_param_group({"params": list(model[0].requires_grad_().parameters())})
                model(torch.full((4,), number / (1 + job.rank))).square().sum().backward()
                if not uses_ddp and oddity not in ("no averaging", "own weights"):
                    job.average_gradients()
                nn.utils.clip_grad_norm_(model.parameters(), 1.0) if oddity == "lasting gradients" else None
                best.value += attempts and (job.rank, job.step) == (0, 3)
                if oddity != "accumulates" or job.step % 3 == 2:
                    optimizer.step()
                    optimizer.zero_grad()
                if attempts:
                    _barrier_as_autograd_would() if oddity == "all leave" else dist.barrier()
                if oddity in ("all leave", "dies saving") and job.step == 5 and job.rank == 0:
                    job.save()
                progress.note("stepped", rank=job.rank, step=step + 1)
            time.sleep(float((folder / "pause").read_text()))
            if job.step == 5 and (oddity == "all leave" or (oddity == "leaves" and job.rank == 1)):
                break
        weights = [fingerprint(model, optimizer)] * job.world_size
        if oddity == "own weights":
            dist.all_gather_object(weights, weights[0])
        progress.note("finished", rank=job.rank, weights="".join(weights), best=best.value)


def resume_the_sample(controller, folder, name, host, spare, attempts):
    """The model and the optimiser are those of the checkpoints in `samples`."""
    model, place = nn.Linear(2, 1), {"host": host}
    optimizer = torch.optim.SGD(model.parameters(), 1, momentum=0.9)
    if attempts:
        controller, place = init_process_group(controller, **place), {}
        model = nn.parallel.DistributedDataParallel(model)
    with Job(controller, model, optimizer, checkpoints=folder, **place) as job:
        for number in job.batches(range(10), 8):
            with job.attempt():
                model(torch.full((2,), float(number))).sum().backward()
                attempts or job.average_gradients()
                optimizer.step()
        job.rank or job.save()
        ProgressLog(folder, name).note(
            "finished", rank=job.rank, weights=str(next(model.parameters()).tolist())
        )


if __name__ == "__main__":
    train(
        os.environ["CONTROLLER"],
        Path(os.environ["FOLDER"]),
        str(os.getpid()),
        "a",
        False,
        os.environ.get("ODDITY", ""),
    )
