"""Remembers the timescales that the system clock has followed since boot. See docs/reference/formats.md.

Each gets one step on joining. The record is kept in both directories, so losing one does not allow another.
It also holds the baseline by which a pause is recognised, so that one is recognised across a restart.
"""

import functools
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from huygens.core.clock.servo import PauseBaseline
from huygens.core.protocol.messages import Line
from huygens.linux.run_dir import boot_id
from huygensd.storage import json_file
from huygensd.storage.tuning import STORAGE
from huygensd.threads import in_thread

_NAME = "joined.json"


_Whole = Annotated[int, Meta(ge=0, le=(1 << 63) - 1)]
_Timescale = Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]


class _StoredBaseline(msgspec.Struct):
    timescale: _Timescale
    raw_ns: _Whole
    mesh_ns: _Whole
    rate: Annotated[float, Meta(ge=-1, le=1)]


class _StepFile(msgspec.Struct, omit_defaults=True):
    version: Literal[1]
    boot_id: str
    timescales: list[_Timescale]
    baseline: _StoredBaseline | None = None


class StepState:
    def __init__(self, run_dir: Path, state_dir: Path) -> None:
        self._paths = run_dir / _NAME, state_dir / _NAME
        found = (json_file.read(path, _StepFile, "and is ignored") for path in self._paths)
        records = [each for each in found if each and each.boot_id == boot_id()]
        self.timescales = list(
            dict.fromkeys(int(each, 16) for record in records for each in record.timescales)
        )
        self._baseline = next((record.baseline for record in records if record.baseline), None)
        if records:
            self._save()  # one of the two may be missing

    @property
    def baseline(self) -> PauseBaseline | None:
        if not (kept := self._baseline):
            return None
        return PauseBaseline(int(kept.timescale, 16), Line(kept.raw_ns, kept.mesh_ns, kept.rate))

    def keep(self, baseline: PauseBaseline) -> None:
        line = baseline.line
        self._baseline = _StoredBaseline(f"{baseline.timescale:016x}", line.raw_ns, line.ns, line.rate)
        self._save()

    def add(self, timescale: int) -> None:
        self.timescales = [*self.timescales, timescale][-STORAGE.kept_timescales :]
        self._save()

    def _save(self) -> None:
        timescales = [f"{each:016x}" for each in self.timescales]
        data = msgspec.json.encode(_StepFile(1, boot_id(), timescales, self._baseline))
        json_file.write(self._paths[0], data)  # if one fails, the other serves
        in_thread(functools.partial(json_file.write, self._paths[1], data))  # a disk can hang
