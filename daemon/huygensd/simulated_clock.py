"""Gives a real daemon a simulated oscillator, and detours for its probes. For the demo and tests only.

Daemons on one machine share one clock, and would agree without measuring anything. With `--rehearsal
FILE` the core sees only bent readings, and what it publishes is bent back for ordinary readers.
"""

import asyncio
import dataclasses
import logging
import os
import stat
from collections.abc import Callable
from pathlib import Path

import msgspec
import numpy as np

from huygens.core.clock.segment import Segment
from huygens.core.clock.system_clock import Knot
from huygens.core.probing.records import Batch
from huygens.core.protocol.address import Route
from huygens.core.protocol.wire import RecordKind

log = logging.getLogger(__name__)


class _Script(msgspec.Struct, frozen=True):
    frequency_ppm: float = 0.0
    offset_ns: int = 0  # of the system clock, when the real oscillator reads `since_ns`
    since_ns: int = 0
    detours: dict[int, int] = {}  # probes for one port go to another


class Rehearsal:
    def __init__(self, path: Path | None) -> None:
        self._path, self._script = path, _Script()
        self.reload()
        self._rate = self._script.frequency_ppm / 1e6
        self._offset_ns = self._script.offset_ns - round(self._rate * self._script.since_ns)
        if path:
            log.warning("rehearsing: this host's clocks are simulated, %+.1f ppm", self._script.frequency_ppm)

    @property
    def is_on(self) -> bool:
        return self._path is not None

    def reload(self) -> None:
        if self._path:
            self._script = msgspec.json.decode(self._path.read_bytes(), type=_Script)

    def stop_with_parent(self, stop: Callable[[], None]) -> None:
        """A parent that holds our standard input as a pipe takes us along, however it ends."""
        if self._path and stat.S_ISFIFO(os.fstat(0).st_mode):
            asyncio.get_running_loop().add_reader(0, stop)

    def probe_route(self, route: Route) -> Route:
        return (
            route._replace(port=self._script.detours[route.port])
            if route.port in self._script.detours
            else route
        )

    def raw_in(self, raw_ns: int) -> int:
        return raw_ns + round(self._rate * raw_ns)

    def _raw_out(self, raw_ns: int) -> int:
        return raw_ns - round(raw_ns * self._rate / (1 + self._rate))

    def batch_in(self, batch: Batch) -> Batch:
        if not self._path:
            return batch
        records = np.frombuffer(bytearray(batch.records.tobytes()), batch.records.dtype)
        phase_ns = np.rint(records["time_ns"] * self._rate).astype(np.int64)
        records["time_ns"] += phase_ns
        clocks = records["event"] == RecordKind.CLOCKS
        records["system_ns"][clocks] += phase_ns[clocks] + self._offset_ns
        return batch._replace(records=records)

    def knot_out(self, knot: Knot) -> Knot:
        raw_ns = self._raw_out(knot.raw_ns)
        return Knot(
            raw_ns, knot.system_ns - (knot.raw_ns - raw_ns) - self._offset_ns, knot.uncertainty_ns, knot.rate
        )

    def segment_out(self, segment: Segment) -> Segment:
        start_ns, until_ns = self._raw_out(segment.start_ns), self._raw_out(segment.synced_until_ns)
        rate = segment.rate + self._rate * (1 + segment.rate)
        return dataclasses.replace(segment, start_ns=start_ns, synced_until_ns=until_ns, rate=rate)

    def segment_in(self, segment: Segment) -> Segment:
        start_ns, until_ns = self.raw_in(segment.start_ns), self.raw_in(segment.synced_until_ns)
        rate = (segment.rate - self._rate) / (1 + self._rate)
        return dataclasses.replace(segment, start_ns=start_ns, synced_until_ns=until_ns, rate=rate)
