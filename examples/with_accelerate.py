"""Accelerate's DDP under migration: huygens run examples/with_accelerate.py CONTROLLER FOLDER"""

import os
import sys

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, DistributedSampler
from train_transformer import Transformer, fingerprint, sums

from huygens.migration import Job, init_process_group

STEPS = 20


def train(controller: str, checkpoints: str) -> str:
    has_gpu = torch.cuda.is_available()
    world = init_process_group(controller, "nccl" if has_gpu else "gloo")
    os.environ.setdefault("MASTER_ADDR", "unused")  # Accelerate asks for it, and then takes the group above
    accelerator = Accelerator(cpu=not has_gpu)
    torch.manual_seed(0)
    model, data = Transformer(), sums()
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS * world.size)
    model, optimizer, scheduler = accelerator.prepare(model, optimizer, scheduler)
    loader = DataLoader(data, 16, sampler=DistributedSampler(data))  # a prepared one would run collectives
    scalers = [accelerator.scaler] if accelerator.scaler else []
    with Job(world, model, optimizer, scheduler, *scalers, checkpoints=checkpoints) as job:
        for batch in job.batches(loader, STEPS):
            with job.attempt():
                digits, answers = (each.to(accelerator.device) for each in batch)
                accelerator.backward(torch.nn.functional.cross_entropy(model(digits), answers))
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
        return fingerprint(model)


if __name__ == "__main__":
    print(train(*sys.argv[1:]))
