"""Keeps DDP and FSDP2 in step on a spare and on the other ranks. It needs private parts of theirs."""

import sys
import weakref
from collections.abc import Iterable
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FSDPModule
from torch.nn.parallel import DistributedDataParallel

from huygens.migration._backend.operations import Call, Finished
from huygens.migration._backend.process_group import Collectives
from huygens.migration._errors import MigrationError

_PASS_ON = (
    "_backend/process_group.py",
    "torch/_dynamo/eval_frame.py",
    "torch/_ops.py",
    "torch/distributed/c10d_logger.py",
    "torch/distributed/distributed_c10d.py",
)
_MAKE_OUTPUTS = "torch/distributed/_functional_collectives.py", "_fully_shard/_fsdp_collectives.py"
_BACKWARD = "torch/autograd/graph.py"  # with no frame after it, so the caller is C++


class Wrappers:
    def __init__(self, collectives: Collectives) -> None:
        """Notes each DDP as it is made, since a job may be given only the module inside."""
        self._collectives, self._ddps = collectives, list[weakref.ref[Any]]()
        collectives.is_for_temporaries = self.is_for_temporaries
        self._hook = torch.nn.modules.module.register_module_module_registration_hook(self._note)

    def _note(self, module: torch.nn.Module, name: str, _: torch.nn.Module) -> None:
        if isinstance(module, DistributedDataParallel) and name == "module":
            self._ddps.append(weakref.ref(module))

    @property
    def ddps(self) -> list[Any]:
        return [ddp for each in self._ddps if (ddp := each()) is not None]

    def close(self) -> None:
        self._hook.remove()

    def is_for_temporaries(self) -> bool:
        """Whether the caller is code of torch's whose outputs are all dropped if the pass is interrupted.

        Those need no copy. DDP's buckets are among them, if `reset` can replace them.
        """
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code.co_filename.endswith(_PASS_ON):  # autograd's own threads have no more
            frame = frame.f_back
        if frame and frame.f_code.co_filename.endswith(_BACKWARD):
            return not any(each.find_unused_parameters for each in self.ddps)
        return frame is not None and frame.f_code.co_filename.endswith(_MAKE_OUTPUTS)

    def check(self) -> None:
        if any(each.static_graph for each in self.ddps):
            raise MigrationError(
                "DistributedDataParallel's static_graph cannot be migrated: its first step has collectives "
                "of its own, which a spare would run alone"
            )

    def reset(self, modules: Iterable[torch.nn.Module]) -> None:
        """Forgets a pass that was interrupted, and its gradients."""
        for module in modules:
            if isinstance(module, FSDPModule) and (state := module._get_fsdp_state())._is_root:
                module.reset_iter_state()
                groups = (group for each in state._state_ctx.all_states for group in each._fsdp_param_groups)
                for parameter in (each for group in groups for each in group.fsdp_params):
                    parameter.unsharded_accumulated_grad = None
                    if (unsharded := getattr(parameter, "_unsharded_param", None)) is not None:
                        unsharded.grad = None
        for each in self.ddps:
            self._rebuild_buckets(each.reducer)

    def _rebuild_buckets(self, reducer: Any) -> None:
        """DDP would do it in its second step, which on a spare is another step than on the other ranks.

        It then broadcasts the parameters' order and the buckets' sizes. Here those are in the model's order
        on every rank. They are reversed, as backward needs them for the reduction to overlap with it.
        """

        def reverse(call: Call) -> dist.Work:
            (tensor,) = call.outputs
            values = tensor if answered else tensor[:-1]  # the first ends with the number of buckets
            values.copy_(values.flip(0))
            answered.append(call)
            return Finished(call.outputs)

        answered: list[Call] = []
        self._collectives.answer_locally = reverse
        try:
            reducer._reset_state()
            reducer._push_all_rebuilt_params()
            reducer._rebuild_buckets()
        finally:
            self._collectives.answer_locally = None
