"""Reads a loader epoch after epoch, in a way that another process can take up at any batch.

The loader draws from the global generators under seeds of its own, so its batches do not depend on what the
trainer draws. A spare reads some of them again, and a checksum shows whether it got the same.
"""

import logging
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

import msgspec
from msgspec.structs import replace
from torch.utils.data import DataLoader

from huygens.migration._errors import MigrationError
from huygens.migration._state import checksums
from huygens.migration._state.generators import Generators, Seeds, derive
from huygens.migration._state.loader_attributes import LoaderAttributes
from huygens.migration._state.snapshot import dumps, loads

log = logging.getLogger("huygens.migration")

MAX_LOADER_BYTES = 1 << 20  # every rank gets a copy in every step
_BATCHES_PER_MARK = 8  # so at least that many are read again from a state_dict, and checked
_T = TypeVar("_T")


class Mark(msgspec.Struct, frozen=True, array_like=True):
    """A loader's state_dict, after some batches of the epoch."""

    taken: int
    checksum: int
    state: bytes


class Position(msgspec.Struct, frozen=True, array_like=True):
    seeds: Seeds  # of this epoch
    epoch: int = -1
    taken: int = 0  # in this epoch
    checksum: int | None = 0  # of those batches
    attributes: bytes = b""  # of the loader, when the epoch began
    first_state: bytes = b""  # its state_dict then, if a new iterator may not start afresh
    mark: Mark | None = None

    @property
    def place(self) -> tuple[int, int]:
        return self.epoch, self.taken


def _limited(data: bytes, what: str) -> bytes:
    if len(data) > MAX_LOADER_BYTES:
        raise MigrationError(f"{what} takes {len(data):,} bytes, and the limit is 1 MB")
    return data


class Data(Generic[_T]):
    def __init__(self, loader: Iterable[_T], generators: Generators, *, is_checked: bool) -> None:
        self.position = Position(generators.states().seeds())
        self._loader: Any = loader
        self._generators, self._is_checked, self._attributes = (
            generators,
            is_checked,
            LoaderAttributes(loader),
        )
        self._is_stateful = hasattr(loader, "state_dict") and hasattr(loader, "load_state_dict")
        self._batches: Iterator[_T] = iter(())
        self._next_mark: Mark | None = None

    def next_batch(self) -> _T:
        with self._generators.preserved():
            for batch in self._read():
                return batch
            self._begin_epoch()
            for batch in self._read():
                return batch
        raise MigrationError(
            f"the loader gave no batch in epoch {self.position.epoch}: it is empty, or can be read only once"
        )

    def _read(self) -> list[_T]:
        """The next batch, if the epoch has one."""
        position = self.position
        if position.taken:
            self._generators.seed(derive(position.seeds, position.taken))
        for batch in self._batches:
            taken, mark = position.taken + 1, position.mark
            checksum = checksums.of_batch(batch, position.checksum or 0) if self._is_checked else None
            if self._is_stateful and taken % _BATCHES_PER_MARK == 1:
                mark, self._next_mark = self._next_mark or mark, Mark(taken, checksum or 0, self._state())
            self.position = replace(position, taken=taken, checksum=checksum, mark=mark)
            return [batch]
        return []

    def _state(self) -> bytes:
        return _limited(dumps(self._loader.state_dict()), "the loader's state_dict")

    def _begin_epoch(self) -> None:
        changed = self._attributes.changed()
        self.position = Position(
            derive(self.position.seeds, 0),
            self.position.epoch + 1,
            attributes=_limited(dumps(changed), "the state of the loader's generators") if changed else b"",
            first_state=self._state()
            if self._is_stateful and not isinstance(self._loader, DataLoader)
            else b"",
        )
        self._open(b"")

    def _open(self, state: bytes) -> None:
        loader, self._next_mark = self._loader, None
        batch_sampler = getattr(loader, "batch_sampler", None)
        samplers = getattr(loader, "sampler", None), batch_sampler, getattr(batch_sampler, "sampler", None)
        for each in (loader, *samplers, getattr(loader, "dataset", None)):
            if set_epoch := getattr(each, "set_epoch", None):
                set_epoch(self.position.epoch)
        self._attributes.restart_workers()
        self._generators.seed(self.position.seeds)
        if state:
            loader.load_state_dict(loads(state))
        self._batches = iter(loader)

    def go_to(self, wanted: Position) -> None:
        with self._generators.preserved():
            if wanted.mark and self._is_stateful:
                if self._read_again(wanted, wanted.mark):
                    return
                log.warning(
                    "huygens: the loader's state_dict does not give the same batches again, as with random "
                    "draws in its workers or with prefetching. So the epoch's %d batches are read again",
                    wanted.taken,
                )
            if not self._read_again(wanted, None):
                raise MigrationError(
                    f"the loader does not give the same first {wanted.taken} batches of epoch {wanted.epoch} "
                    "as it did before. Make them depend only on the epoch and on seeded generators, or "
                    "give it a state_dict. To go on with other data, pass check_data=False to `batches`"
                )

    def _read_again(self, wanted: Position, mark: Mark | None) -> bool:
        self._attributes.restore(loads(wanted.attributes) if wanted.attributes else {})
        self.position = replace(
            wanted, taken=mark.taken if mark else 0, checksum=mark.checksum if mark else 0
        )
        if wanted.epoch < 0:
            self._batches = iter(())
            return True
        self._open(mark.state if mark else wanted.first_state)
        while self.position.taken < wanted.taken and self._read():
            pass
        is_same = self.position.taken == wanted.taken and wanted.checksum in (None, self.position.checksum)
        return is_same or not self._is_checked
