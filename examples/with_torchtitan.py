"""TorchTitan 0.3 under migration, with its own options after these:

    huygens run --trainers 8 examples/with_torchtitan.py CONTROLLER FOLDER --module llama3 --config llama3_8b

Leave its own checkpoints, CUDA graphs, pipeline parallelism and gradient accumulation off.
"""

import sys
from typing import Any

import torch
from torchtitan.config import ConfigManager

from huygens.migration import Job, init_process_group


def train(controller: str, checkpoints: str, config: Any) -> Any:
    world = init_process_group(controller, "nccl" if torch.cuda.is_available() else "gloo")
    trainer = config.build()  # it takes the group above
    (model,) = trainer.model_parts
    with Job(
        world, model, *trainer.optimizers, *trainer.lr_schedulers, trainer, checkpoints=checkpoints
    ) as job:
        for batch in job.batches(trainer.dataloader, config.training.steps):
            with job.attempt():
                trainer.step += 1
                trainer.gc_handler.run(trainer.step)
                trainer.train_step(trainer.batch_generator([batch]))
    trainer.close()
    return model


if __name__ == "__main__":
    train(sys.argv[1], sys.argv[2], ConfigManager().parse_args(sys.argv[3:]))
