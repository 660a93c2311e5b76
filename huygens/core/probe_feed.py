"""Takes the probe thread's batches, sorts them, and keeps account of the thread's health."""

from collections import deque
from typing import NamedTuple

import numpy as np

from huygens._units import SECOND
from huygens.core.wire import RECORD, Event, Records

_STALLED_NS = 2 * SECOND
_BLIND_NS = 2 * SECOND  # until every probe missed around an overflow has been tallied
_STAMP_PATIENCE = 4  # exchanges


class Batch(NamedTuple):
    """The records since the last batch, and the thread's counts since its start."""

    records: Records
    rounds: int
    send_errors: int
    dropped: int


class Sorted(NamedTuple):
    departures: Records
    arrivals: Records
    clocks: Records


class ProbeFeed:
    def __init__(self, now_ns: int) -> None:
        self.last = Batch(np.empty(0, RECORD), 0, 0, 0)
        self.stamps_missing = 0
        self._waiting: list[bytes] = []
        self._turned_ns = self._called_ns = self._blind_until_ns = now_ns
        self._unstamped = deque([0], maxlen=_STAMP_PATIENCE + 1)

    def add(self, now_ns: int, batch: Batch) -> None:
        if batch.rounds != self.last.rounds:
            self._turned_ns = now_ns
        if batch.dropped != self.last.dropped or now_ns - min(self._called_ns, self._turned_ns) > SECOND:
            self._blind_until_ns = now_ns + _BLIND_NS
        self.last, self._called_ns = batch, now_ns
        self._waiting.append(batch.records.tobytes())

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
        kinds = events <= Event.STAMPED, events == Event.ARRIVED, events == Event.CLOCKS
        return Sorted(*(words[kind].view(RECORD).ravel() for kind in kinds))
