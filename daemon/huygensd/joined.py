"""Remembers the timescales that the system clock has been steered to since boot. See docs/formats.md.

Each gets one step at most. The record is kept in both directories, so losing one does not earn another.
"""

import contextlib
import functools
import logging
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from huygens._files import replace
from huygens.linux.run_dir import boot_id
from huygensd.threads import aside

log = logging.getLogger(__name__)

_NAME = "joined.json"
_MOST_KEPT = 64
_MAX_BYTES = 1 << 16


class _Record(msgspec.Struct):
    version: Literal[1]
    boot_id: str
    timescales: list[Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]]


def _read(path: Path) -> list[int]:
    try:
        with path.open("rb") as file:
            record = msgspec.json.decode(file.read(_MAX_BYTES), type=_Record)
    except FileNotFoundError:
        return []
    except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
        log.warning("%s cannot be used, and is ignored: %s", path, error)
        return []
    return [int(each, 16) for each in record.timescales] if record.boot_id == boot_id() else []


def _write(path: Path, data: bytes) -> None:
    with contextlib.suppress(OSError):  # the other copy serves, and the state file reports its directory
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        replace(path, data)


class Joined:
    def __init__(self, run_dir: Path, state_dir: Path) -> None:
        self._paths = run_dir / _NAME, state_dir / _NAME
        self.timescales = list(dict.fromkeys(each for path in self._paths for each in _read(path)))
        if self.timescales:
            self._save()  # one of the two may be missing

    def add(self, timescale: int) -> None:
        self.timescales = [*self.timescales, timescale][-_MOST_KEPT:]
        self._save()

    def _save(self) -> None:
        data = msgspec.json.encode(_Record(1, boot_id(), [f"{each:016x}" for each in self.timescales]))
        _write(self._paths[0], data)
        aside(functools.partial(_write, self._paths[1], data))  # a disk can hang
