"""The probes that we send one peer: keeps the probe thread supplied, and collects their send times."""

from dataclasses import dataclass
from typing import NamedTuple

from huygens.core import _native
from huygens.core.probing.timestamp_mode import Coverage, TimestampMode
from huygens.core.probing.tuning import PROBING
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import Column
from huygens.core.protocol.session import Session
from huygens.core.protocol.wire import STREAM_SPAN, TRAIN_LENGTH, RecordKind


@dataclass(slots=True)
class QueueTrains:
    """Queues trains in place of any from `first_train` on. One leaves every `stride` rounds."""

    stream: int
    route: Route
    stride: int
    first_train: int
    trains: bytes
    asks_nic: bool = False  # for transmit stamps
    flow: int = 0
    dscp: int = 0
    in_ptp: bool = False


@dataclass(slots=True)
class EndStream:
    stream: int


class Pace(NamedTuple):
    """How a stream's trains leave."""

    stride: int
    flow: int
    asks_nic: bool = False
    in_ptp: bool = False


class TrainSupply:
    """Keeps one stream of the probe thread some seconds ahead."""

    def __init__(self, stream: int) -> None:
        self._stream, self._queued = stream, stream * STREAM_SPAN // TRAIN_LENGTH
        self._session: Session | None = None
        self._pace: Pace | None = None

    def top_up(self, session: Session, pace: Pace, next_sequence: int) -> QueueTrains | None:
        """None if the thread has enough."""
        unsent = next_sequence // TRAIN_LENGTH
        if self.is_set(session, pace) and (self._queued - unsent) * pace.stride > PROBING.min_rounds_ahead:
            return None
        first = self._queued if session is self._session else unsent
        self._session, self._pace = session, pace
        self._queued = max(first, unsent + -(-PROBING.rounds_ahead // pace.stride))
        trains = session.make_trains(first, self._queued - first)
        return QueueTrains(
            self._stream,
            session.route,
            pace.stride,
            first,
            trains,
            pace.asks_nic,
            pace.flow,
            in_ptp=pace.in_ptp,
        )

    def is_set(self, session: Session, pace: Pace) -> bool:
        return session is self._session and pace == self._pace

    def end(self) -> EndStream:
        self._session = None
        return EndStream(self._stream)


class Sender:
    def __init__(self, stream: int, timestamp_mode: TimestampMode) -> None:
        self.stream, self._timestamp_mode = stream, timestamp_mode
        self.buffer = _native.TimestampBuffer(stream * STREAM_SPAN, is_outbound=True)
        self.supply = TrainSupply(stream)
        self._kernel_stamps = Coverage(PROBING.kernel_stamp_probes)
        self.wait_ns = 0  # from the system call to the transmit stamp: the time in this host's own queue
        self._early: Column | None = None  # arrivals that came before their departures were collected

    @property
    def user_stamps(self) -> bool:
        return not self._kernel_stamps.suffices

    def note_departures(self, departures: _native.Departures) -> None:
        """If probes arrive without ever being stamped, the driver or the kernel will not do it.

        The clock reading taken before the send then stands in. It is early, so bounds stay true.
        """
        mode = self._timestamp_mode
        software = RecordKind.SENT if self.user_stamps else RecordKind.STAMPED
        kernel_stamps, nic_stamps, wait_ns = self.buffer.note_departures(
            departures, RecordKind.NIC_STAMPED if mode.by_nics else software
        )
        self._kernel_stamps.add(kernel_stamps, 0)
        mode.note_stamped(nic_stamps)
        if wait_ns >= 0:
            self.wait_ns = wait_ns
        if self._early:
            self.acknowledge(self._early)
            self._early = None

    def discard(self) -> None:
        self.buffer.discard()
        self._early = None

    def acknowledge(self, arrived: Column) -> None:
        """A peer whose cycle is ahead of ours tells of probes that are not yet known to have left."""
        count, has_early = self.buffer.note_column(arrived)
        # Before any has left, those are an earlier daemon's.
        if has_early and self.buffer.next > self.buffer.first:
            self._early = arrived
        self._timestamp_mode.note_acknowledged(count)
        self._kernel_stamps.add(0, count)
