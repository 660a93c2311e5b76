"""make bench-recipes: each framework's example on CPUs, with a rank killed and without."""

import functools
import importlib
import os
import sys
import tempfile
import types
from pathlib import Path
from unittest import mock

import torch
from torch.distributed.fsdp import FSDPModule

from benchmarks import report
from huygens.migration import Job, init_process_group
from support.parallel_trainer import fingerprint
from support.trainer import ProgressLog
from support.training import LocalRun

_FRAMEWORKS = "accelerate", "lightning", "torchtitan"


def _divide_by_sums(module, factor, set_factor=FSDPModule.set_gradient_divide_factor):
    """Gloo has no PREMUL_SUM."""
    module.set_force_sum_reduction_for_comms(True)
    set_factor(module, factor)


def _torchtitan_on_cpus():
    """It has no CPU mode. So its device, attention kernel, tokenizer and data are stand-ins."""
    from torchtitan.tools import utils

    utils.device_type, utils.device_module = "cpu", mock.MagicMock()
    utils.device_module.get_device_name.return_value = "cpu"
    utils.device_module.get_device_properties.return_value = types.SimpleNamespace(total_memory=1 << 30)
    utils.device_module.memory_stats.return_value, utils.device_module.device_count.return_value = {}, 1
    from torchtitan.models import llama3
    from torchtitan.models.common.attention import ScaledDotProductAttention
    from torchtitan.models.llama3.config_registry import llama3_debugmodel

    llama3.get_attention_config = lambda _: ScaledDotProductAttention.Config()
    config = llama3_debugmodel()
    config.training.local_batch_size, config.training.seq_len, config.training.steps = 2, 32, 8
    config.training.disable_cuda_graphs, config.training.mixed_precision_param = True, "float32"
    config.parallelism.spmd_backend = "partial_dtensor"  # its default needs a later torch
    FSDPModule.set_gradient_divide_factor = _divide_by_sums
    config.debug.seed, config.dump_folder = 0, tempfile.mkdtemp()

    def batches(dp_rank, **_):
        tokens = torch.randint(2000, (50, 2, 33), generator=torch.Generator().manual_seed(dp_rank))
        return [
            ({"input": each[:, :-1], "positions": torch.arange(32).repeat(2, 1)}, each[:, 1:])
            for each in tokens
        ]

    type(config.tokenizer).build, type(config.dataloader).build = mock.MagicMock(), staticmethod(batches)
    return config


def train(controller, folder, name, host, spare, framework):
    os.environ.update(LOCAL_RANK="0", OMP_NUM_THREADS="1")
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
    progress, options = (
        ProgressLog(folder, name),
        [_torchtitan_on_cpus()] if framework == "torchtitan" else [],
    )
    example = importlib.import_module(f"with_{framework}")

    class GatedJob(Job):
        def attempt(self):
            progress.note("stepped", rank=self.rank, step=self.step)
            progress.wait_at_gate(self.step)
            return super().attempt()

    example.Job, example.init_process_group = (
        GatedJob,
        functools.partial(init_process_group, host=host, spare=spare),
    )
    result = example.train(controller, folder / "saved", *options)
    weights = result if isinstance(result, str) else fingerprint(result, torch.optim.SGD(result.parameters()))
    progress.note("finished", rank=torch.distributed.get_rank(), weights=weights)


def _weights(framework, *, kills):
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalRun(Path(folder), "benchmarks.recipes:train", 2, framework=framework) as run,
    ):
        run.begin(spares=kills, gate=4)
        run.kill(*["a"] * kills)
        return run.finish()


if __name__ == "__main__":
    targets = report.Targets()
    for framework in sys.argv[1:] or _FRAMEWORKS:
        is_same = _weights(framework, kills=True) == _weights(framework, kills=False)
        targets.check(
            f"{framework}: weights after a kill", "the same", "the same" if is_same else "others", is_same
        )
    targets.finish()
