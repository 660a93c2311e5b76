"""Decides whether a link uses its NICs' stamps: only if both ends have them, in both directions.

A software stamp is taken microseconds from the wire. That cancels when both ends use one, and would
pass for an offset if only one did. Likewise both ends put their probes in PTP frames, or neither does.
"""

from typing import Literal

from huygens.core.probing.tuning import PROBING
from huygens.core.protocol.messages import Stamps

Lack = Literal["receive", "transmit", "ptp"]


class Coverage:
    """Whether enough probes get a stamp."""

    def __init__(self, sample_probes: int = PROBING.nic_stamp_probes) -> None:
        self.suffices, self._sample_probes = True, sample_probes
        self._stamped = self._probes = 0

    def add(self, stamped: int, probes: int) -> None:
        self._stamped += stamped
        self._probes += probes
        if self._probes >= self._sample_probes:
            self.suffices = self._stamped >= self._probes * (
                PROBING.too_few_stamped if self.suffices else PROBING.enough_stamped
            )
            self._stamped = self._probes = 0


class TimestampMode:
    def __init__(self) -> None:
        self.has_nic = self.offered = self.by_nics = self._needs_ptp = False
        self.uncertainty_ns = 0  # what reading both NICs' clocks can take off a delay
        self._arrivals, self._departures = Coverage(), Coverage()
        self._failed: tuple[int, Lack] | None = None  # when, and how
        self._dead_exchanges = 0

    @property
    def in_ptp(self) -> bool:
        return self.by_nics and self._needs_ptp

    @property
    def lacking(self) -> Lack | None:
        """What this host's NIC ought to give, and does not."""
        if not self.has_nic or self.offered:
            return None
        return self._failed[1] if self._failed and self._arrivals.suffices else "receive"

    def note_arrived(self, stamped: int, probes: int) -> None:
        if self.by_nics or (self.has_nic and not self._needs_ptp):
            self._arrivals.add(stamped, probes)

    def note_stamped(self, stamped: int) -> None:
        if self.by_nics:
            self._departures.add(stamped, 0)

    def note_acknowledged(self, count: int) -> None:
        """Only probes that reached the peer have surely passed the NIC."""
        if self.by_nics:
            self._departures.add(0, count)

    def note_route(self, now_ns: int, *, is_dead: bool) -> None:
        """Call in each exchange. `is_dead`: only flow probes arrive, as when PTP's port is blocked."""
        self._dead_exchanges = self._dead_exchanges + 1 if is_dead and self.in_ptp else 0
        if self._dead_exchanges >= PROBING.ptp_blocked_exchanges:
            self.note_ptp_lost(now_ns)

    def note_ptp_lost(self, now_ns: int) -> None:
        self._failed = now_ns, "ptp"

    def is_leaving_ptp(self, now_ns: int) -> bool:
        """Whether the probes that are missing now may have been dropped for being PTP's."""
        if self._failed and self._failed[1] == "ptp":
            return 0 <= now_ns - self._failed[0] < PROBING.ptp_excused_ns
        return self._dead_exchanges > 0

    def agree(
        self, now_ns: int, own_uncertainty_ns: int | None, peer: Stamps | None, *, needs_ptp: bool
    ) -> bool:
        """`own_uncertainty_ns` is None if no NIC stamps. Returns whether the kind of stamp has changed."""
        before, self.has_nic = (self.by_nics, self.in_ptp), own_uncertainty_ns is not None
        self._needs_ptp = needs_ptp
        self._review_failures(now_ns)
        self.offered = self.has_nic and self._arrivals.suffices and not self._failed
        peer_uncertainty_ns = None
        if peer:
            peer_uncertainty_ns = peer.ptp_uncertainty_ns if needs_ptp else peer.nic_uncertainty_ns
        self.by_nics = self.offered and peer_uncertainty_ns is not None
        self.uncertainty_ns = (own_uncertainty_ns or 0) + (peer_uncertainty_ns or 0) if self.by_nics else 0
        if has_changed := (self.by_nics, self.in_ptp) != before:
            self._departures = Coverage()
        return has_changed

    def _review_failures(self, now_ns: int) -> None:
        """Some stamps come only when they are asked for, so only a new try shows that they are back."""
        if not self._departures.suffices:
            self._departures, self._failed = Coverage(), (now_ns, "transmit")
        if self._needs_ptp and not self._arrivals.suffices:
            self._arrivals, self._failed = Coverage(), (now_ns, "receive")
        if self._failed and not (self.has_nic and 0 <= now_ns - self._failed[0] < PROBING.nic_retry_ns):
            self._failed = None
