"""One inbound path's delays and losses: the last minute in detail, and totals since the start."""

import math
from array import array
from collections import deque
from typing import NamedTuple

from huygens._units import MINUTE, MS, SECOND
from huygens.core import _native
from huygens.core.probing.tuning import PROBING
from huygens.core.protocol.messages import Path
from huygens.core.protocol.wire import PROBES_PER_SECOND

# From 1 us to 1 s, with six to a decade.
_FIRST_EDGES_NS = 1000, 1500, 2000, 3000, 5000, 7000
HISTOGRAM_EDGES_NS = (*(ns * 10**power for power in range(6) for ns in _FIRST_EDGES_NS), SECOND)
_EDGES = array("q", HISTOGRAM_EDGES_NS).tobytes()


class Delays(NamedTuple):
    ns: bytes  # 64-bit words
    error_ns: int
    bound_ns: int


class _Slice(NamedTuple):
    start_ns: int
    end_ns: int
    arrivals: int
    lost: int
    delays: Delays | None


def presumed_sent(silence_ns: int, stride: int) -> int:
    return silence_ns * PROBES_PER_SECOND // (stride * SECOND)


class PathStats:
    def __init__(self, now_ns: int) -> None:
        self.stride = 1  # the sender's rounds a train
        self.received = self.lost = self.total_delay_ns = 0
        self.histogram = array("q", [0] * (len(HISTOGRAM_EDGES_NS) + 1))
        self._slices: deque[_Slice] = deque()
        self._end_ns = self._checked_ns = now_ns
        self._counted_ahead = 0

    @property
    def silence_ns(self) -> int:
        silence_ns = self._checked_ns - self._end_ns
        return silence_ns if silence_ns >= PROBING.silent_ns else 0

    def add(self, now_ns: int, arrivals: int, lost: int, delays: Delays | None) -> None:
        """What became known since the last call."""
        self._slices.append(_Slice(self._end_ns, max(now_ns, self._end_ns + 1), arrivals, lost, delays))
        while self._slices[0].end_ns < now_ns - MINUTE:
            self._slices.popleft()
        self._end_ns = self._checked_ns = self._slices[-1].end_ns
        self.received += arrivals
        self.lost += max(lost - self._counted_ahead, 0)
        self._counted_ahead = 0
        if delays:
            self.total_delay_ns += _native.count_delays(delays.ns, _EDGES, self.histogram)

    def add_silence(self, now_ns: int) -> None:
        """Nothing came, so the sender is presumed to be sending at its usual rate, with all lost."""
        self._checked_ns = now_ns
        if self.silence_ns >= PROBING.counted_silence_ns:
            self.lost += presumed_sent(self.silence_ns, self.stride) - self._counted_ahead
            self._counted_ahead = presumed_sent(self.silence_ns, self.stride)

    def summary(self, now_ns: int, window_ns: int, names: tuple[str, str, str], *, comparable: bool) -> Path:
        start_ns = self._checked_ns - window_ns
        covered_ns = min(self.silence_ns, window_ns)
        arrivals, lost, timed = 0, presumed_sent(covered_ns, self.stride), []
        for each in reversed(self._slices):
            if each.end_ns <= start_ns + 50 * MS:
                break
            inside_ns = each.end_ns - max(each.start_ns, start_ns)
            covered_ns += inside_ns
            arrivals += each.arrivals
            # After an outage one slice spans it all, and only its recent part belongs to the window.
            lost += (
                each.lost
                if each.start_ns > start_ns - SECOND
                else each.lost * inside_ns // (each.end_ns - each.start_ns)
            )
            if each.delays:
                timed.append(each.delays)
        figures: tuple[int | None, ...] = (None,) * 6
        if comparable and arrivals and timed:
            delays_ns, errors_ns, bounds_ns = zip(*timed, strict=True)
            error_ns = round(math.hypot(*errors_ns) / math.sqrt(len(timed)))
            figures = *_native.delay_quantiles(b"".join(delays_ns)), error_ns, max(bounds_ns)
        low, middle, high, top, error, bound = figures
        sent, age_ns = arrivals + lost, max(now_ns - self._checked_ns, 0)
        loss = lost / sent if sent else 0.0
        return Path(*names, low, middle, high, top, error, bound, loss, sent, arrivals, covered_ns, age_ns)
