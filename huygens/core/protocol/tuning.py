"""The limits and timers of sessions."""

from dataclasses import dataclass

from huygens._units import MINUTE, MS, SECOND


@dataclass(frozen=True)
class ProtocolTuning:
    # transport.py
    max_contacts: int = 250_000  # addresses with a session; over twice the largest mesh
    # Handshakes answered but not confirmed; bounds the memory for replayed hellos.
    max_half_open: int = 16_384
    kept_per_contact: int = 4  # sessions, hellos and waiting messages: enough for handshakes that cross
    quiet_ns: int = 1600 * MS  # every message is answered within a second, so the peer may have restarted
    hello_gap_ns: int = 400 * MS  # between hellos to one address; longer than a round trip between continents
    searching_hellos: int = 12  # on other flows, at once: one is answered even if half the routes are dead
    search_hosts: int = 64  # in a larger mesh they are fewer, or a busy coordinator would be flooded
    searches: int = 4  # after a peer falls silent; from then on it is sent one such hello at a time
    session_proven_ns: int = 100 * MS  # a session that was used this lately needs no renewal
    overload_ns: int = 2 * SECOND  # for which a host that is behind ignores needless hellos
    idle_ns: int = 2 * MINUTE  # then a contact is dropped; longer than any link or query lasts unused
    idle_check_ns: int = 15 * SECOND  # seldom, since a coordinator has many
    key_grace_ns: int = 5 * SECOND  # sessions outlive a removed key by this, while new ones take over
    notices_per_second: int = 20  # to hosts with another key; too few to amplify an attack

    # session.py
    max_unfinished: int = 2  # split messages in one session; an older one has lost a part
    max_trains_checked: int = 1024  # in one batch, which bounds the work that forged probes cause

    # rejections.py
    rejection_shown_ns: int = 10 * SECOND  # in `status`; a misconfigured host retries more often than this
    max_rejected_sources: int = 4  # named in `status`, so that a scan cannot fill it


PROTOCOL = ProtocolTuning()
