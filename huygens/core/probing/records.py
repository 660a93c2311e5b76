"""Takes the probe thread's batches, sorts them, and keeps account of the thread's health."""

from collections import deque
from typing import NamedTuple

import numpy as np

from huygens._units import SECOND
from huygens.core.arrays import Ints, Records, group
from huygens.core.probing.tuning import PROBING
from huygens.core.protocol.wire import FIRST_FLOW_STREAM, RECORD, STREAM_SPAN, RecordKind

_IS_DEPARTURE = np.isin(list(RecordKind), (RecordKind.SENT, RecordKind.STAMPED, RecordKind.NIC_STAMPED))


class Hop(NamedTuple):
    """A router's answer to a packet whose TTL ran out there."""

    flow: int
    destination: str
    router: str


class Batch(NamedTuple):
    """The records since the last batch, and the thread's counts since its start."""

    records: Records
    rounds: int
    send_errors: int
    dropped: int
    nic_uncertainty_ns: int | None = None  # the longest read of a NIC's clock; None if no NIC stamps
    hops: tuple[Hop, ...] = ()


class Arrivals(NamedTuple):
    """Probes, session by session and in the order they came. Those of other flows come apart."""

    sessions: list[tuple[int, slice]]  # each with its rows in the rest
    sequences: Ints
    tags: Ints  # two words each
    software_ns: Ints
    nic_ns: Ints  # 0 if unknown
    rounds: Ints  # the number of the round that collected each


Departures = dict[int, tuple[Ints, Ints]]
"""One stream's probes by event, as their numbers and times."""


def _words(batches: list[bytes]) -> Ints:
    """Plain words are far quicker to select from than records are."""
    return np.frombuffer(b"".join(batches), np.int64).reshape(-1, RECORD.itemsize // 8)


class RecordQueue:
    def __init__(self, now_ns: int) -> None:
        self.last = Batch(np.empty(0, RECORD), 0, 0, 0)
        self.stamps_missing = 0
        self._hops: list[Hop] = []
        self._waiting: list[bytes] = []
        self._unread: list[bytes] = []  # the same batches, until their arrivals are taken
        self._advanced_ns = self._called_ns = self._stalled_until_ns = now_ns
        self._unstamped = deque([0], maxlen=PROBING.stamp_wait_exchanges + 1)
        self._nic_uncertainties: deque[tuple[int, int]] = deque()

    def add(self, now_ns: int, batch: Batch) -> None:
        if batch.rounds != self.last.rounds:
            self._advanced_ns = now_ns
        if batch.dropped != self.last.dropped or now_ns - min(self._called_ns, self._advanced_ns) > SECOND:
            self._stalled_until_ns = now_ns + PROBING.overflow_excused_ns
        self.last, self._called_ns = batch, now_ns
        self._hops += batch.hops
        self._waiting.append(batch.records.tobytes())
        self._unread.append(self._waiting[-1])
        if batch.nic_uncertainty_ns is not None:
            self._nic_uncertainties.append((now_ns, batch.nic_uncertainty_ns))
            while abs(now_ns - self._nic_uncertainties[0][0]) > PROBING.nic_uncertainty_kept_ns:
                self._nic_uncertainties.popleft()

    @property
    def nic_uncertainty_ns(self) -> int | None:
        """How wrong reading a NIC's clock can have made a recent stamp. None if no NIC stamps."""
        if self.last.nic_uncertainty_ns is None:
            return None
        return max(uncertainty_ns for _, uncertainty_ns in self._nic_uncertainties)

    @property
    def is_running(self) -> bool:
        return self._called_ns - self._advanced_ns < PROBING.thread_stopped_ns

    def is_stalled(self, now_ns: int) -> bool:
        """Whether this host may have missed probes by its own fault."""
        return now_ns < self._stalled_until_ns

    def take_hops(self) -> list[Hop]:
        hops, self._hops = self._hops, []
        return hops

    def take_arrivals(self) -> Arrivals:
        """These are wanted at any moment, to see who has gone quiet."""
        words, self._unread = _words(self._unread), []
        records, events = words.view(RECORD).ravel(), words[:, 1]
        arrived = (events == RecordKind.ARRIVED.value).nonzero()[0]
        ends = (events == RecordKind.CLOCKS.value).nonzero()[0]
        sequences = records["sequence"][arrived].astype(np.int64)
        are_flows = sequences >= FIRST_FLOW_STREAM * STREAM_SPAN
        order, groups = group(records["session"][arrived].astype(np.int64) << 1 | are_flows)
        arrived, nic_ns = arrived[order], np.zeros(len(events), np.int64)
        if len(seconds := (events == RecordKind.NIC_ARRIVED.value).nonzero()[0]):
            nic_ns[seconds - 1] = words[seconds, 0]
        return Arrivals(
            [(key >> 1, rows) for key, rows in groups],
            sequences[order],
            words[:, -2:].take(arrived, axis=0),
            words[:, 0][arrived],
            nic_ns[arrived],
            ends.searchsorted(arrived) + (self.last.rounds - len(ends) + 1),
        )

    def take(self) -> tuple[dict[int, Departures], tuple[Ints, Ints]]:
        """Once in each exchange: departures by stream, and readings of the oscillator and system clock."""
        words, self._waiting = _words(self._waiting), []
        records, events = words.view(RECORD).ravel(), words[:, 1]
        left = _IS_DEPARTURE[events].nonzero()[0]
        sequences = records["sequence"][left].astype(np.int64)
        order, groups = group(sequences // STREAM_SPAN * len(RecordKind) + events[left])
        sequences, times_ns = sequences[order], words[:, 0][left[order]]
        streams: dict[int, Departures] = {}
        counts = [0] * len(RecordKind)
        for key, rows in groups:
            stream, event = divmod(key, len(counts))
            streams.setdefault(stream, {})[event] = sequences[rows], times_ns[rows]
            counts[event] += (rows.stop - rows.start) * (
                stream < FIRST_FLOW_STREAM
            )  # those ask for no stamps
        self._unstamped.append(self._unstamped[-1] + counts[RecordKind.SENT] - counts[RecordKind.STAMPED])
        self.stamps_missing = max(self.stamps_missing, min(self._unstamped) - self.last.send_errors)
        clocks = (events == RecordKind.CLOCKS.value).nonzero()[0]
        return streams, (records["time_ns"][clocks], records["system_ns"][clocks])
