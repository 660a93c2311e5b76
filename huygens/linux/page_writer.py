"""The daemon's side of the shared page."""

import dataclasses
import mmap
import os
import struct
from pathlib import Path

from huygens.core.clock.segment import Segment
from huygens.core.clock.system_clock import Knot
from huygens.core.protocol.messages import MAX_RATE, MAX_VALUE
from huygens.linux import _native
from huygens.linux.run_dir import PAGE, boot_id

SEGMENT = struct.Struct("=qqdqqqddddqqqQqi?xH")  # struct segment of ext/host/page.h, in Segment's order


def _is_sane(segment: Segment) -> bool:
    times_ns = segment.start_ns, segment.mesh_ns, segment.slew_ns, segment.solved_ns
    errors = segment.bound_ns, segment.error_ns, segment.wander
    rates = abs(segment.rate), segment.drift, segment.error_rate
    return (
        all(0 <= value <= MAX_VALUE for value in (*times_ns, *errors, segment.electorate, segment.timescale))
        and all(0 <= rate <= MAX_RATE for rate in rates)
        and abs(segment.lag_ns) <= segment.slew_ns
        and segment.start_ns <= _native.raw_ns() + 10**9
    )


class PageWriter:
    """Reuses the page that an earlier daemon left, so that its readers notice nothing."""

    def __init__(self, run_dir: Path) -> None:
        self._page = self._reopen(run_dir / PAGE) or self._create(run_dir / PAGE)

    @staticmethod
    def _last_segment(page: mmap.mmap) -> Segment | None:
        data = _native.last_segment(page)
        return Segment(*SEGMENT.unpack(data)) if data else None

    @classmethod
    def _reopen(cls, path: Path) -> mmap.mmap | None:
        try:
            with open(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "r+b", buffering=0) as file:
                page = mmap.mmap(file.fileno(), _native.PAGE_SIZE, mmap.MAP_SHARED | mmap.MAP_POPULATE)
        except (OSError, ValueError):
            return None
        if _native.is_usable_page(page, boot_id()):
            last = cls._last_segment(page)
            if not last or _is_sane(last):
                return page
        page.close()
        return None

    @staticmethod
    def _create(path: Path) -> mmap.mmap:
        """A new file, never a truncated one: a reader's mapping of the old would fault."""
        temporary = path.with_name(f".{path.name}.new")
        temporary.unlink(missing_ok=True)
        with open(temporary, "x+b", buffering=0) as file:
            os.fchmod(file.fileno(), 0o644)
            os.posix_fallocate(file.fileno(), 0, _native.PAGE_SIZE)
            page = mmap.mmap(file.fileno(), _native.PAGE_SIZE)
        _native.format_page(page, boot_id())
        temporary.replace(path)
        return page

    def last_segment(self) -> Segment | None:
        return self._last_segment(self._page)

    def add_segment(self, segment: Segment) -> bool:
        """False, and nothing is published, if the segment's start is no longer in the future."""
        return _native.add_segment(self._page, SEGMENT.pack(*dataclasses.astuple(segment)))

    def add_knot(self, knot: Knot) -> None:
        _native.add_knot(self._page, knot.raw_ns, knot.system_ns, knot.uncertainty_ns, knot.rate)

    def close(self) -> None:
        self._page.close()
