"""Takes the probe thread's batches, sorts them, and keeps account of the thread's health."""

from collections import deque
from typing import NamedTuple

import numpy as np

from huygens._units import SECOND
from huygens.core.wire import RECORD, Event, Ints, Records

_STALLED_NS = 2 * SECOND
_BLIND_NS = 2 * SECOND  # until every probe missed around an overflow has been tallied
_STAMP_PATIENCE = 4  # exchanges
_DOUBT_KEPT_NS = 4 * SECOND  # longer than a probe serves as evidence for the bound


class Batch(NamedTuple):
    """The records since the last batch, and the thread's counts since its start."""

    records: Records
    rounds: int
    send_errors: int
    dropped: int
    nic_doubt_ns: int | None = None  # the longest read of a NIC's clock; None if no NIC stamps


class Sorted(NamedTuple):
    departures: Records
    arrivals: Records
    clocks: Records
    nic_arrivals_ns: Ints  # one for each arrival, 0 if unknown


class ProbeFeed:
    def __init__(self, now_ns: int) -> None:
        self.last = Batch(np.empty(0, RECORD), 0, 0, 0)
        self.stamps_missing = 0
        self._waiting: list[bytes] = []
        self._turned_ns = self._called_ns = self._blind_until_ns = now_ns
        self._unstamped = deque([0], maxlen=_STAMP_PATIENCE + 1)
        self._nic_doubts: deque[tuple[int, int]] = deque()

    def add(self, now_ns: int, batch: Batch) -> None:
        if batch.rounds != self.last.rounds:
            self._turned_ns = now_ns
        if batch.dropped != self.last.dropped or now_ns - min(self._called_ns, self._turned_ns) > SECOND:
            self._blind_until_ns = now_ns + _BLIND_NS
        self.last, self._called_ns = batch, now_ns
        self._waiting.append(batch.records.tobytes())
        if batch.nic_doubt_ns is not None:
            self._nic_doubts.append((now_ns, batch.nic_doubt_ns))
            while abs(now_ns - self._nic_doubts[0][0]) > _DOUBT_KEPT_NS:
                self._nic_doubts.popleft()

    @property
    def nic_doubt_ns(self) -> int | None:
        """How wrong reading a NIC's clock can have made a recent stamp. None if no NIC stamps."""
        return None if self.last.nic_doubt_ns is None else max(doubt_ns for _, doubt_ns in self._nic_doubts)

    @property
    def is_turning(self) -> bool:
        return self._called_ns - self._turned_ns < _STALLED_NS

    def is_blind(self, now_ns: int) -> bool:
        """Whether this host may have missed probes by its own fault."""
        return now_ns < self._blind_until_ns

    def take(self) -> Sorted:
        # Plain words are far quicker to select from than records are.
        words = np.frombuffer(b"".join(self._waiting), np.int64).reshape(-1, RECORD.itemsize // 8)
        self._waiting = []
        events = words[:, 1]
        sent, stamped = np.bincount(events, minlength=2)[:2].tolist()
        self._unstamped.append(self._unstamped[-1] + sent - stamped)
        self.stamps_missing = max(self.stamps_missing, min(self._unstamped) - self.last.send_errors)
        arrived, nic_ns = events == Event.ARRIVED, np.zeros(len(events), np.int64)
        seconds = np.flatnonzero(events == Event.NIC_ARRIVED)
        nic_ns[seconds - 1] = words[seconds, 0]
        kinds = (events <= Event.STAMPED) | (events == Event.NIC_STAMPED), arrived, events == Event.CLOCKS
        departures, arrivals, clocks = (words[kind].view(RECORD).ravel() for kind in kinds)
        return Sorted(departures, arrivals, clocks, nic_ns[arrived])
