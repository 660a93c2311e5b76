"""The state that is one rank's own: its random number generators, and its position in the data."""

import contextlib
import itertools
import random
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
import torch

from huygens.migration._group import as_bytes, as_tensor
from huygens.migration._protocol import MigrationError
from huygens.migration._replicated_state import dumps, loads

MAX_LOADER_BYTES = 1 << 20  # every rank gets a copy in every step
_T = TypeVar("_T")


class _RankSnapshot(msgspec.Struct, array_like=True):
    python: tuple[int, tuple[int, ...], float | None]
    numpy: tuple[str, bytes, int, int, float]
    torch: bytes
    cuda: bytes | None
    epoch: int
    seed: int
    taken: int
    loader: bytes | None


_decode = msgspec.msgpack.Decoder(_RankSnapshot).decode


class RankState(Generic[_T]):
    def __init__(self, loader: Iterable[_T], device: torch.device) -> None:
        self._loader: Any = loader
        self._cuda = device if device.type == "cuda" else None
        self._is_stateful = hasattr(loader, "state_dict") and hasattr(loader, "load_state_dict")
        self._epoch, self._seed, self._taken = -1, 0, 0
        self._batches: Iterator[_T] = iter(())
        self._last: tuple[bytes, _RankSnapshot] | None = None

    def next_batch(self) -> _T:
        for batch in self._batches:
            self._taken += 1
            return batch
        self._epoch, self._seed, self._taken = self._epoch + 1, int(torch.randint(1 << 62, ())), 1
        with self._starting_epoch():
            self._batches = iter(self._loader)
            for batch in self._batches:
                return batch
        raise MigrationError(
            f"the loader gave no batch in epoch {self._epoch}: it is empty, or can be read only once"
        )

    @contextlib.contextmanager
    def _starting_epoch(self) -> Iterator[None]:
        """A loader draws its order and its workers' seeds when an epoch starts, so that has its own seed."""
        loader = self._loader
        samplers = (
            getattr(loader, "sampler", None),
            getattr(getattr(loader, "batch_sampler", None), "sampler", None),
        )
        for each in (loader, *samplers, getattr(loader, "dataset", None)):
            if set_epoch := getattr(each, "set_epoch", None):
                set_epoch(self._epoch)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self._seed)
            yield

    def snapshot(self) -> bytes:
        numpy: Any = np.random.get_state()  # noqa: NPY002 (the one that trainers' code uses)
        loader = dumps(self._loader.state_dict()) if self._is_stateful and self._epoch >= 0 else None
        if loader and len(loader) > MAX_LOADER_BYTES:
            raise MigrationError(
                f"the loader's state_dict takes {len(loader):,} bytes, and the limit is 1 MB"
            )
        snapshot = _RankSnapshot(
            random.getstate(),
            (numpy[0], numpy[1].tobytes(), *numpy[2:]),
            as_bytes(torch.get_rng_state()),
            as_bytes(torch.cuda.get_rng_state(self._cuda)) if self._cuda else None,
            self._epoch,
            self._seed,
            self._taken,
            loader,
        )

        self._last = msgspec.msgpack.encode(snapshot), snapshot
        return self._last[0]

    def restore_rng(self, data: bytes) -> None:
        snapshot = self._last[1] if self._last and self._last[0] == data else _decode(data)
        random.setstate(snapshot.python)
        name, keys, *rest = snapshot.numpy
        numpy: Any = name, np.frombuffer(keys, np.uint32), *rest
        np.random.set_state(numpy)  # noqa: NPY002
        torch.set_rng_state(as_tensor(snapshot.torch))
        if self._cuda and snapshot.cuda:
            torch.cuda.set_rng_state(as_tensor(snapshot.cuda), self._cuda)

    def restore_loader(self, data: bytes) -> None:
        """A loader that cannot load a state is read again from the start of the epoch."""
        snapshot = _decode(data)
        self._epoch, self._seed, self._taken = snapshot.epoch, snapshot.seed, snapshot.taken
        if snapshot.epoch < 0:
            return
        with self._starting_epoch():
            if snapshot.loader:
                self._loader.load_state_dict(loads(snapshot.loader))
            self._batches = iter(self._loader)
            if (
                not snapshot.loader
                and sum(1 for _ in itertools.islice(self._batches, snapshot.taken)) < snapshot.taken
            ):
                raise MigrationError(
                    f"this loader has fewer than the {snapshot.taken} batches that the old rank's gave"
                )
