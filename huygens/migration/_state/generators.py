"""The global random generators of Python, NumPy and torch."""

import contextlib
import random
import zlib
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import torch

Seeds = tuple[int, int, int]  # for Python, NumPy and torch


class GeneratorStates(msgspec.Struct, array_like=True):
    python: tuple[int, tuple[int, ...], float | None]
    numpy: tuple[str, bytes, int, int, float]
    torch: bytes
    cuda: bytes | None

    def seeds(self) -> Seeds:
        """Each follows from its own generator, which a trainer may have seeded differently on each rank."""
        numpy = zlib.crc32(self.numpy[1], self.numpy[2])
        return hash(self.python[1]) % (1 << 32), numpy, zlib.crc32(self.torch + (self.cuda or b""))


def derive(seeds: Seeds, number: int) -> Seeds:
    """Other seeds for each number. The constants are SplitMix64's."""

    def mix(seed: int) -> int:
        value = (seed + (number + 1) * 0x9E3779B97F4A7C15) % (1 << 64)
        value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % (1 << 64)
        return (value ^ value >> 27) * 0x94D049BB133111EB % (1 << 64) >> 2

    return mix(seeds[0]), mix(seeds[1]), mix(seeds[2])


class Generators:
    def __init__(self, gpu: torch.device | None) -> None:
        self._cuda = torch.cuda.default_generators[gpu.index] if gpu else None

    def states(self) -> GeneratorStates:
        numpy: Any = np.random.get_state()  # noqa: NPY002 (the one that trainers' code uses)
        return GeneratorStates(
            random.getstate(),
            (numpy[0], numpy[1].tobytes(), *numpy[2:]),
            torch.get_rng_state().numpy().tobytes(),
            self._cuda.get_state().numpy().tobytes() if self._cuda else None,
        )

    def restore(self, states: GeneratorStates) -> None:
        random.setstate(states.python)
        name, keys, *rest = states.numpy
        numpy: Any = name, np.frombuffer(keys, np.uint32).tolist(), *rest
        np.random.set_state(numpy)  # noqa: NPY002
        torch.set_rng_state(torch.frombuffer(bytearray(states.torch), dtype=torch.uint8))
        if self._cuda and states.cuda:
            self._cuda.set_state(torch.frombuffer(bytearray(states.cuda), dtype=torch.uint8))

    def seed(self, seeds: Seeds) -> None:
        random.seed(seeds[0])
        np.random.seed(seeds[1] % (1 << 32))  # noqa: NPY002
        torch.default_generator.manual_seed(seeds[2])
        if self._cuda:
            self._cuda.manual_seed(seeds[2])

    @contextlib.contextmanager
    def preserved(self) -> Iterator[None]:
        states = self.states()
        try:
            yield
        finally:
            self.restore(states)
