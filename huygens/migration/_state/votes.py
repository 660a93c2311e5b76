"""What the ranks tell each other at the end of each step. A step counts once a rank has all their votes."""

import io
from collections.abc import Hashable, Sequence
from enum import IntFlag, auto
from typing import Self

import msgspec
import torch

from huygens.migration._protocol import Replicas
from huygens.migration._state.data import Mark, Position
from huygens.migration._state.generators import GeneratorStates
from huygens.migration._state.snapshot import dumps


class Wish(IntFlag):
    """The first byte of a vote."""

    STOP = auto()  # for a planned move
    SAVE = auto()
    PREEMPTED = auto()
    PERIODIC = auto()  # a checkpoint is due
    NO_PERIODIC = auto()  # the last is still being written
    NO_SNAPSHOT = auto()  # the last is still being fetched, or another would cost too much
    LEAVING = auto()  # its loop has ended early


class RankState(msgspec.Struct, array_like=True):
    """What is one rank's own, at the start of a step."""

    digest: str  # of its model's layout
    generators: GeneratorStates
    position: Position
    buffers: bytes = b""  # those that change, unless the next pass takes rank 0's
    shared_buffers: bytes = b""  # rank 0's, for `average_gradients`
    others: bytes = b""  # the state of each small object, such as a scheduler


encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(RankState).decode


def upgraded(data: bytes, digest: str) -> bytes:
    """A rank's entry in a checkpoint, as a RankState. In version 1 it did not begin with the digest."""
    if isinstance(msgspec.msgpack.decode(data)[0], str):
        return data
    kinds = tuple[
        tuple[int, tuple[int, ...], float | None],
        tuple[str, bytes, int, int, float],
        bytes,
        bytes | None,
        int,
        int,
        int,
        bytes | None,
    ]
    python, numpy, cpu, cuda, epoch, seed, taken, loader = msgspec.msgpack.decode(data, type=kinds)
    mark = Mark(taken, 0, dumps(torch.load(io.BytesIO(loader), weights_only=True))) if loader else None
    position = Position((seed, seed, seed), epoch, taken, checksum=None, mark=mark)
    return encode(RankState(digest, GeneratorStates(python, numpy, cpu, cuda), position))


class Agreement(msgspec.Struct, frozen=True):
    """Which ranks have been seen to hold the same state."""

    parts: tuple[Replicas, ...]  # one for each checksum
    replicas: Replicas  # in all parts
    is_settled: bool = False  # before the first step, ranks that are no replicas may look alike
    has_moved: bool = False

    @classmethod
    def of(cls, checksums: list[list[int]]) -> Self:
        count = min(map(len, checksums))
        parts = tuple(_lowest_alike([each[part] for each in checksums]) for part in range(count))
        return cls(parts, _lowest_alike(list(map(tuple, checksums))))

    def refined(self, checksums: list[list[int]]) -> "Agreement":
        count = min(map(len, checksums))
        parts = tuple(
            _lowest_alike([(lowest, each[part]) for lowest, each in zip(before, checksums, strict=True)])
            for part, before in enumerate(self.parts[:count])
        )
        replicas = _lowest_alike(list(zip(self.replicas, map(tuple, checksums), strict=True)))
        return Agreement(parts, replicas, True, self.has_moved)

    def first_difference(self, later: "Agreement") -> tuple[int, int, int] | None:
        """The part, and two ranks that no longer agree in it."""
        for part, (before, after) in enumerate(zip(self.parts, later.parts, strict=False)):
            for rank, (lowest, now) in enumerate(zip(before, after, strict=True)):
                if lowest != now:
                    return part, lowest, rank
        return None


def _lowest_alike(values: Sequence[Hashable]) -> Replicas:
    first: dict[Hashable, int] = {}
    return tuple(first.setdefault(each, rank) for rank, each in enumerate(values))


class Votes(msgspec.Struct, frozen=True):
    step: int  # that begins with them
    generation: int
    ranks: list[bytes]  # each a RankState
    agreement: Agreement
    is_save_due: bool = False  # so a later generation writes it, if its writer is lost
