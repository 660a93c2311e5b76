"""Takes the probe thread's batches, sorts them, and keeps account of the thread's health."""

from collections import deque
from typing import NamedTuple

from huygens._units import SECOND
from huygens.core import _native
from huygens.core.probing.tuning import PROBING


class Hop(NamedTuple):
    """A router's answer to a packet whose TTL ran out there."""

    flow: int
    destination: str
    router: str


class Batch(NamedTuple):
    """The records since the last batch, and the thread's counts since its start."""

    records: bytes
    rounds: int
    send_errors: int
    dropped: int
    nic_uncertainty_ns: int | None = None  # the longest read of a NIC's clock; None if no NIC stamps
    hops: tuple[Hop, ...] = ()
    needs_ptp: bool = False  # some NIC stamps only PTP frames


class RecordQueue:
    def __init__(self, now_ns: int) -> None:
        self.last = Batch(b"", 0, 0, 0)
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
        self._waiting.append(batch.records)
        self._unread.append(batch.records)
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

    def take_arrivals(self) -> dict[int, _native.Arrivals]:
        """These are wanted at any moment, to see who has gone quiet."""
        records, self._unread = b"".join(self._unread), []
        return _native.group_arrivals(records, self.last.rounds)

    def take(self) -> tuple[dict[int, _native.Departures], list[tuple[int, int]]]:
        """Once in each exchange: departures by stream, and readings of the oscillator and system clock."""
        records, self._waiting = b"".join(self._waiting), []
        streams, unstamped = _native.group_departures(records)
        self._unstamped.append(self._unstamped[-1] + unstamped)
        self.stamps_missing = max(self.stamps_missing, min(self._unstamped) - self.last.send_errors)
        return streams, _native.clock_readings(records)
