"""The probes that we send one peer: keeps the probe thread supplied, and collects their send times."""

from dataclasses import dataclass

import numpy as np

from huygens.core.arrays import Ints, fast_max
from huygens.core.probing.records import Departures
from huygens.core.probing.timestamp_buffer import TimestampBuffer
from huygens.core.probing.timestamp_mode import Coverage, TimestampMode
from huygens.core.probing.tuning import PROBING
from huygens.core.protocol.address import Route
from huygens.core.protocol.session import Session
from huygens.core.protocol.wire import STREAM_SPAN, TRAIN_LENGTH, RecordKind

_NONE = np.empty(0, np.int64), np.empty(0, np.int64)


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


@dataclass(slots=True)
class EndStream:
    stream: int


class TrainSupply:
    """Keeps one stream of the probe thread some seconds ahead."""

    def __init__(self, stream: int) -> None:
        self._stream, self._queued = stream, stream * STREAM_SPAN // TRAIN_LENGTH
        self._session: Session | None = None

    def top_up(self, session: Session, stride: int, next_sequence: int) -> QueueTrains:
        unsent = next_sequence // TRAIN_LENGTH
        first = self._queued if session is self._session else unsent
        self._session, self._queued = session, max(first, unsent + -(-PROBING.trains_ahead // stride))
        trains = session.make_trains(first, self._queued - first)
        return QueueTrains(self._stream, session.route, stride, first, trains)

    def uses(self, session: Session | None) -> bool:
        return session is self._session

    def end(self) -> EndStream:
        self._session = None
        return EndStream(self._stream)


class Sender:
    def __init__(self, stream: int, timestamp_mode: TimestampMode) -> None:
        self._timestamp_mode = timestamp_mode
        self.buffer = TimestampBuffer(stream * STREAM_SPAN)
        self.unreported: list[tuple[Ints, Ints]] = []  # send times that the peer has yet to hear of
        self.supply = TrainSupply(stream)
        self._kernel_stamps = Coverage(PROBING.kernel_stamp_probes)
        self.wait_ns = 0  # from the system call to the transmit stamp: the time in this host's own queue
        self._called = _NONE  # the last batch of system calls
        self._early = _NONE  # arrivals that a peer told of before the probes' departures were collected

    @property
    def user_stamps(self) -> bool:
        return not self._kernel_stamps.suffices

    def queue_trains(self, session: Session, stride: int) -> QueueTrains:
        queued = self.supply.top_up(session, stride, self.buffer.next)
        queued.asks_nic, queued.flow = self._timestamp_mode.by_nics and stride == 1, session.flow
        return queued

    def note_departures(self, departures: Departures) -> None:
        self.buffer.reach(max(fast_max(sequences) for sequences, _ in departures.values()) + 1)
        self._kernel_stamps.add(len(departures.get(RecordKind.STAMPED, _NONE)[0]), 0)
        if self._timestamp_mode.by_nics:
            stamps = departures.get(RecordKind.NIC_STAMPED, _NONE)
            self._timestamp_mode.note_stamped(stamps[1])
        else:
            stamps = departures.get(RecordKind.SENT if self.user_stamps else RecordKind.STAMPED, _NONE)
        self.buffer.note_sent(*stamps)
        self.unreported.append(stamps)
        self._measure_wait(departures.get(RecordKind.SENT, _NONE), stamps)
        if len(self._early[0]):
            self._note_arrived(*self._early)
            self._early = _NONE

    def _measure_wait(self, called: tuple[Ints, Ints], stamps: tuple[Ints, Ints]) -> None:
        """Behind a long queue, a stamp comes in the batch after that of its call."""
        sequences, times_ns = map(np.concatenate, zip(self._called, called, strict=True))
        self._called = called
        if len(sequences):
            places = sequences[:-1].searchsorted(stamps[0])
            waits_ns = (stamps[1] - times_ns[places])[(sequences[places] == stamps[0]) & (stamps[1] > 0)]
            if len(waits_ns):
                waits_ns.sort()
                self.wait_ns = waits_ns.item(len(waits_ns) // 2)

    def discard(self) -> None:
        self.buffer.discard()
        self._early = _NONE

    def acknowledge(self, sequences: Ints, times_ns: Ints) -> None:
        """A peer whose cycle is ahead of ours tells of probes that are not yet known to have left."""
        buffer = self.buffer
        # Before any has left, those are an earlier daemon's.
        if len(sequences) and fast_max(sequences) >= buffer.next > buffer.first:
            early = sequences >= buffer.next
            self._early = sequences[early], times_ns[early]
        self._note_arrived(sequences, times_ns)

    def _note_arrived(self, sequences: Ints, times_ns: Ints) -> None:
        """Probes that arrive without ever being stamped mean that the driver or the kernel will not do it.

        The clock reading taken before the send then stands in. It is early, so bounds stay true.
        """
        count = len(self.buffer.note_arrived(sequences, times_ns)[0])
        self._timestamp_mode.note_acknowledged(count)
        self._kernel_stamps.add(0, count)
