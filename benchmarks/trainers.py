"""One model and one loop, under each way to survive the loss of a host. They are run by support.training."""

import itertools
import json
import os
import socket
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

from examples.train_transformer import DIGITS, LENGTH, Transformer
from huygens.migration import Job
from support.trainer import ProgressLog

BLOCK_STEPS = 10


def model_and_optimizer(width=128):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
    model = Transformer(width)
    return model, torch.optim.AdamW(model.parameters(), 1e-3)


def backward(model):
    digits = torch.randint(DIGITS, (16, LENGTH))
    nn.functional.cross_entropy(model(digits), (digits + digits.roll(1, 1)) % DIGITS).backward()


def with_huygens(controller, folder, name, steps, spare, state_bytes=0):
    progress, (model, optimizer) = ProgressLog(folder, name), model_and_optimizer()
    if state_bytes:  # the weights, and Adam's two moments
        model.ballast = nn.ParameterList(torch.randn(state_bytes // 12 // 64) for _ in range(64))
        optimizer.add_param_group({"params": list(model.ballast)})
    progress.note("started")
    with Job(controller, model, optimizer, checkpoints=folder / "saved", spare=spare) as job:
        progress.note("assigned", rank=job.rank)
        for _ in job.batches(range(1000), steps):
            progress.note("loaded", rank=job.rank, step=job.step)
            progress.wait_at_gate(job.step)
            backward(model)
            for each in model.ballast if state_bytes else ():
                each.grad = torch.ones_like(each)
            job.average_gradients()
            optimizer.step()
            optimizer.zero_grad()
            progress.note("stepped", rank=job.rank, step=job.step)


def interleaved(controller, folder, name, steps, spare, width):
    """Blocks under a Job take turns with blocks under plain DDP, in the same processes."""
    progress, (model, optimizer) = ProgressLog(folder, name), model_and_optimizer(width)
    ddp_model, ddp_optimizer = model_and_optimizer(width)
    progress.note("started")
    with Job(controller, model, optimizer, checkpoints=folder / "saved", spare=spare) as job:
        dist.init_process_group("gloo", f"file://{folder}/store", rank=job.rank, world_size=job.world_size)
        ddp_model, began = nn.parallel.DistributedDataParallel(ddp_model), time.monotonic()
        for _ in job.batches(range(1000), steps):
            backward(model)
            job.average_gradients()
            optimizer.step()
            optimizer.zero_grad()
            if job.step % BLOCK_STEPS == 0:
                middle = time.monotonic()
                for _ in range(BLOCK_STEPS):
                    backward(ddp_model)
                    ddp_optimizer.step()
                    ddp_optimizer.zero_grad()
                progress.note(
                    "stepped",
                    rank=job.rank,
                    step=job.step,
                    ours=middle - began,
                    ddp=time.monotonic() - middle,
                )
                began = time.monotonic()


def save(path, model, optimizer, step):
    with path.with_suffix(".new").open("wb") as file:
        torch.save((model.state_dict(), optimizer.state_dict(), step), file)
        file.flush()
        os.fsync(file.fileno())
    path.with_suffix(".new").replace(path)


def with_torchrun(folder, name, steps, interval, timeout_s):
    """Under torchrun.

    The short timeout begins after the first step, so that a slow start does not trip it.
    """
    progress, (model, optimizer) = ProgressLog(folder, name), model_and_optimizer()
    path, first = Path(folder) / "saved.pt", 0
    dist.init_process_group("gloo")
    if path.exists():
        weights, moments, first = torch.load(path)
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    wrapped = nn.parallel.DistributedDataParallel(model)
    progress.note("started")
    for step in range(first, steps):
        backward(wrapped)
        optimizer.step()
        optimizer.zero_grad()
        if step == first:
            dist.distributed_c10d._set_pg_timeout(timedelta(seconds=timeout_s))
        if (step + 1) % interval == 0 and dist.get_rank() == 0:
            save(path, model, optimizer, step + 1)
        progress.note("stepped", rank=dist.get_rank(), step=step + 1)


def agent(arguments):
    from torch.distributed.run import main

    os.environ.update(TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1", OMP_NUM_THREADS="1")
    main(arguments)


def store(address, port):
    """torchrun's rendezvous, kept off the ranks as our controller is."""
    _server = dist.TCPStore(address, port, is_master=True, wait_for_workers=False)
    time.sleep(3600)


def lighthouse(address, timeout_s):
    from torchft.coordination import LighthouseServer

    tuning = {"join_timeout_ms": 100, "heartbeat_timeout_ms": 1000} if timeout_s else {}
    _server = LighthouseServer(address, min_replicas=2, **tuning)
    time.sleep(3600)


def with_torchft(lighthouse_address, address, folder, name, rank, timeout_s):
    socket.gethostname = lambda: address  # the namespaces share one name
    import torchft

    progress, (model, optimizer) = ProgressLog(folder, name), model_and_optimizer()
    own_store = dist.TCPStore(address, 0, is_master=True, wait_for_workers=False)
    timeouts = {"timeout": timedelta(seconds=timeout_s)} if timeout_s else {}
    manager = torchft.Manager(
        torchft.ProcessGroupGloo(**timeouts),
        lambda state: (model.load_state_dict(state[0]), optimizer.load_state_dict(state[1])),
        lambda: (model.state_dict(), optimizer.state_dict()),
        min_replica_size=2,
        rank=0,
        world_size=1,
        store_addr=address,
        store_port=own_store.port,
        lighthouse_addr=f"http://{lighthouse_address}",
        replica_id=name,
        hostname=address,
        **timeouts,
    )
    stepper = torchft.Optimizer(manager, optimizer)
    progress.note("started")
    for _ in itertools.count():
        before = manager.current_step()
        stepper.zero_grad()
        backward(model)
        # Its DDP wrapper fails an assertion after a collective's error, so this calls what that would.
        gradients = [each.grad for each in model.parameters()]
        manager.allreduce(flat := nn.utils.parameters_to_vector(gradients)).wait()
        nn.utils.vector_to_parameters(flat, gradients)
        stepper.step()
        if manager.current_step() > before:
            progress.note("stepped", rank=rank, step=manager.current_step(), size=manager.num_participants())


if __name__ == "__main__":
    with_torchrun(**json.loads(sys.argv[1]))
