"""The methods of a process group, and which of their arguments they write to."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist


class Operation(NamedTuple):
    method: str
    name: str  # as users call it
    writes: bool = True  # to its first argument
    overwrites: bool = False  # all of it, without reading it
    is_paired: bool = False  # between two ranks, and so in no order with the collectives


OPERATIONS = {
    each.method: each
    for each in (
        Operation("allreduce", "all_reduce"),
        Operation("allreduce_coalesced", "all_reduce"),
        Operation("broadcast", "broadcast"),
        Operation("reduce", "reduce"),
        Operation("gather", "gather"),
        Operation("gather_single", "gather"),
        Operation("scatter", "scatter", overwrites=True),
        Operation("allgather", "all_gather", overwrites=True),
        Operation("allgather_coalesced", "all_gather", overwrites=True),
        Operation("all_gather_single", "all_gather", overwrites=True),
        Operation("all_gather_single_coalesced", "all_gather", overwrites=True),
        Operation("reduce_scatter", "reduce_scatter", overwrites=True),
        Operation("reduce_scatter_single", "reduce_scatter", overwrites=True),
        Operation("reduce_scatter_single_coalesced", "reduce_scatter", overwrites=True),
        Operation("alltoall", "all_to_all", overwrites=True),
        Operation("all_to_all_single", "all_to_all", overwrites=True),
        Operation("barrier", "barrier", writes=False),
        Operation("send", "send", writes=False, is_paired=True),
        Operation("recv", "recv", is_paired=True),
        Operation("recv_anysource", "recv", is_paired=True),
    )
}


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in tensors_in(each)]
    return [value] if isinstance(value, torch.Tensor) else []


def map_tensors(value: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    return change(value) if isinstance(value, torch.Tensor) else [map_tensors(each, change) for each in value]


class Call(NamedTuple):
    operation: Operation
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    @property
    def outputs(self) -> list[torch.Tensor]:
        return tensors_in(self.arguments[0]) if self.operation.writes else []

    def start(self, group: dist.ProcessGroup) -> Any:
        return getattr(group, self.operation.method)(*self.arguments, **self.keywords)


def wrap(backend: Any, kind: Any, device: torch.device) -> dist.ProcessGroup:
    """A backend's own methods have other names and arguments than a group's."""
    group = dist.ProcessGroup(backend.rank(), backend.size())  # type: ignore[call-arg]
    group._set_default_backend(kind)
    group._register_backend(device, kind, backend)
    return group


class Finished(dist.Work):
    """For a collective that needed no communication."""

    def __init__(self, outputs: list[torch.Tensor]) -> None:
        super().__init__()
        self._outputs = outputs

    def wait(self, timeout: Any = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def get_future(self) -> torch.futures.Future[Any]:
        future: torch.futures.Future[Any] = torch.futures.Future()
        future.set_result(self._outputs)
        return future
