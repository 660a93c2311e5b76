"""Reads and writes a sharded module's state without its state_dict, whose hooks may gather the shards."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.distributed.fsdp import FSDPModule

from huygens.migration._state.shards import local

_WRAPPERS = "_checkpoint_wrapped_module", "_orig_mod"  # which a checkpoint's names leave out
_EXTRA = "_extra_state"
_GROUP_SWITCHES = "reduce_grads", "all_reduce_grads", "reshard_after_backward"


class ShardedModule:
    def __init__(self, root: torch.nn.Module) -> None:
        self._modules = [
            ("".join(f"{each}." for each in name.split(".") if each and each not in _WRAPPERS), module)
            for name, module in root.named_modules(remove_duplicate=False)
        ]
        self._fsdp = [each for each in root.modules() if isinstance(each, FSDPModule)]
        self._with_extra = [
            (prefix + _EXTRA, module)
            for prefix, module in self._modules
            if type(module).get_extra_state is not torch.nn.Module.get_extra_state
        ]

    def _tensors(self) -> Iterator[tuple[str, torch.Tensor]]:
        for each in self._fsdp:
            each.reshard()  # a pass without backward leaves the root whole
        for prefix, module in self._modules:
            for name, tensor in (*module._parameters.items(), *module._buffers.items()):
                if tensor is not None and name not in module._non_persistent_buffers_set:
                    yield prefix + name, tensor

    def state_dict(self) -> dict[str, Any]:
        return dict(self._tensors()) | {name: module.get_extra_state() for name, module in self._with_extra}

    @torch.no_grad()
    def load_state_dict(self, state: dict[str, Any], strict: bool = True) -> None:
        for name, tensor in self._tensors():
            if strict or name in state:
                local(tensor).copy_(local(state[name]))
        for name, module in self._with_extra:
            module.set_extra_state(state[name])

    def switches(self) -> list[Any]:
        """FSDP2's settings that a trainer changes as it runs. They decide which collectives a pass makes."""
        return [
            (
                state._state_ctx.is_last_backward,
                None if state._auto_reshard_after_forward else _reshards(state),
                [[getattr(group, name) for name in _GROUP_SWITCHES] for group in state._fsdp_param_groups],
            )
            for state in (each._get_fsdp_state() for each in self._fsdp)
        ]

    def set_switches(self, switches: list[Any]) -> None:
        for module, (is_last_backward, reshards, groups) in zip(self._fsdp, switches, strict=True):
            state = module._get_fsdp_state()
            module.set_is_last_backward(is_last_backward)
            if (wanted := not state._is_root if reshards is None else reshards) != _reshards(state):
                module.set_reshard_after_forward(wanted, recurse=False)
            state._auto_reshard_after_forward = reshards is None
            for group, values in zip(state._fsdp_param_groups, groups, strict=True):
                vars(group).update(zip(_GROUP_SWITCHES, values, strict=True))


def _reshards(state: Any) -> bool:
    return any(each.post_forward_mesh_info is not None for each in state._fsdp_param_groups)
