"""Simulates the probe thread and the kernel's timestamps on one simulated host."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from huygens._units import US
from huygens.core.arrays import Flags, Floats, Ints
from huygens.core.probing.records import Batch, Hop
from huygens.core.probing.sender import QueueTrains
from huygens.core.protocol.address import Route
from huygens.core.protocol.rows import PROBE
from huygens.core.protocol.wire import EVERY_FLOW, FLOWS, QUIET_ROUNDS, ROUND_NS, TRAIN_LENGTH, RecordKind
from huygens.linux.clocks import StampConverter
from huygens.sim.clocks import HostClocks
from huygens.sim.latency import SendLatency, StampNoise, moderated

_WORDS = PROBE.itemsize // 8
_READABLE, _STAMP_ERROR, _TIME, _EVENT, _DATA = range(5)  # a pending row: two columns of ours, then a record
_TRAIN_NS = 40 * US
_BRACKET_NS, _BRACKET_SCATTER_NS = 50, 4


@dataclass
class _TrainQueue:
    route: Route
    stride: int
    next_train: int
    trains: Ints  # a row a train, a probe's words along the last axis
    flow: int = 0


Carrier = Callable[[Route, Ints, Ints, Ints | int], None]
"""Takes a route, when each probe reached the wire, the probes, and their flow or flows."""


class SimulatedProber:
    def __init__(
        self, rng: np.random.Generator, clocks: HostClocks, noise: StampNoise, start_ns: int
    ) -> None:
        self._rng, self._clocks, self._noise = rng, clocks, noise
        self._streams: dict[int, _TrainQueue] = {}
        self._round_ns, self._rounds, self._latency = start_ns, 0, SendLatency(rng, noise)
        self._pending = [np.empty((0, _DATA + _WORDS), np.int64)]
        self._converter = StampConverter()
        self._heard_ns: dict[str, int] = {}  # by source, until its silence has raised the alarm
        self.hops: list[Hop] = []

    def feed(self, feed: QueueTrains) -> None:
        trains = np.frombuffer(feed.trains, np.int64).reshape(-1, TRAIN_LENGTH, _WORDS)
        old = self._streams.get(feed.stream) or _TrainQueue(feed.route, 1, feed.first_train, trains[:0])
        kept = feed.first_train - old.next_train
        assert kept <= len(old.trains), "the real thread refuses a gap"
        trains = np.concatenate((old.trains[: max(kept, 0)], trains[max(-kept, 0) :]))
        self._streams[feed.stream] = _TrainQueue(feed.route, feed.stride, old.next_train, trains, feed.flow)

    def end(self, stream: int) -> None:
        self._streams.pop(stream, None)

    def skip_to(self, true_ns: int) -> None:
        self._round_ns = max(self._round_ns, true_ns)

    def _record(
        self, event: RecordKind, true_ns: Ints, readable_ns: Ints, data: Ints, stamp_error: Ints | int = 0
    ) -> None:
        rows = np.empty((true_ns.size, _DATA + _WORDS), np.int64)
        rows[:, _READABLE], rows[:, _STAMP_ERROR] = readable_ns.ravel(), stamp_error
        rows[:, _TIME], rows[:, _EVENT], rows[:, _DATA:] = true_ns.ravel(), event, data.reshape(-1, _WORDS)
        self._pending.append(rows)

    def run(self, until_ns: int, carry: Carrier) -> None:
        """Runs every round that starts before `until_ns`."""
        starts, slownesses = [], []
        while self._round_ns < until_ns:
            starts.append(self._round_ns)
            self._round_ns += int(ROUND_NS * self._rng.uniform(0.75, 1.25))
            slownesses.append(self._latency.next_round())
        if not starts:
            return
        starts_ns, numbers = np.array(starts), self._rounds + np.arange(len(starts))
        self._rounds += len(starts)
        ends_ns = starts_ns + _TRAIN_NS * (len(self._streams) + 1)
        self._record(RecordKind.CLOCKS, ends_ns, ends_ns, np.zeros((len(starts), _WORDS), np.int64))
        streams = list(self._streams.values())
        due = [np.flatnonzero(numbers % each.stride == 0)[: len(each.trains)] for each in streams]
        counts = [len(each) for each in due]
        if not any(counts):
            return
        probes = np.concatenate([each.trains[:count] for each, count in zip(streams, counts, strict=True)])
        rounds = np.concatenate(due)
        called_ns = starts_ns[rounds] + np.repeat(np.arange(len(streams)), counts) * _TRAIN_NS
        are_stamped = np.repeat([each.flow != EVERY_FLOW for each in streams], counts)
        wire_ns, first = self._send(called_ns, np.array(slownesses)[rounds], probes, are_stamped), 0
        for stream, count in zip(streams, counts, strict=True):
            if count:
                flows: Ints | int = stream.flow
                if stream.flow == EVERY_FLOW:
                    sequences = stream.next_train * TRAIN_LENGTH + np.arange(count * TRAIN_LENGTH)
                    flows = 1 + sequences.reshape(count, -1) % FLOWS
                stream.trains, stream.next_train = stream.trains[count:], stream.next_train + count
                carry(stream.route, wire_ns[first : first + count], probes[first : first + count], flows)
                first += count

    def _send(self, first_ns: Ints, slowness: Floats, probes: Ints, are_stamped: Flags) -> Ints:
        noise, rng, shape = self._noise, self._rng, (len(first_ns), TRAIN_LENGTH)
        called_ns, stamped_ns, wire_ns = self._latency.send(first_ns, slowness)
        self._record(RecordKind.SENT, called_ns, called_ns, probes)
        readable_ns = stamped_ns + rng.integers(0, noise.late_ns + 1, shape)
        comes = (rng.random(shape) >= noise.missing) & are_stamped[:, None]
        self._record(RecordKind.STAMPED, stamped_ns[comes], readable_ns[comes], probes[comes])
        return wire_ns

    def take_alarm(self, true_ns: int) -> bool:
        """Whether some source has gone quiet since the last call."""
        limit_ns = true_ns - (QUIET_ROUNDS + 2) * ROUND_NS
        quiet = [source for source, heard_ns in self._heard_ns.items() if heard_ns < limit_ns]
        for source in quiet:
            del self._heard_ns[source]
        return bool(quiet)

    def arrive(self, source: str, true_ns: Ints, probes: Ints, *, is_expected: bool) -> None:
        if len(true_ns) and is_expected:
            self._heard_ns[source] = int(true_ns[-1])
        if self._noise.moderation_ns:
            true_ns = moderated(true_ns, self._noise.moderation_ns)
        jitter_ns = np.abs(self._rng.normal(0, self._noise.jitter_ns, len(true_ns)))
        stamped_ns = true_ns + jitter_ns.astype(np.int64)
        stamp_error = self._noise.stamp_error(source, len(true_ns)) if self._noise.stamp_error else 0
        self._record(RecordKind.ARRIVED, stamped_ns, stamped_ns, probes, stamp_error)

    def drain(self, true_ns: int) -> Batch:
        """Whole rounds only. Kernel stamps are taken on the system clock, and converted by the real code."""
        rows = np.concatenate(self._pending)
        ends_ns = rows[rows[:, _EVENT] == RecordKind.CLOCKS, _READABLE]
        readable = rows[:, _READABLE] <= ends_ns[ends_ns <= true_ns].max(initial=-1)
        self._pending, rows = [rows[~readable]], rows[readable]
        rows = rows[np.lexsort((rows[:, _EVENT], rows[:, _READABLE]))]
        raw_ns, system_ns = self._clocks.read(rows[:, _TIME])
        clocks = rows[:, _EVENT] == RecordKind.CLOCKS
        rows[:, _TIME] = np.where(clocks | (rows[:, _EVENT] == RecordKind.SENT), raw_ns, system_ns)
        scatter_ns = self._rng.normal(0, _BRACKET_SCATTER_NS, clocks.sum())
        rows[clocks, _TIME] += np.rint(scatter_ns).astype(np.int64)
        rows[clocks, _DATA], rows[clocks, _DATA + 1] = system_ns[clocks], _BRACKET_NS
        words = np.ascontiguousarray(rows[:, _TIME:])
        if len(words):
            self._converter.convert(words.data)
        words[:, 0] += rows[:, _STAMP_ERROR] * (words[:, 0] > 0)
        hops, self.hops = tuple(self.hops), []
        return Batch(words.tobytes(), self._rounds, 0, 0, hops=hops)
