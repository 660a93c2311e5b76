"""Asks the chronyd on loopback for its tracking report and sources, as `chronyc` does without privilege."""

import os
import socket
import struct
from typing import NamedTuple

from huygens._errors import ConfigError
from huygens._units import SECOND
from huygens.linux import clocks

# Reference ids that stand for no outside source of time.
OUR_REFID, LOCAL_REFID = b"HUYG", bytes((127, 127, 1, 1))
NO_NTP_DAEMON = (
    "neither chronyd nor systemd-timesyncd answers: run one of them, chronyd with its `cmdport` open on "
    "127.0.0.1, or set `reference_error`"
)

_TIMEOUT_S = 1.0
_MAX_SOURCES = 64
_ATTEMPTS = 3
# Version 6 of the command protocol, in chrony's candm.h. `I` in a body is often chrony's own float format.
_VERSION, _REQUEST, _REPLY = 6, 1, 2
_REQUEST_HEAD = struct.Struct("!BB2xH2x4s8xI")  # version, type, command, sequence, index of a source
_REPLY_HEAD = struct.Struct("!BB4xHH6x4s8x")  # version, type, kind of reply, status, sequence
_SELECTED, _REFCLOCK, _UNSYNCHRONISED = 0, 2, 3
_LEAPS = {1: 1, 2: -1}


class _ChronydCommand(NamedTuple):
    code: int
    reply: int
    body: struct.Struct


_TRACKING = _ChronydCommand(33, 5, struct.Struct("!4s22xH3I9I"))
_COUNT = _ChronydCommand(14, 2, struct.Struct("!I"))
_SOURCE = _ChronydCommand(15, 3, struct.Struct("!4s20xHH4xi4xII"))


class ChronydTracking(NamedTuple):
    refid: bytes
    is_synchronised: bool
    leap: int
    updated_ns: int  # the time of the sample behind the last update, up to a second early
    correction_ns: int  # chronyd's estimate of UTC, minus the system clock
    last_offset_ns: int  # what the last update subtracted from that estimate
    update_interval_ns: int
    rate: float  # of that estimate against the oscillator
    residual: float  # a correction of that rate which has been measured, and not made
    skew: float  # the error of that rate
    distance_ns: int  # root delay / 2 + root dispersion

    @property
    def update(self) -> tuple[int, int]:
        """Changes with each update."""
        return self.last_offset_ns, self.update_interval_ns


class ChronydSource(NamedTuple):
    is_selected: bool
    is_ours: bool
    age_s: int  # of its last sample, to within a second
    offset_ns: int  # of that sample from chronyd's present estimate
    error_ns: int


class ChronydReport(NamedTuple):
    tracking: ChronydTracking
    sources: tuple[ChronydSource, ...]
    before: clocks.Instant  # `tracking` was read between these two instants
    after: clocks.Instant

    @property
    def selected(self) -> ChronydSource | None:
        return next((each for each in self.sources if each.is_selected), None)

    @property
    def fault(self) -> str | None:
        """Why this report gives no estimate of UTC, and how to fix that."""
        if self.tracking.refid == OUR_REFID:
            return "chronyd follows mesh time, which follows this clock: give chronyd an NTP server instead"
        if self.tracking.refid == LOCAL_REFID:
            return "chronyd has only its `local` stratum: give it an NTP server that it can reach"
        if not self.tracking.is_synchronised or not self.selected:
            return "chronyd is not synchronised: see `chronyc sources`"
        return None


def port() -> int:
    """chronyd's `cmdport`. 0 disables the query."""
    text = os.environ.get("HUYGENS_CHRONYD_PORT", "323")
    if not (text.isascii() and text.isdigit() and len(text) <= 5 and int(text) < 1 << 16):
        raise ConfigError(f"HUYGENS_CHRONYD_PORT is {text!r}. Set it to chronyd's `cmdport`, or to 0.")
    return int(text)


def _float(word: int) -> float:
    """A signed exponent of 7 bits, then a signed coefficient of 25."""
    exponent, coefficient = (word >> 25 ^ 1 << 6) - (1 << 6), (word % (1 << 25) ^ 1 << 24) - (1 << 24)
    return coefficient * 2.0 ** (exponent - 25)


def _exchange(sock: socket.socket, command: _ChronydCommand, index: int = 0) -> bytes:
    sequence, size = os.urandom(4), _REPLY_HEAD.size + command.body.size
    # chronyd sends no reply that is longer than the request.
    sock.send(_REQUEST_HEAD.pack(_VERSION, _REQUEST, command.code, sequence, index).ljust(size, b"\0"))
    data = sock.recv(size)
    if len(data) < size or _REPLY_HEAD.unpack_from(data) != (_VERSION, _REPLY, command.reply, 0, sequence):
        raise ConnectionError("chronyd refused the request, or the reply is not chronyd's")
    return data[_REPLY_HEAD.size :]


def _tracking(body: bytes) -> ChronydTracking:
    refid, leap, high_s, low_s, ns, *words = _TRACKING.body.unpack(body)
    correction, last_offset, _, ppm, residual_ppm, skew_ppm, delay, dispersion, interval = map(_float, words)
    high_s = 0 if high_s == 0x7FFFFFFF else high_s  # from a chronyd with a 32-bit time_t
    return ChronydTracking(
        refid=refid,
        is_synchronised=leap != _UNSYNCHRONISED,
        leap=_LEAPS.get(leap, 0),
        updated_ns=(high_s << 32 | low_s) * SECOND + ns,
        correction_ns=round(correction * SECOND),
        last_offset_ns=round(last_offset * SECOND),
        update_interval_ns=round(interval * SECOND),
        rate=-ppm / 1e6,
        residual=abs(residual_ppm) / 1e6,
        skew=abs(skew_ppm) / 1e6,
        distance_ns=round((abs(delay) / 2 + abs(dispersion)) * SECOND),
    )


def _source(body: bytes) -> ChronydSource:
    address, state, mode, age_s, offset, error = _SOURCE.body.unpack(body)
    return ChronydSource(
        is_selected=state == _SELECTED,
        is_ours=mode == _REFCLOCK and address == OUR_REFID,
        age_s=age_s,
        offset_ns=round(_float(offset) * SECOND),
        error_ns=round(abs(_float(error)) * SECOND),
    )


def ask(port: int) -> ChronydReport | None:
    """None if no chronyd answers. Blocks for up to a second a request."""
    if not port:
        return None
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
            sock.settimeout(_TIMEOUT_S)
            sock.connect(("127.0.0.1", port))
            for _ in range(_ATTEMPTS):
                first = _tracking(_exchange(sock, _TRACKING))
                count = min(int.from_bytes(_exchange(sock, _COUNT)), _MAX_SOURCES)
                sources = tuple(_source(_exchange(sock, _SOURCE, index)) for index in range(count))
                before, body, after = clocks.instant(), _exchange(sock, _TRACKING), clocks.instant()
                # An update in between would leave the sources' offsets relative to another estimate.
                if (tracking := _tracking(body)).update == first.update:
                    return ChronydReport(tracking, sources, before, after)
    except OSError:
        pass
    return None
