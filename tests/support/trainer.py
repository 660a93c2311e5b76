"""A trainer that has every kind of state, and logs its progress for a test."""

import hashlib
import json
import os
import random
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from huygens.migration import Job
from huygens.migration._checkpoints import lease


class ProgressLog:
    def __init__(self, folder, name):
        self._folder, self._name = Path(folder), name

    def note(self, what, **fields):
        with (self._folder / f"{self._name}.jsonl").open("a") as file:
            print(json.dumps({"what": what, "at": time.monotonic(), "pid": os.getpid(), **fields}), file=file)

    def wait_at_gate(self, step):
        """Waits at the step that the file `gate` names, so that the job never gets ahead of the test."""
        while step >= int((self._folder / "gate").read_text()):
            time.sleep(0.01)


class Noisy(Dataset):
    def __len__(self):
        return 84  # seven batches a rank, so that runs cross many epochs

    def __getitem__(self, index):
        noise = torch.randn(8) * random.random() + np.random.normal()  # noqa: NPY002
        return torch.arange(8.0).mul(index).sin() + noise / 10, index % 4


class Model(nn.Module):
    def __init__(self, ballast):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 96), nn.BatchNorm1d(96), nn.Dropout(0.2), nn.Linear(96, 96))
        self.head, self.rare_head = nn.Linear(96, 4), nn.Linear(96, 4)
        self.ballast = nn.Parameter(torch.linspace(-1, 1, ballast // 4))
        self.register_buffer("mean_weight", torch.zeros(()))  # updated after the optimiser's step

    def forward(self, inputs):
        hidden = self.body(inputs) * (1 + self.ballast.mean()) + self.mean_weight
        return (self.rare_head if random.random() < 0.2 else self.head)(hidden)


def fingerprint(model, optimizer):
    moments = [each for state in optimizer.state.values() for each in state.values()]
    digests = sorted(hashlib.sha256(each.cpu().numpy().tobytes()).digest() for each in moments)
    digests += [hashlib.sha256(each.cpu().numpy().tobytes()).digest() for each in model.state_dict().values()]
    return hashlib.sha256(b"".join(digests)).hexdigest()


def train(
    controller, folder, name, steps, ballast=64, spare=False, saved=None, saves=(), renew_s=None, **options
):
    """A short `renew_s` shortens the wait for the lease of a job that is known to be gone."""
    progress, saved = ProgressLog(folder, name), saved or folder / "saved"
    lease.RENEW_S = renew_s or lease.RENEW_S
    torch.set_num_threads(1)
    torch.manual_seed(0 if not spare else os.getpid())
    device = "cuda" if options.get("backend") == "nccl" else "cpu"
    model, data = Model(ballast).to(device), Noisy()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: np.cos(np.float32(step / 50)))
    progress.note("started")
    with Job(controller, model, optimizer, scheduler, checkpoints=saved, spare=spare, **options) as job:
        progress.note("assigned", rank=job.rank, step=job.step)
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(os.getpid() if spare else 1 + job.rank)
        loader = DataLoader(data, 4, sampler=DistributedSampler(data, job.world_size, job.rank))
        for inputs, labels in job.batches(loader, steps):
            progress.wait_at_gate(job.step)
            if job.step == 3:
                model.body[3].requires_grad_(False)
            nn.functional.cross_entropy(model(inputs.to(device)), labels.to(device)).backward()
            progress.note("computed", rank=job.rank, step=job.step)
            job.average_gradients()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
            model.mean_weight.lerp_(model.head.weight.detach().mean(), 0.5)
            if job.rank == 0 and job.step in saves:
                job.save()
            progress.note("stepped", rank=job.rank, step=job.step, drawn=torch.rand(()).item())
            torch.rand(os.getpid() % 7)  # as an evaluation on one rank might
            time.sleep(float((folder / "pause").read_text()))
        progress.note("finished", rank=job.rank, weights=fingerprint(model, optimizer))
