"""The probes that one peer sends us: which arrived, and which are lost."""

from huygens.core.arrays import least, most
from huygens.core.health.quality import Loss
from huygens.core.ledger import Ledger
from huygens.core.path_stats import SILENT_NS, Delays, PathStats
from huygens.core.wire import PROBES_PER_SECOND, STREAM_SPAN, Ints


class Inbound:
    def __init__(self, now_ns: int) -> None:
        self.stats, self.loss = PathStats(now_ns), Loss()
        self.heard = 0  # probes that were news
        self.ledger: Ledger | None = None
        self.untold: list[tuple[Ints, Ints]] = []  # arrivals that the peer has yet to hear of
        self._news, self._opened_ns = False, now_ns
        self._arrivals = 0  # since the last tally
        self._settled = self._ripe = 0  # every probe before the first is counted; before the second, overdue
        self._unsettled_arrivals = self._announced = 0

    def announce(self, now_ns: int, next_sequence: int) -> None:
        """The peer has sent everything before this number. Only this opens a stream: a probe could be old."""
        if not self.ledger or next_sequence // STREAM_SPAN > self.ledger.stream:
            self.ledger, self.untold = Ledger(next_sequence), []
            self._settled = self._ripe = self.ledger.first
            self._unsettled_arrivals, self._opened_ns = 0, now_ns
        if next_sequence // STREAM_SPAN == self.ledger.stream:
            self.ledger.reach(next_sequence)
            self._news, self._announced = True, next_sequence

    def arrive(self, now_ns: int, sequences: Ints, times_ns: Ints) -> int:
        """Takes genuine probes, and returns how many of them were replays."""
        if not self.ledger:
            return 0
        end = (self.ledger.stream + 1) * STREAM_SPAN
        if 0 <= now_ns - self._opened_ns < SILENT_NS:
            # The peer's last daemon had the same stream, and its final probes may not have been read yet.
            end = min(end, self._announced + 2 * PROBES_PER_SECOND)
        if least(sequences) < self.ledger.first or most(sequences) >= end:
            ours = (sequences >= self.ledger.first) & (sequences < end)
            sequences, times_ns = sequences[ours], times_ns[ours]
            if not len(sequences):
                return 0
        self.ledger.reach(most(sequences) + 1)
        fresh, fresh_ns = self.ledger.note_arrived(sequences, times_ns)
        if len(fresh):
            self.untold.append((fresh, fresh_ns))
            self.heard += len(fresh)
            self._arrivals += len(fresh)
            late = int(fresh.searchsorted(self._settled)) if fresh.item(0) < self._settled else 0
            self._unsettled_arrivals += len(fresh) - late
            self._news = True
        return len(sequences) - len(fresh)

    def tally(self, now_ns: int, delays: Delays | None, *, excused: bool) -> None:
        """`excused`: what is missing now may be this host's doing, or the peer has stopped on purpose."""
        if not self._news and not delays and not excused:
            self.stats.add_silence(now_ns)
            return
        lost = 0
        if self.ledger:
            # A probe gets one tally's grace to turn up. After a silence, those older than that are overdue.
            due = self._ripe
            if self.stats.silence_ns:
                due = max(due, self.ledger.next - PROBES_PER_SECOND * 2 // 3)
            later = self.ledger.arrivals_from(due)
            lost = max(due - self._settled - (self._unsettled_arrivals - later), 0)
            self._settled, self._ripe, self._unsettled_arrivals = due, self.ledger.next, later
        # The first probes of a stream may have been made for the daemon that ran here before.
        excused = excused or now_ns - self._opened_ns < SILENT_NS
        self.stats.add(now_ns, self._arrivals, 0 if excused else lost, delays)
        if not excused:
            self.loss.add(self._arrivals, lost)
        self._news, self._arrivals = False, 0
