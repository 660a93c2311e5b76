"""Trains a small transformer to add, on generated data, and survives the loss of a host.

    huygens migrate --ranks 3                                  # on any host of the mesh
    python examples/train_transformer.py CONTROLLER            # on three others
    python examples/train_transformer.py CONTROLLER --spare    # on any number more

The four lines marked below are all that migration adds. It also saves every 100 steps, and resumes if it is
started again. show_migration.py runs it all on this machine.
"""

import argparse
import hashlib
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from huygens import HuygensError
from huygens.migration import Job  # 1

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
        return scores.transpose(1, 2)


def sums() -> TensorDataset:
    """Each digit is to be added to the one before it, modulo 10."""
    digits = torch.randint(DIGITS, (4096, LENGTH), generator=torch.Generator().manual_seed(0))
    return TensorDataset(digits, (digits + digits.roll(1, 1)) % DIGITS)


def fingerprint(model: nn.Module) -> str:
    weights = b"".join(each.numpy().tobytes() for each in model.state_dict().values())
    return hashlib.sha256(weights).hexdigest()[:16]


def train(controller: str, steps: int, checkpoints: str, spare: bool) -> None:
    torch.manual_seed(0)
    model, data = Transformer(), sums()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    with Job(controller, model, optimizer, scheduler, checkpoints=checkpoints, spare=spare) as job:  # 2
        torch.manual_seed(1 + job.rank)
        loader = DataLoader(data, 16, sampler=DistributedSampler(data, job.world_size, job.rank))
        for digits, answers in job.batches(loader, steps):  # 3
            loss = nn.functional.cross_entropy(model(digits), answers)
            torch.autograd.backward(loss)
            job.average_gradients()  # 4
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
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--checkpoints", default="checkpoints", metavar="DIR")
    parser.add_argument("--spare", action="store_true")
    try:
        train(**vars(parser.parse_args()))
    except (HuygensError, ValueError) as error:
        sys.exit(f"train_transformer: {error}")
