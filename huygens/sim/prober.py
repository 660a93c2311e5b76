"""Stands in for the probe thread and the kernel's timestamps on one simulated host."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from huygens._units import US
from huygens.core.actions import Feed
from huygens.core.address import Route
from huygens.core.probe_feed import Batch
from huygens.core.wire import PROBE, RECORD, ROUND_NS, TRAIN_LENGTH, Event, Ints
from huygens.sim.clocks import HostClocks

_WORDS = PROBE.itemsize // 8
_SEND_NS = 7 * US  # one system call
_BEFORE_STAMP_NS = 1500  # from the start of the call to the kernel's stamp


@dataclass
class StampNoise:
    """The defaults resemble kernel software stamps."""

    stack_ns: float = 250.0  # mean of the exponential delay between a stamp and the wire
    cold_ns: float = 1500.0  # the same, added to the first packet of a train
    jitter_ns: float = 10.0
    missing: float = 0.0  # share of transmit stamps that never come
    late_ns: int = 0  # they come up to this long after the send, in any order


@dataclass
class _Stream:
    route: Route
    stride: int
    next_train: int
    trains: Ints  # a row a train, a probe's words along the last axis


Carrier = Callable[[Route, Ints, Ints], None]
"""Takes a route, when each probe reached the wire, and the probes."""


class SimulatedProber:
    def __init__(
        self, rng: np.random.Generator, clocks: HostClocks, noise: StampNoise, start_ns: int
    ) -> None:
        self._rng, self._clocks, self._noise = rng, clocks, noise
        self._streams: dict[int, _Stream] = {}
        self._round_ns, self._rounds = start_ns, 0
        self._pending: list[Ints] = []  # rows of: true time when it can be read, then a record's words

    def feed(self, feed: Feed) -> None:
        trains = np.frombuffer(feed.trains, np.int64).reshape(-1, TRAIN_LENGTH, _WORDS)
        old = self._streams.get(feed.stream) or _Stream(feed.route, 1, feed.first_train, trains[:0])
        kept = feed.first_train - old.next_train
        assert kept <= len(old.trains), "the real thread refuses a gap"
        trains = np.concatenate((old.trains[: max(kept, 0)], trains[max(-kept, 0) :]))
        self._streams[feed.stream] = _Stream(feed.route, feed.stride, old.next_train, trains)

    def end(self, stream: int) -> None:
        self._streams.pop(stream, None)

    def skip_to(self, true_ns: int) -> None:
        self._round_ns = max(self._round_ns, true_ns)

    def _note(self, event: Event, true_ns: Ints, readable_ns: Ints, data: Ints) -> None:
        rows = np.empty((true_ns.size, 3 + _WORDS), np.int64)
        rows[:, 0], rows[:, 1], rows[:, 2] = readable_ns.ravel(), true_ns.ravel(), event
        rows[:, 3:] = data.reshape(-1, _WORDS)
        self._pending.append(rows)

    def run(self, until_ns: int, carry: Carrier) -> None:
        """Plays every round that starts before then."""
        starts = []
        while self._round_ns < until_ns:
            starts.append(self._round_ns)
            self._round_ns += int(ROUND_NS * self._rng.uniform(0.75, 1.25))
        if not starts:
            return
        starts_ns, numbers = np.array(starts), self._rounds + np.arange(len(starts))
        self._rounds += len(starts)
        readings = np.zeros((len(starts), _WORDS), np.int64)
        readings[:, 0] = self._clocks.system_ns(starts_ns)
        self._note(Event.CLOCKS, starts_ns, starts_ns, readings)
        for place, stream in enumerate(self._streams.values()):
            due_ns = starts_ns[numbers % stream.stride == 0][: len(stream.trains)]
            if count := len(due_ns):
                probes, stream.trains = stream.trains[:count], stream.trains[count:]
                stream.next_train += count
                called_ns = due_ns[:, None] + (place * TRAIN_LENGTH + np.arange(TRAIN_LENGTH)) * _SEND_NS
                carry(stream.route, self._send(called_ns, probes), probes)

    def _send(self, called_ns: Ints, probes: Ints) -> Ints:
        noise, stamped_ns = self._noise, called_ns + _BEFORE_STAMP_NS
        self._note(Event.SENT, called_ns, called_ns, probes)
        readable_ns = stamped_ns + self._rng.integers(0, noise.late_ns + 1, stamped_ns.shape)
        comes = self._rng.random(stamped_ns.shape) >= noise.missing
        self._note(Event.STAMPED, stamped_ns[comes], readable_ns[comes], probes[comes])
        stack_ns = self._rng.exponential(noise.stack_ns, stamped_ns.shape)
        stack_ns[:, 0] += self._rng.exponential(noise.cold_ns, len(stack_ns))
        return stamped_ns + stack_ns.astype(np.int64)

    def arrive(self, true_ns: Ints, probes: Ints) -> None:
        jitter_ns = np.abs(self._rng.normal(0, self._noise.jitter_ns, true_ns.shape)).astype(np.int64)
        self._note(Event.ARRIVED, true_ns + jitter_ns, true_ns, probes)

    def drain(self, true_ns: int) -> Batch:
        rows = np.concatenate(self._pending) if self._pending else np.empty((0, 3 + _WORDS), np.int64)
        readable = rows[:, 0] <= true_ns
        self._pending, rows = [rows[~readable]], rows[readable]
        words = np.ascontiguousarray(rows[rows[:, 0].argsort(kind="stable"), 1:])
        words[:, 0] = self._clocks.raw_ns(words[:, 0])
        return Batch(words.view(RECORD).ravel(), self._rounds, 0, 0)
