"""Decides whether a link uses its NICs' stamps: only if both ends have them, in both directions.

A software stamp is taken microseconds from the wire. That cancels when both ends use one, and would
pass for an offset if only one did.
"""

from typing import Literal

from huygens.core.probing.tuning import PROBING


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
        self.has_nic = self.offered = self.by_nics = False
        self.uncertainty_ns = 0  # what reading both NICs' clocks can take off a delay
        self._arrivals, self._departures = Coverage(), Coverage()
        self._retry_ns: int | None = None

    @property
    def lacking(self) -> Literal["receive", "transmit"] | None:
        """The stamps that this host's NIC ought to give, and does not."""
        if not self.has_nic or self.offered:
            return None
        return "transmit" if self._arrivals.suffices else "receive"

    def note_arrived(self, stamped: int, probes: int) -> None:
        if self.has_nic:
            self._arrivals.add(stamped, probes)

    def note_stamped(self, stamped: int) -> None:
        if self.by_nics:
            self._departures.add(stamped, 0)

    def note_acknowledged(self, count: int) -> None:
        """Only probes that reached the peer have surely passed the NIC."""
        if self.by_nics:
            self._departures.add(0, count)

    def agree(self, now_ns: int, own_uncertainty_ns: int | None, peer_uncertainty_ns: int | None) -> bool:
        """Takes each end's offer, None if it makes none. Returns whether the kind of stamp has changed."""
        if not self._departures.suffices:
            self._departures, self._retry_ns = Coverage(), now_ns + PROBING.nic_retry_ns
        self.has_nic = own_uncertainty_ns is not None
        if self._retry_ns is not None and not (
            self.has_nic and 0 < self._retry_ns - now_ns <= PROBING.nic_retry_ns
        ):
            self._retry_ns = None
        self.offered = self.has_nic and self._arrivals.suffices and self._retry_ns is None
        before, self.by_nics = self.by_nics, self.offered and peer_uncertainty_ns is not None
        self.uncertainty_ns = (own_uncertainty_ns or 0) + (peer_uncertainty_ns or 0) if self.by_nics else 0
        if self.by_nics != before:
            self._departures = Coverage()
        return self.by_nics != before
