"""Keeps ClockBound's shared-memory segments up to date, so that its clients run unchanged."""

import asyncio
import math
import mmap
import os
import time
from collections.abc import Callable
from pathlib import Path

from huygens._config import Config
from huygens.core.clock.mesh_clock import MeshClock
from huygens.core.clock.segment import Segment
from huygens.core.clock.system_bound import SystemBounds
from huygens.linux import _native, clocks, run_dir
from huygensd.tuning import DAEMON

_FILES = {1: ("shm", 72), 2: ("shm0", 80)}  # by version, with their sizes
_UNKNOWN, _SYNCHRONIZED, _FREE_RUNNING = range(3)
_NO_BOUND_NS = 1 << 61  # for a client that does not look at the status
_CLOCK_MONOTONIC_COARSE = 6


def _map(path: Path, size: int) -> mmap.mmap:
    """Never a new file in place of an old one, since clients map it only once."""
    with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW), "r+b", buffering=0) as file:
        os.fchmod(file.fileno(), 0o644)
        os.posix_fallocate(file.fileno(), 0, size)
        return mmap.mmap(file.fileno(), size)


class ClockBoundSegments:
    def __init__(self, config: Config) -> None:
        (folder := config.run_dir / run_dir.CLOCKBOUND).mkdir(exist_ok=True)
        folder.chmod(0o755)
        self._memories = {version: _map(folder / name, size) for version, (name, size) in _FILES.items()}
        self._bounds = SystemBounds(config.max_slew_ppm / 1e6 if config.mode == "steer" else 0)

    def close(self) -> None:
        """The last bound stays, and clients widen it themselves."""
        for each in self._memories.values():
            each.close()

    async def run(self, published: Callable[[], Segment | None], mesh_clock: MeshClock) -> None:
        while True:
            as_of_ns = time.clock_gettime_ns(_CLOCK_MONOTONIC_COARSE)  # first, so that no age is too small
            fields = as_of_ns, _NO_BOUND_NS, 0, _UNKNOWN
            raw_ns, system_ns, width_ns = clocks.instant()
            if found := self._bounds.sample(raw_ns, system_ns, published(), mesh_clock.target):
                status = _SYNCHRONIZED if found.is_synced else _FREE_RUNNING
                bound_ns = min(found.bound_ns + width_ns, _NO_BOUND_NS)
                fields = as_of_ns + found.lasts_ns, bound_ns, math.ceil(found.drift * 1e9), status
            for version, memory in self._memories.items():
                _native.write_clockbound(memory, version, as_of_ns, *fields)
            await asyncio.sleep(
                DAEMON.clockbound_s if self._bounds.is_steady else DAEMON.clockbound_unsteady_s
            )
