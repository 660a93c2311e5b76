"""Gives a real daemon a simulated oscillator, and detours for its probes. For the demo and tests only.

Daemons on one machine share one clock, and would agree without measuring anything. With `--simulated-clock
FILE` every reading is converted on its way into the core, and what the core publishes is converted back.
"""

import asyncio
import dataclasses
import functools
import logging
import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from huygens._config import Endpoint
from huygens.core.clock.segment import Segment
from huygens.core.clock.system_clock import Knot
from huygens.core.probing.records import Batch
from huygens.core.probing.sender import QueueTrains
from huygens.core.protocol.rows import RECORD
from huygens.core.protocol.wire import RecordKind
from huygens.linux.clocks import raw_ns
from huygens.linux.sockets import Port
from huygensd.clock.publisher import Publisher
from huygensd.platform import Platform

log = logging.getLogger(__name__)


class _Script(msgspec.Struct, frozen=True):
    frequency_ppm: float = 0.0
    offset_ns: int = 0  # of the system clock, when the real oscillator reads `since_ns`
    since_ns: int = 0
    detours: dict[int, int] = {}  # probes for one port go to another


class SimulatedPlatform(Platform):
    is_simulated = True

    def __init__(self, path: Path) -> None:
        self._path = path
        self.reload()
        self.rate = self.script.frequency_ppm / 1e6
        self.offset_ns = self.script.offset_ns - round(self.rate * self.script.since_ns)
        self.now_ns = lambda: self.to_simulated(raw_ns())
        self.publisher = functools.partial(_SimulatedPublisher, self)
        log.warning("this host's clocks are simulated, %+.1f ppm", self.script.frequency_ppm)

    def to_simulated(self, ns: int) -> int:
        return ns + round(self.rate * ns)

    def to_real(self, ns: int) -> int:
        return ns - round(ns * self.rate / (1 + self.rate))

    def open_port(self, listen: Endpoint) -> Port:
        return _SimulatedPort(listen, self)

    def start(self, stop: Callable[[], None]) -> None:
        """A parent that holds our standard input as a pipe stops us when it ends, however that happens."""
        if stat.S_ISFIFO(os.fstat(0).st_mode):
            asyncio.get_running_loop().add_reader(0, stop)

    def reload(self) -> None:
        self.script = msgspec.json.decode(self._path.read_bytes(), type=_Script)


class _SimulatedPort(Port):
    def __init__(self, listen: Endpoint, clock: SimulatedPlatform) -> None:
        super().__init__(listen)
        self._clock = clock

    def queue_trains(self, batch: QueueTrains) -> None:
        route = batch.route._replace(port=self._clock.script.detours.get(batch.route.port, batch.route.port))
        super().queue_trains(dataclasses.replace(batch, route=route))

    def drain(self) -> Batch:
        batch = super().drain()
        records = np.frombuffer(bytearray(batch.records), RECORD)
        phase_ns = np.rint(records["time_ns"] * self._clock.rate).astype(np.int64)
        records["time_ns"] += phase_ns
        clocks = records["event"] == RecordKind.CLOCKS
        records["system_ns"][clocks] += phase_ns[clocks] + self._clock.offset_ns
        return batch._replace(records=records.tobytes())


def _converted(segment: Segment, convert: Callable[[int], int], rate: float) -> Segment:
    start_ns, until_ns = convert(segment.start_ns), convert(segment.synced_until_ns)
    return dataclasses.replace(segment, start_ns=start_ns, synced_until_ns=until_ns, rate=rate)


class _SimulatedPublisher(Publisher):
    def __init__(self, clock: SimulatedPlatform, *parts: Any) -> None:
        super().__init__(*parts)
        self.clock = clock

    def restored(self) -> Segment | None:
        last, clock = super().restored(), self.clock
        return last and _converted(last, clock.to_simulated, (last.rate - clock.rate) / (1 + clock.rate))

    def add_segment(self, segment: Segment) -> bool:
        rate = segment.rate + self.clock.rate * (1 + segment.rate)
        return super().add_segment(_converted(segment, self.clock.to_real, rate))

    def add_knot(self, knot: Knot, reference: str | None) -> None:
        real_ns = self.clock.to_real(knot.raw_ns)
        system_ns = knot.system_ns - (knot.raw_ns - real_ns) - self.clock.offset_ns
        super().add_knot(Knot(real_ns, system_ns, knot.uncertainty_ns, knot.rate), reference)
