"""Records what the collectives of a trainer's set-up returned, for a spare that has to run it alone."""

import hashlib
import inspect
from collections.abc import Callable, Collection
from typing import Any

import msgspec
import torch
import torch.distributed as dist

from huygens.migration._backend.generation import as_tensor
from huygens.migration._backend.operations import Call, Finished
from huygens.migration._errors import MigrationError

_MAX_BYTES = 256 << 20
# These of torch's functions only spread a module's weights, which a spare gets with its state.
_SPREAD_WEIGHTS = {"_sync_module_states", "distribute_module", "parallelize_module", "_load_model_state_dict"}


class _Record(msgspec.Struct, array_like=True):
    name: str
    sizes: list[int]
    results: list[bytes] | None = None  # their digests; None for weights


class _Log(msgspec.Struct, array_like=True):
    records: list[list[_Record]] = []  # by rank
    results: dict[bytes, bytes] = {}  # by digest, since most ranks get the same


def _spreads_weights() -> bool:
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name not in _SPREAD_WEIGHTS:
        frame = frame.f_back
    return frame is not None


class _Recorded(Finished):
    def __init__(self, work: dist.Work, outputs: list[torch.Tensor], record: Callable[[], None]) -> None:
        super().__init__(outputs)
        self._work, self._record = work, [record]

    def wait(self, timeout: Any = None) -> bool:
        self._work.wait()
        while self._record:
            self._record.pop()()
        return True

    def is_completed(self) -> bool:
        return self._work.is_completed()

    def _source_rank(self) -> int:
        return self._work._source_rank()


class SetupLog:
    def __init__(self) -> None:
        self.shared: bytes | None = None  # every rank's
        self._own, self._results, self._bytes = list[_Record](), dict[bytes, bytes](), 0
        self._unrecorded: set[int] = set()  # storages

    def record(self, call: Call, work: dist.Work, confirm: Callable[[], None]) -> dist.Work:
        def keep() -> None:
            confirm()
            if self._bytes + sum(record.sizes) > _MAX_BYTES:
                self._unrecorded.update(each.untyped_storage().data_ptr() for each in outputs)
                return
            self._bytes, record.results = self._bytes + sum(record.sizes), []
            for each in outputs:
                data = each.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes()
                record.results.append(digest := hashlib.blake2b(data, digest_size=16).digest())
                self._results[digest] = data

        if not (outputs := call.outputs):
            return work
        self._own.append(record := _Record(call.operation.name, [each.nbytes for each in outputs]))
        recorded = _Recorded(work, outputs, confirm if _spreads_weights() else keep)
        if not call.operation.is_paired:
            recorded.wait()
        return recorded

    def share(self, rank: int, gather: Callable[[bytes], list[bytes]], state: Collection[int]) -> None:
        """`state`: the storages of the tensors that the job moves."""
        if not self._unrecorded <= set(state):
            raise MigrationError(
                f"the collectives before the first batch return over {_MAX_BYTES >> 20} MB that is not the "
                "job's state, and a spare could not repeat them: read such data from a file on every rank"
            )
        rows = gather(msgspec.msgpack.encode(self._own))
        log, first = (
            _Log([msgspec.msgpack.decode(each, type=list[_Record]) for each in rows]),
            dict[bytes, int](),
        )
        for owner, records in reversed(list(enumerate(log.records))):
            first |= {digest: owner for each in records for digest in each.results or ()}
        own = {digest: data for digest, data in self._results.items() if first[digest] == rank}
        for row in gather(msgspec.msgpack.encode(own)):
            log.results |= msgspec.msgpack.decode(row, type=dict[bytes, bytes])
        self.shared, self._own, self._results = msgspec.msgpack.encode(log), [], {}

    def load(self, shared: bytes, rank: int) -> None:
        log = msgspec.msgpack.decode(shared, type=_Log)
        self.shared, self._own, self._results = shared, log.records[rank][::-1], log.results

    @torch.no_grad()
    def replay(self, call: Call) -> dist.Work:
        if not (outputs := call.outputs):
            return Finished([])
        name, record = call.operation.name, self._own.pop() if self._own else _Record("nothing", [])
        if (name, [each.nbytes for each in outputs]) != (record.name, record.sizes):
            if name == record.name == "broadcast":  # its source sends an object of its own, and keeps that
                return Finished(outputs)
            raise MigrationError(
                f"this spare's set-up calls {name} where its rank's first process called {record.name}, or "
                "with other sizes. The collectives before the first batch must be the same in every run"
            )
        for output, digest in zip(outputs, record.results or (), strict=False):
            if output.numel():
                output.copy_(as_tensor(self._results[digest]).view(output.dtype).view(output.shape))
        if record.results is None and call.operation.overwrites:
            for output in outputs:
                output.zero_()
        return Finished(outputs)
