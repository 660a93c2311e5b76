"""One model and one loop, under each way to survive the loss of a host. They are run by support.training."""

import json
import os
import socket
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

from examples.train_transformer import DIGITS, LENGTH, Transformer, parallelize
from huygens.migration import Job, init_process_group
from support.trainer import ProgressLog

BLOCK_STEPS = 10
# The width, the layers and the batch. The largest have small batches, so that two cores can train them.
SIZES = {"0.1 M": (64, 2, 16), "1.6 M": (256, 2, 16), "10 M": (456, 4, 1), "100 M": (1024, 8, 1)}


def _prepare():
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "eth0"


def model_and_optimizer(parallelism, size):
    torch.manual_seed(0)
    model = parallelize(Transformer(*SIZES[size][:2]), parallelism, "cpu")
    return model, torch.optim.AdamW(model.parameters(), 1e-3)


def backward(model, size):
    digits = torch.randint(DIGITS, (SIZES[size][2], LENGTH))
    nn.functional.cross_entropy(model(digits), (digits + digits.roll(1, 1)) % DIGITS).backward()


def step(model, optimizer, size):
    backward(model, size)
    optimizer.step()
    optimizer.zero_grad()


def with_huygens(controller, folder, name, steps, spare, parallelism="fsdp", size="0.1 M"):
    _prepare()
    (progress := ProgressLog(folder, name)).note("started")
    world = init_process_group(controller, spare=spare)
    progress.note("assigned", rank=world.rank)
    model, optimizer = model_and_optimizer(parallelism, size)
    with Job(world, model, optimizer, checkpoints=folder / "saved") as job:
        for _ in job.batches(range(1000), steps):
            with job.attempt():
                _wait_for_turn(progress, job.step)
                step(model, optimizer, size)
                progress.note("stepped", rank=job.rank, step=job.step)


def _wait_for_turn(progress, step):
    """Blocks of steps alternate with another job's, so that both see the machine at the same speed."""
    if step % BLOCK_STEPS == 0:
        progress.wait_at_gate(step)


def with_plain_gloo(folder, name, rank, ranks, steps, parallelism, size):
    _prepare()
    progress = ProgressLog(folder, name)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=ranks)
    model, optimizer = model_and_optimizer(parallelism, size)
    for number in range(steps):
        _wait_for_turn(progress, number)
        step(model, optimizer, size)
        progress.note("stepped", rank=rank, step=number + 1)


def with_torchrun(folder, name, steps, interval, timeout_s, size):
    """FSDP2, saved in the background. The short timeout begins after the first step, which is slow."""
    _prepare()
    progress, first, saving = ProgressLog(folder, name), 0, None
    dist.init_process_group("gloo")
    saver = dist.new_group()
    model, optimizer = model_and_optimizer("fsdp", size)
    if saved := sorted(Path(folder).glob("step-*/.metadata")):
        state = dict(enumerate(get_state_dict(model, optimizer)))
        dcp.load(state, checkpoint_id=saved[-1].parent)
        set_state_dict(model, optimizer, model_state_dict=state[0], optim_state_dict=state[1])
        first = int(saved[-1].parent.name.removeprefix("step-"))
    progress.note("started")
    for number in range(first + 1, steps + 1):
        _wait_for_turn(progress, number - 1)
        step(model, optimizer, size)
        if number == first + 1:
            for each in (dist.group.WORLD, saver, model.places.device_mesh.get_group()):
                dist.distributed_c10d._set_pg_timeout(timedelta(seconds=timeout_s), each)
        if number % interval == 2:  # early in a block, so that it is written within it
            began = time.monotonic()
            if saving:
                saving.result()
            state = dict(enumerate(get_state_dict(model, optimizer)))
            saving = dcp.async_save(state, checkpoint_id=f"{folder}/step-{number:09}", process_group=saver)
            progress.note("saved", seconds=time.monotonic() - began)
        progress.note("stepped", rank=dist.get_rank(), step=number)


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
    _server = LighthouseServer(address, min_replicas=1, **tuning)
    time.sleep(3600)


def with_torchft(lighthouse_address, addresses, folder, name, rank, timeout_s, size):
    """HSDP, the only sharding in which torchft survives a loss: two replicas, of two shards each."""
    _prepare()
    socket.gethostname = lambda: addresses[rank]  # the namespaces share one name
    import torchft

    progress, (replica, shard) = ProgressLog(folder, name), divmod(rank, 2)
    own_store = dist.TCPStore(addresses[2 * replica], 29500, is_master=not shard, wait_for_workers=False)
    dist.init_process_group("gloo", store=dist.PrefixStore("shards", own_store), rank=shard, world_size=2)
    model, optimizer = model_and_optimizer("fsdp", size)
    timeouts = {"timeout": timedelta(seconds=timeout_s)} if timeout_s else {}
    manager = torchft.Manager(
        torchft.ProcessGroupGloo(**timeouts),
        lambda state: (model.load_state_dict(state[0]), optimizer.load_state_dict(state[1])),
        lambda: (model.state_dict(), optimizer.state_dict()),
        min_replica_size=1,
        rank=shard,
        world_size=2,
        store_addr=addresses[2 * replica],
        store_port=29500,
        lighthouse_addr=f"http://{lighthouse_address}",
        replica_id=str(replica),
        hostname=addresses[rank],
        init_sync=False,
        **timeouts,
    )
    for each in (*model.layers.layers, model):
        each.set_all_reduce_hook(lambda gradients: manager.allreduce(gradients).wait())
    stepper = torchft.Optimizer(manager, optimizer)
    progress.note("started")
    while True:
        _wait_for_turn(progress, before := manager.current_step())
        if before == 1:  # a replica that has lost a shard has to end, or the other gets no quorum
            dist.distributed_c10d._set_pg_timeout(timedelta(seconds=timeout_s))
        stepper.zero_grad()
        backward(model, size)
        stepper.step()
        if manager.current_step() > before:
            progress.note("stepped", rank=rank, step=manager.current_step())


if __name__ == "__main__":
    with_torchrun(**json.loads(sys.argv[1]))
