"""The process groups that a trainer sees. They last through every move, and pass each call on."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from types import SimpleNamespace
from typing import Any, Protocol

import torch
import torch.distributed as dist

from huygens.migration._backend.generation import Generation, GroupSpec
from huygens.migration._backend.operations import OPERATIONS, Call, Operation
from huygens.migration._backend.setup_log import SetupLog
from huygens.migration._errors import MigrationError

BACKEND = "huygens"


class Phase(Enum):
    SETUP = auto()  # with the other ranks, before the first batch
    REPLAY = auto()  # a spare's set-up, alone
    BETWEEN = auto()  # in the loop, outside of an attempt
    ATTEMPT = auto()
    AFTER = auto()


class Member(Protocol):
    rank: int
    size: int
    uses_gpu: bool
    groups: list[GroupSpec]  # that each generation forms

    @property
    def generation(self) -> Generation: ...


class Collectives:
    """Decides what becomes of a call, by how far the trainer has come."""

    def __init__(self, member: Member, setup: SetupLog, on_destroy: Callable[[], None]) -> None:
        self.phase = Phase.SETUP if setup.shared is None else Phase.REPLAY
        self.answer_locally: Callable[[Call], dist.Work] | None = None
        self.is_for_temporaries: Callable[[], bool] = bool
        self.on_destroy, self._member, self._setup = on_destroy, member, setup

    def new_group(self, name: str, ranks: Sequence[int]) -> "Group | None":
        if self.phase not in (Phase.SETUP, Phase.REPLAY):
            raise MigrationError(
                "make every process group before the first batch, where a spare makes it too"
            )
        if self._member.rank not in ranks:
            return None
        self._member.groups.append(spec := GroupSpec(name, tuple(ranks), self._member.uses_gpu))
        if self.phase == Phase.SETUP:
            self._member.generation.meet(spec)
            self._member.generation.form(spec)
        return Group(self, name, ranks.index(self._member.rank), len(ranks))

    def start(self, group: str, call: Call) -> dist.Work:
        if self.answer_locally:
            return self.answer_locally(call)
        if self.phase == Phase.REPLAY:
            return self._setup.replay(call)
        if self.phase == Phase.BETWEEN:
            raise MigrationError(
                f"{call.operation.name} is called outside of `with job.attempt():`, where a lost rank could "
                "not be recovered from. Put the whole body of the loop in that block"
            )
        generation = self._member.generation
        work = generation.start(group, call, call.operation.name, is_private=self.is_for_temporaries())
        return self._setup.record(call, work, generation.confirm) if self.phase == Phase.SETUP else work


class Group(dist.ProcessGroup):
    """It has a method for each operation. The names in camel case are those that torch's C++ calls."""

    def __init__(self, collectives: Collectives, name: str, rank: int, size: int) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg]
        self._collectives, self._name, self._description = collectives, name, ""

    def getBackendName(self) -> str:
        return BACKEND

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def new_group(self, ranks: Sequence[int], group_name: str, **_: Any) -> "Group | None":
        """Torch asks the default group first, so groups that name another backend come here too."""
        return self._collectives.new_group(group_name, ranks)

    def _get_backend(self, device: torch.device) -> Any:
        """Torch asks it what it supports."""
        return SimpleNamespace(name=self.getBackendName, supports_coalescing=False, supports_splitting=False)

    def shutdown(self) -> None:
        if self is dist.group.WORLD:
            self._collectives.on_destroy()


def _method(operation: Operation) -> Callable[..., dist.Work]:
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def start(self: Group, *arguments: Any, **keywords: Any) -> dist.Work:
        return self._collectives.start(self._name, Call(operation, arguments, keywords))

    method: Callable[..., dist.Work] = start
    return method


for _operation in OPERATIONS.values():
    setattr(Group, _operation.method, _method(_operation))
