"""Trains a small transformer to add, on generated data, and survives the loss of a host.

    huygens migrate --ranks 4                                        # on any host of the mesh
    huygens run examples/train_transformer.py CONTROLLER             # on four others
    huygens run --spares 1 examples/train_transformer.py CONTROLLER  # on any number more

The four lines marked below are all that migration changes. It also saves every 100 steps, and resumes if it
is started again. show_migration.py runs it all on this machine.
"""

import argparse
import hashlib
import sys

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from huygens import HuygensError
from huygens.migration import Job, init_process_group

DIGITS, LENGTH = 10, 16


class Transformer(nn.Module):
    def __init__(self, width: int = 64, layers: int = 2) -> None:
        super().__init__()
        self.digits, self.places = nn.Embedding(DIGITS, width), nn.Parameter(torch.randn(LENGTH, width))
        layer = nn.TransformerEncoderLayer(
            width, 4, 4 * width, dropout=0.1, batch_first=True, norm_first=True
        )
        self.layers = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)
        self.head = nn.Linear(width, DIGITS)

    def forward(self, digits: torch.Tensor) -> torch.Tensor:
        scores: torch.Tensor = self.head(self.layers(self.digits(digits) + self.places))
        return scores.transpose(1, 2).contiguous()


def sums() -> TensorDataset:
    """Each digit is to be added to the one before it, modulo 10."""
    digits = torch.randint(DIGITS, (4096, LENGTH), generator=torch.Generator().manual_seed(0))
    return TensorDataset(digits, (digits + digits.roll(1, 1)) % DIGITS)


def fingerprint(model: nn.Module) -> str:
    whole = (
        each.full_tensor() if isinstance(each, DTensor) else each for each in model.state_dict().values()
    )
    return hashlib.sha256(b"".join(each.cpu().numpy().tobytes() for each in whole)).hexdigest()[:16]


def parallelize(model: Transformer, parallelism: str, device: str) -> nn.Module:
    if parallelism == "ddp":
        return nn.parallel.DistributedDataParallel(model)
    size = torch.distributed.get_world_size()
    shape = {"replicas": size // 2, "shards": 2} if parallelism == "hsdp" else {"shards": size}
    mesh = init_device_mesh(device, tuple(shape.values()), mesh_dim_names=tuple(shape))
    for each in (*model.layers.layers, model):
        fully_shard(each, mesh=mesh)
    return model


def train(controller: str, parallelism: str, device: str, steps: int, checkpoints: str, spare: bool) -> None:
    world = init_process_group(controller, "nccl" if device == "cuda" else "gloo", spare=spare)  # 1
    torch.manual_seed(0)
    model, data = parallelize(Transformer().to(device), parallelism, device), sums()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    loader = DataLoader(data, 16, sampler=DistributedSampler(data))
    torch.manual_seed(1 + world.rank)
    with Job(world, model, optimizer, scheduler, checkpoints=checkpoints) as job:  # 2
        for digits, answers in job.batches(loader, steps):  # 3
            with job.attempt():  # 4
                loss = nn.functional.cross_entropy(model(digits.to(device)), answers.to(device))
                torch.autograd.backward(loss)
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
                if job.rank == 0 and job.step % 100 == 0:
                    job.save()
                if job.step % 25 == 0:
                    print(f"rank {job.rank}, step {job.step}: loss {loss.item():.3f}", flush=True)
        print(f"rank {job.rank} has finished, with weights {fingerprint(model)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("controller", metavar="HOST[:PORT]", help="where `huygens migrate` runs")
    parser.add_argument("--parallelism", choices=["fsdp", "hsdp", "ddp"], default="fsdp")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--checkpoints", default="checkpoints", metavar="DIR")
    parser.add_argument("--spare", action="store_true")
    try:
        train(**vars(parser.parse_args()))
    except (HuygensError, ValueError) as error:
        sys.exit(f"train_transformer: {error}")
