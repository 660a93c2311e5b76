"""The probes that we send one peer: keeps the probe thread supplied, and collects their send times."""

import numpy as np

from huygens.core.actions import Feed
from huygens.core.arrays import most
from huygens.core.ledger import Ledger
from huygens.core.probe_feed import Departures
from huygens.core.session import Session
from huygens.core.stamping import Share, Stamping
from huygens.core.wire import STREAM_SPAN, TRAIN_LENGTH, Event, Ints

_TRAINS_AHEAD = 125  # two and a half seconds, for which probing outlasts a busy or frozen interpreter
# Packets for a dead address wait for ARP at the expense of the socket that all peers share.
_SILENT_STRIDE = 16
_EVIDENCE = 200  # arrivals at the peer, before deciding whether the kernel stamps what we send
_NONE = np.empty(0, np.int64), np.empty(0, np.int64)


class Outbound:
    def __init__(self, stream: int, stamping: Stamping) -> None:
        self._stamping = stamping
        self.ledger = Ledger(stream * STREAM_SPAN)
        self.untold: list[tuple[Ints, Ints]] = []  # send times that the peer has yet to hear of
        self._session: Session | None = None
        self._fed = self.ledger.next // TRAIN_LENGTH
        self._kernel_stamps = Share(_EVIDENCE)
        self._early = _NONE  # arrivals that a peer told of before the probes' departures were collected

    @property
    def user_stamps(self) -> bool:
        return not self._kernel_stamps.suffices

    def feed(self, session: Session, *, silent: bool) -> Feed:
        unsent = self.ledger.next // TRAIN_LENGTH
        first = self._fed if session is self._session else unsent
        self._session, self._fed = session, max(first, unsent + _TRAINS_AHEAD)
        trains = session.make_trains(first, self._fed - first)
        stride, asks_nic = (_SILENT_STRIDE, False) if silent else (1, self._stamping.by_nics)
        return Feed(self.ledger.stream, session.route, stride, first, trains, asks_nic)

    def is_fed_by(self, session: Session) -> bool:
        return session is self._session

    def restart(self) -> None:
        """The probe thread's queue has been dropped."""
        self._session = None

    def note(self, departures: Departures) -> None:
        self.ledger.reach(max(most(sequences) for sequences, _ in departures.values()) + 1)
        self._kernel_stamps.add(len(departures.get(Event.STAMPED, _NONE)[0]), 0)
        if self._stamping.by_nics:
            stamps = departures.get(Event.NIC_STAMPED, _NONE)
            self._stamping.note_stamped(stamps[1])
        else:
            stamps = departures.get(Event.SENT if self.user_stamps else Event.STAMPED, _NONE)
        self.ledger.note_sent(*stamps)
        self.untold.append(stamps)
        if len(self._early[0]):
            self._note_arrived(*self._early)
            self._early = _NONE

    def discard(self) -> None:
        self.ledger.discard()
        self._early = _NONE

    def acknowledge(self, sequences: Ints, times_ns: Ints) -> None:
        """A peer whose cycle is ahead of ours tells of probes that are not yet known to have left."""
        ledger = self.ledger
        # Before any has left, those are an earlier daemon's.
        if len(sequences) and most(sequences) >= ledger.next > ledger.first:
            early = sequences >= ledger.next
            self._early = sequences[early], times_ns[early]
        self._note_arrived(sequences, times_ns)

    def _note_arrived(self, sequences: Ints, times_ns: Ints) -> None:
        """Probes that arrive without ever being stamped mean that the driver or the kernel will not do it.

        The clock reading taken before the send then stands in. It is early, so bounds stay true.
        """
        news = len(self.ledger.note_arrived(sequences, times_ns)[0])
        self._stamping.note_acknowledged(news)
        self._kernel_stamps.add(0, news)
