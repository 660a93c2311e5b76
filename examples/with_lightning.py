"""Lightning Fabric's DDP under migration: huygens run examples/with_lightning.py CONTROLLER FOLDER

Lightning's Trainer keeps its loop to itself, so a LightningModule's `training_step` is called from here.
"""

import os
import sys

import torch
from lightning import Fabric, LightningModule
from lightning.fabric.plugins.environments import TorchElasticEnvironment
from torch.utils.data import DataLoader, DistributedSampler
from train_transformer import Transformer, fingerprint, sums

from huygens.migration import Job, init_process_group

STEPS = 20


class Adder(LightningModule):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.model = Transformer()

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(self.model(batch[0]), batch[1])


def train(controller: str, checkpoints: str) -> str:
    world = init_process_group(controller, "nccl" if torch.cuda.is_available() else "gloo")
    os.environ.setdefault("GROUP_RANK", "0")  # so Fabric starts no processes, and takes the group above
    devices = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    fabric = Fabric(
        strategy="ddp", devices=devices, num_nodes=world.size // devices, plugins=TorchElasticEnvironment()
    )
    fabric.launch()
    torch.manual_seed(0)
    module, data = Adder(), sums()
    model, optimizer = fabric.setup(module, torch.optim.AdamW(module.parameters()))
    loader = DataLoader(data, 16, sampler=DistributedSampler(data))
    with Job(world, module, optimizer, checkpoints=checkpoints) as job:
        for batch in job.batches(loader, STEPS):
            with job.attempt():
                fabric.backward(model.training_step(fabric.to_device(batch)))
                optimizer.step()
                optimizer.zero_grad()
        return fingerprint(module)


if __name__ == "__main__":
    print(train(*sys.argv[1:]))
