"""The state that a trainer names: the model, the optimiser and whatever else has a state_dict."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch.distributed.fsdp import FSDPModule
from torch.nn.parallel import DistributedDataParallel

from huygens.migration._errors import MigrationError
from huygens.migration._state import checks, checksums
from huygens.migration._state.buffers import Buffers
from huygens.migration._state.capture import Capture, Sampler
from huygens.migration._state.leaves import leaves
from huygens.migration._state.packing import Packed, pack, unpack
from huygens.migration._state.sharded_modules import ShardedModule
from huygens.migration._state.shards import Meshes, local
from huygens.migration._state.snapshot import Header

_SMALL_BYTES = 64 << 10


class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


def _unwrapped(module: Any) -> Any:
    """So that a checkpoint has the same names with and without DDP."""
    return module.module if isinstance(module, DistributedDataParallel) else module


def _holder(stateful: Any) -> Any:
    """What is asked for its state."""
    modules = list(stateful.modules()) if isinstance(stateful, torch.nn.Module) else []
    is_sharded = any(isinstance(each, FSDPModule) for each in modules) or (
        modules and Meshes(stateful.parameters())
    )
    return ShardedModule(stateful) if is_sharded else stateful


def _is_small(state: Any) -> bool:
    packed = pack(state)
    size = len(packed.structure) + sum(each.nbytes for each in packed.tensors)
    return size <= _SMALL_BYTES and not Meshes(packed.tensors)


def _is_plain(stateful: Any) -> bool:
    """Whether it is neither a module nor an optimiser."""
    return not isinstance(stateful, torch.optim.Optimizer | torch.nn.Module | ShardedModule)


def _state_dict(stateful: Any) -> Any:
    if _is_plain(stateful):
        return unpack(
            *pack(stateful.state_dict(), lambda each: each.clone() if each.nbytes <= _SMALL_BYTES else each)
        )
    has_keep_vars = type(stateful).state_dict is torch.nn.Module.state_dict
    return stateful.state_dict(keep_vars=True) if has_keep_vars else stateful.state_dict()


class TrainingState:
    def __init__(
        self,
        model: torch.nn.Module,
        others: Sequence[Stateful],
        ddps: Sequence[Any] | None,
        gpu: torch.device | None = None,
    ) -> None:
        """`ddps` is None in a job without torch.distributed. `gpu` counts if no parameter is on one."""
        checks.check_kinds(model, others, has_world=ddps is not None)
        self.model, self.others, self._ddps = _unwrapped(model), [*map(_unwrapped, others)], ddps or ()
        self.names = ["the model", *(type(each).__name__ for each in self.others)]
        self._holders = [_holder(each) for each in (self.model, *self.others)]
        self._sharded = [each for each in self._holders if isinstance(each, ShardedModule)]
        saved = self._holders[0].state_dict()  # first, since that reshards the parameters
        self.optimizers = checks.saved_optimizers(others)
        self._roots = [each for each in (self.model, *self.others) if isinstance(each, torch.nn.Module)]
        self.modules = {
            name: module
            for index, root in enumerate(self._roots)
            for name, module in root.named_modules(prefix=str(index))
        }
        owned = {id(each) for root in self._roots for each in root.parameters()}
        optimized = (
            each for one in self.optimizers for group in one.param_groups for each in group["params"]
        )
        self._loose = [each for each in optimized if id(each) not in owned]  # such as a learned temperature
        self.buffers, self.meshes = Buffers(self.modules), Meshes(self.parameters())
        self.gpu = next((each.device for each in self.parameters() if each.is_cuda), gpu)
        self._has_world, self._sampler = ddps is not None, Sampler(())
        layout = [(name, each.shape, each.dtype) for name, each in saved.items() if torch.is_tensor(each)]
        self.digest = hashlib.blake2b(repr((layout, self.names[1:])).encode()).hexdigest()[:16]

    def parameters(self) -> list[torch.Tensor]:
        """Found anew each time, since FSDP2 swaps them. A shared one comes more than once."""
        owned = [
            each
            for module in self.modules.values()
            for each in module._parameters.values()
            if each is not None
        ]
        return owned + self._loose

    def are_buffers_broadcast(self) -> bool:
        """Whether the next forward pass starts by overwriting them all with rank 0's."""
        wrapped = (each.module for each in self._ddps if each.will_sync_module_buffers())
        return set(self._roots) <= set(wrapped) and all(
            each.process_group is torch.distributed.group.WORLD for each in self._ddps
        )

    def _groups(self, parameters: list[torch.Tensor]) -> list[list[list[int]]]:
        indexes = {id(each): index for index, each in enumerate(parameters)}
        try:
            return [
                [[indexes[id(each)] for each in group["params"]] for group in optimizer.param_groups]
                for optimizer in self.optimizers
            ]
        except KeyError:
            raise MigrationError(
                "an optimiser has gained a parameter that is in none of the job's modules"
            ) from None

    def capture(self) -> Capture:
        model, *others = map(_state_dict, self._holders)
        state = {"model": model, "others": others}
        parameters, copies = self.parameters(), self.buffers.save()
        state["extras"] = {
            "training": [each.training for each in self.modules.values()],
            "requires_grad": [each.requires_grad for each in parameters],
            "has_grad": [each.grad is not None for each in parameters],
            "groups": (groups := self._groups(parameters)),
            "syncs_buffers": [each.require_forward_param_sync for each in self._ddps],
            "fsdp": [each.switches() for each in self._sharded],
            "parameters": self._loose,
            "buffers": self.buffers.live(),
            "gradients": self._lasting_gradients(parameters, groups),
        }
        packed = pack(state, (lambda each: copies.get(id(each), each)) if copies else None)
        plain = (own for holder, own in zip(self._holders[1:], others, strict=True) if _is_plain(holder))
        large = [
            each
            for own in plain
            for _, each in leaves(own)
            if torch.is_tensor(each) and each.nbytes > _SMALL_BYTES
        ]
        if not self._sampler.fits(parameters + large):
            self._sampler = Sampler(parameters + large)
        return Capture(packed, self._sampler, self.gpu)

    def _lasting_gradients(
        self, parameters: list[torch.Tensor], groups: list[list[list[int]]]
    ) -> dict[int, torch.Tensor]:
        """No optimiser clears those of a parameter that none has. They count when gradients are clipped."""
        if not self._has_world or not groups or all(each.grad is None for each in parameters):
            return {}
        cleared = {id(parameters[each]) for one in groups for group in one for each in group}
        return {
            index: each.grad
            for index, each in enumerate(parameters)
            if each.grad is not None and id(each) not in cleared
        }

    def own_states(self) -> dict[int, Any]:
        """Those of the small objects, by index. They go with each vote, so they may differ between ranks."""
        plain = (
            (index, each) for index, each in enumerate(self.others) if self._has_world and _is_plain(each)
        )
        return {index: state for index, each in plain if _is_small(state := each.state_dict())}

    def load_own_states(self, states: dict[int, Any]) -> None:
        for index, state in states.items():
            self.others[index].load_state_dict(state)

    def checksums(self, capture: Capture) -> list[int]:
        """Two for each of `names`: of its tensors but for buffers, and of its other values."""
        state, sums = unpack(*capture.packed), []
        parameters = {id(each) for each in self.parameters()}
        own = self.own_states()
        shared = [None if index in own else each for index, each in enumerate(state["others"])]
        for owner, part in zip((self.model, *self.others), (state["model"], *shared), strict=True):
            tensors, values = {}, {}
            for path, each in leaves(part):
                if not isinstance(each, torch.Tensor):
                    values[path] = each
                elif id(each) in parameters or not isinstance(owner, torch.nn.Module):
                    tensors[path] = each
            if owner is self.model:
                tensors |= {
                    (index,): each
                    for index, each in enumerate([*self._loose, *state["extras"]["gradients"].values()])
                }
            sums += [checksums.of_state(tensors), checksums.of_state(values)]
        return sums

    @staticmethod
    def copied_on_load(header: Header) -> frozenset[int]:
        """The indexes of the tensors that `load` keeps no reference to."""
        marks = [slice(index) for index in range(len(header.specs))]
        model = unpack(header.structure, marks)["model"]
        return frozenset(each.stop for each in model.values() if isinstance(each, slice))

    @torch.no_grad()
    def load(self, packed: Packed) -> None:
        """An optimiser keeps the tensors that it is given."""
        state, own_ids = unpack(*packed), set(map(id, self.parameters()))
        unchanged = [name for name, each in state["model"].items() if id(each) in own_ids]
        if extras := state.get("extras"):
            self.buffers.load(
                extras["buffers"], may_shrink=bool(self._ddps)
            )  # first, in case one has another shape
        for name in unchanged:
            del state["model"][name]
        self._holders[0].load_state_dict(state["model"], strict=not unchanged)
        parameters = self.parameters()
        for each in parameters:
            each.grad = None
        if extras:
            self._load_extras(extras, parameters)
        for other, own, name in zip(self._holders[1:], state["others"], self.names[1:], strict=True):
            kinds = Counter(each.dtype for _, each in leaves(own) if isinstance(each, torch.Tensor))
            other.load_state_dict(own)
            if isinstance(other, torch.amp.GradScaler) and other.is_enabled():
                other._per_optimizer_states.clear()  # which say how far the interrupted step had come
            loaded = leaves(other.state_dict()) if isinstance(other, torch.optim.Optimizer) else None
            if loaded and kinds != Counter(
                each.dtype for _, each in loaded if isinstance(each, torch.Tensor)
            ):
                raise MigrationError(
                    f"load_state_dict of {name} changes the types of its tensors, so it cannot be restored"
                )

    def _load_extras(self, extras: dict[str, Any], parameters: list[torch.Tensor]) -> None:
        for module, is_training in zip(self.modules.values(), extras["training"], strict=False):
            module.training = is_training
        for each, is_trained, has_grad in zip(
            parameters, extras["requires_grad"], extras["has_grad"], strict=True
        ):
            each.requires_grad_(is_trained)
            each.grad = torch.zeros_like(each) if has_grad else None
        for optimizer, groups in zip(self.optimizers, extras["groups"], strict=True):
            first = optimizer.param_groups[0]  # its settings are about to be loaded
            optimizer.param_groups[:] = [
                first | {"params": [parameters[each] for each in group]} for group in groups
            ]
        for ddp, syncs in zip(self._ddps, extras["syncs_buffers"], strict=False):
            ddp.require_forward_param_sync = syncs
        for module, switches in zip(self._sharded, extras["fsdp"], strict=False):
            module.set_switches(switches)
        for each, value in zip(self._loose, extras["parameters"], strict=True):
            local(each).copy_(local(value))
        for index, gradient in extras["gradients"].items():
            parameters[index].grad = gradient
