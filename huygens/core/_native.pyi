"""The per-probe work, in C: see ext/probing and ext/estimator. Arrays of C structures travel as bytes."""

from array import array
from hashlib import blake2b
from typing import NewType

from huygens.core.protocol.messages import Column, Line

Arrivals = NewType("Arrivals", bytes)
Departures = NewType("Departures", bytes)
Probes = NewType("Probes", bytes)  # three 64-bit words each: when it left, when it arrived, and its number

ARRIVAL_SIZE: int
FLOW_LATE_NS: int
OLDEST_EVIDENCE_MS: int
SHOWN_QUEUE_NS: int
TROUBLED_MISSED: int

def make_trains(keyed: blake2b, header: int, session: int, first: int, count: int, /) -> bytes: ...
def keep_authentic(keyed: blake2b, arrivals: Arrivals, max_trains: int, /) -> tuple[Arrivals, int]:
    """Also returns how many are not."""

def group_arrivals(records: bytes, rounds: int, /) -> dict[int, Arrivals]:
    """By twice the session's number, and one more for flow probes."""

def group_departures(records: bytes, /) -> tuple[dict[int, Departures], int]:
    """By stream. Also returns how many more probes asked for a stamp than got one."""

def clock_readings(records: bytes, /) -> list[tuple[int, int]]:
    """Of the oscillator and the system clock."""

class TimestampBuffer:
    first: int
    next: int
    def __init__(self, first_sequence: int, /, *, is_outbound: bool) -> None: ...
    def reach(self, next_sequence: int, /) -> None: ...
    def note_departures(self, departures: Departures, kind: int, /) -> tuple[int, int, int]:
        """Returns a struct departure_counts."""

    def note_arrivals(
        self, arrivals: Arrivals, end: int, counted: int, by_nics: bool, /
    ) -> tuple[int, int, int, int, int, int, int]:
        """Returns a struct arrival_counts."""

    def note_column(self, column: Column, /) -> tuple[int, bool]:
        """Returns how many arrivals are new, and whether any is of a probe that is not known to have left."""

    def arrivals_from(self, sequence: int, /) -> int: ...
    def take_unreported(self) -> tuple[int, int, bytes]:
        """The fields of a Column."""

    def take_probes(self) -> Probes: ...
    def discard(self) -> None: ...

def measure_delays(
    probes: Probes, sender: Line, receiver: Line, /
) -> tuple[bytes, int, tuple[int, int], tuple[int, int]]:
    """The delays, the least, the stamps of its probe, and the first and last arrival."""

def median_probe(probes: Probes, /) -> tuple[int, int]: ...
def delay_quantiles(delays_ns: bytes, /) -> tuple[int, int, int, int]:
    """The least, the median, the 99th percentile and the most."""

def count_delays(delays_ns: bytes, edges_ns: bytes, buckets: array[int], /) -> int: ...

class FlowReceiver:
    first: int
    def __init__(self, now_ns: int, next_sequence: int, /) -> None: ...
    def announce(self, now_ns: int, next_sequence: int, sweep_ns: int, sent: Column, /) -> None: ...
    def arrive(self, now_ns: int, arrivals: Arrivals, /) -> int | None: ...
    def excuse(self, now_ns: int, /) -> None: ...
    def close(
        self, now_ns: int, scale: tuple[Line, Line, int, float, float] | None, is_silent: bool, /
    ) -> tuple[int, tuple[bytes, ...] | None] | None:
        """The sweeps, and unless the path is calm, the other fields of its row of FLOW_COUNTS."""

    def troubled(self) -> bytes:
        """Numbered as on the wire."""

    def flow(self, index: int, /) -> tuple[int, int, int, int, list[int]]:
        """The fields of a FlowState."""

class EdgeEstimator:
    floor_ns: float | None
    skew_ns: float
    purity: float
    wander_ppb2_per_s: float
    is_impossible: bool
    is_queued: bool
    def __init__(
        self, max_drift: float, has_purity: bool, has_tx_latency: bool, has_svm: bool, /
    ) -> None: ...
    def restart(self) -> None: ...
    def update(
        self,
        now_ns: int,
        outbound: TimestampBuffer,
        inbound: TimestampBuffer,
        uncertainty_ns: int,
        has_user_stamps: bool,
        /,
    ) -> tuple[int, float, float, float, float, float, float, float] | None:
        """Takes the buffers' new pairs, and returns the fields of an Edge."""

    def offset_at(self, local_ns: int, /) -> int | None: ...

def fit_margin(
    above: bytes, below: bytes, stiffness: float, share: float, /
) -> tuple[float, float, float, float, float]: ...
def shorten_paths(
    distances: memoryview, tails: memoryview, heads: memoryview, lengths: memoryview, /
) -> None: ...
