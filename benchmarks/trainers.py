"""One model and one loop, under each way of outliving a lost host. They are run by support.training."""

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
from support.trainer import Diary

BLOCK_STEPS = 10


def parts(width=128):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
    model = Transformer(width)
    return model, torch.optim.AdamW(model.parameters(), 1e-3)


def backward(model):
    digits = torch.randint(DIGITS, (16, LENGTH))
    nn.functional.cross_entropy(model(digits), (digits + digits.roll(1, 1)) % DIGITS).backward()


def migrating(controller, folder, name, steps, spare, state_bytes=0):
    diary, (model, optimizer) = Diary(folder, name), parts()
    if state_bytes:  # the weights, and Adam's two moments
        model.ballast = nn.ParameterList(torch.randn(state_bytes // 12 // 64) for _ in range(64))
        optimizer.add_param_group({"params": list(model.ballast)})
    diary.note("started")
    with Job(controller, model, optimizer, checkpoints=folder / "saved", spare=spare) as job:
        diary.note("seated", rank=job.rank)
        for _ in job.batches(range(1000), steps):
            diary.note("loaded", rank=job.rank, step=job.step)
            diary.hold(job.step)
            backward(model)
            for each in model.ballast if state_bytes else ():
                each.grad = torch.ones_like(each)
            job.average_gradients()
            optimizer.step()
            optimizer.zero_grad()
            diary.note("stepped", rank=job.rank, step=job.step)


def interleaved(controller, folder, name, steps, spare, width):
    """Blocks under a Job take turns with blocks under plain DDP, in the same processes."""
    diary, (model, optimizer), (twin, twins_optimizer) = Diary(folder, name), parts(width), parts(width)
    diary.note("started")
    with Job(controller, model, optimizer, checkpoints=folder / "saved", spare=spare) as job:
        dist.init_process_group("gloo", f"file://{folder}/store", rank=job.rank, world_size=job.world_size)
        twin, began = nn.parallel.DistributedDataParallel(twin), time.monotonic()
        for _ in job.batches(range(1000), steps):
            backward(model)
            job.average_gradients()
            optimizer.step()
            optimizer.zero_grad()
            if job.step % BLOCK_STEPS == 0:
                middle = time.monotonic()
                for _ in range(BLOCK_STEPS):
                    backward(twin)
                    twins_optimizer.step()
                    twins_optimizer.zero_grad()
                diary.note(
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


def restarting(folder, name, steps, interval, timeout_s):
    """Under torchrun.

    The short timeout begins after the first step, so that a slow start does not trip it.
    """
    diary, (model, optimizer), path, first = Diary(folder, name), parts(), Path(folder) / "saved.pt", 0
    dist.init_process_group("gloo")
    if path.exists():
        weights, moments, first = torch.load(path)
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    wrapped = nn.parallel.DistributedDataParallel(model)
    diary.note("started")
    for step in range(first, steps):
        backward(wrapped)
        optimizer.step()
        optimizer.zero_grad()
        if step == first:
            dist.distributed_c10d._set_pg_timeout(timedelta(seconds=timeout_s))
        if (step + 1) % interval == 0 and dist.get_rank() == 0:
            save(path, model, optimizer, step + 1)
        diary.note("stepped", rank=dist.get_rank(), step=step + 1)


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


def tolerant(lighthouse_address, address, folder, name, rank, timeout_s):
    socket.gethostname = lambda: address  # the namespaces share one name
    import torchft

    diary, (model, optimizer) = Diary(folder, name), parts()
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
    diary.note("started")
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
            diary.note("stepped", rank=rank, step=manager.current_step(), size=manager.num_participants())


if __name__ == "__main__":
    restarting(**json.loads(sys.argv[1]))
