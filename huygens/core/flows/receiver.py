"""The loss and the queue of each flow from one peer. Here flows count from 0."""

import math
from collections import deque
from statistics import median_low
from typing import NamedTuple

from huygens._units import MS, SECOND
from huygens.core.detector.delay import DelayMonitor, queue_limit_ns
from huygens.core.flows.tuning import FLOWS_TUNING
from huygens.core.probing.timestamp_buffer import unpack_column
from huygens.core.protocol.messages import FlowStamps, Share, Signed, Whole
from huygens.core.protocol.wire import FLOWS, PROBES_PER_SECOND, ROUND_NS, STREAM_SPAN, TRAIN_LENGTH

_EACH = range(FLOWS)
_ZEROS = [0] * FLOWS
_KEPT_BITS = (1 << FLOWS_TUNING.kept_reports) - 1


class FlowCounts(NamedTuple):
    """A row of messages.FLOW_COUNTS, without its path."""

    sweeps: int
    lost: list[int]
    missed: list[int]
    queued: list[int]
    queue_ms: list[float]

    @property
    def is_calm(self) -> bool:
        return not any((*self.lost, *self.missed, *self.queued, *self.queue_ms))


class FlowFigures(NamedTuple):
    loss: Share
    sent: Whole
    delay_ns: Signed | None


class FlowReceiver:
    """Lasts for one stream."""

    def __init__(self, now_ns: int, stamps: FlowStamps) -> None:
        self.stream = stamps.next_sequence // STREAM_SPAN
        self.missed = _ZEROS
        self._sent_ns: dict[int, int] = {}
        self._arrived_ns: dict[int, int] = {}
        self._last, self.heard_ns = [-1] * FLOWS, [now_ns] * FLOWS  # each flow's last arrival
        self._newest = self._floor = -1  # nothing up to the floor is counted
        self._sweeps: deque[list[bool]] = deque(maxlen=FLOWS_TUNING.kept_sweeps)  # which flows lost a probe
        self._delays_ns = [deque[int](maxlen=FLOWS_TUNING.kept_reports) for _ in _EACH]
        self._queued, self._queues_ms = [0] * FLOWS, [0.0] * FLOWS  # the first has a bit for each report
        self._floors_ns = [math.inf] * FLOWS
        self.announce(now_ns, stamps)

    def announce(self, now_ns: int, stamps: FlowStamps) -> None:
        self._announced, self._announced_ns = stamps.next_sequence, now_ns
        self._sweep_ns = stamps.stride * ROUND_NS * FLOWS // TRAIN_LENGTH
        if len(self._sent_ns) < 16 * FLOWS:
            self._sent_ns.update(zip(*(each.tolist() for each in unpack_column(stamps.sent)), strict=True))

    def arrive(self, now_ns: int, sequences: list[int], times_ns: list[int]) -> bool:
        """Returns whether any is new. The peer's last daemon had the same stream, with later numbers."""
        end = self._announced + (abs(now_ns - self._announced_ns) // SECOND + 1) * PROBES_PER_SECOND
        before = len(self._arrived_ns)
        for sequence, time_ns in zip(sequences, times_ns, strict=True):
            if max(self._floor, self.stream * STREAM_SPAN - 1) < sequence < end:
                self._arrived_ns.setdefault(sequence, time_ns)
                if sequence > self._last[flow := sequence % FLOWS]:
                    self._last[flow], self.heard_ns[flow] = sequence, time_ns or now_ns
        if self._floor < 0 and self._arrived_ns:
            self._floor = min(self._arrived_ns) - 1
        self._newest = max(self._last)
        return len(self._arrived_ns) > before

    def excuse(self, now_ns: int) -> None:
        """Whatever is missing up to now was not the path's doing."""
        self._floor, self.heard_ns, self.missed = self._newest, [now_ns] * FLOWS, _ZEROS
        self._sent_ns, self._arrived_ns = {}, {}

    def close(self, now_ns: int, delay: DelayMonitor, *, is_silent: bool) -> FlowCounts | None:
        """Call once a second. None if no flow arrives while the daemon's own port does, as through NAT."""
        if self._newest < 0:
            self._sent_ns = {}
            return None
        self._measure_queues(now_ns, delay)
        sweeps = self._take_sweeps()
        missed = [max(now_ns - each - FLOWS_TUNING.late_ns, 0) // self._sweep_ns for each in self.heard_ns]
        if min(missed) and not is_silent:
            self.missed = _ZEROS
            return None
        if not min(missed):  # a sender that was held up has yet to come to some flows
            passed = (
                (self._newest - max(last, self._first(flow))) // FLOWS for flow, last in enumerate(self._last)
            )
            missed = list(map(min, missed, passed))
        self.missed = [min(each, 255) for each in missed]
        lost = list(map(sum, zip(*sweeps, strict=True))) or _ZEROS
        return FlowCounts(
            len(sweeps), lost, self.missed, [each.bit_count() for each in self._queued], self._queues_ms
        )

    def _first(self, flow: int) -> int:
        """A number on this flow from before the stream began."""
        start = self.stream * STREAM_SPAN
        return start - (start - flow - 1) % FLOWS - 1

    def _take_sweeps(self) -> list[list[bool]]:
        """A probe has one more sweep in which to arrive. One that is lost whole is an outage, not loss."""
        end = (self._newest + 1) // FLOWS * FLOWS - FLOWS
        first = max(-(-(self._floor + 1) // FLOWS) * FLOWS, end - FLOWS_TUNING.kept_sweeps * FLOWS)
        starts = range(first, end, FLOWS)
        sweeps = [[start + flow not in self._arrived_ns for flow in _EACH] for start in starts]
        if starts:
            self._floor = end - 1
            self._arrived_ns = {key: each for key, each in self._arrived_ns.items() if key >= end}
        self._sweeps += (sweeps := [each for each in sweeps if not all(each)])
        return sweeps

    def _measure_queues(self, now_ns: int, delay: DelayMonitor) -> None:
        """Each flow is compared with the coded pairs, whose queue the round trip has confirmed."""
        sent, self._sent_ns, self._queues_ms = self._sent_ns, {}, [0.0] * FLOWS
        if not (scale := delay.scale(now_ns)):
            return
        least: dict[int, int] = {}
        for sequence, sent_ns in sent.items():
            if arrived_ns := self._arrived_ns.get(sequence):
                delay_ns, flow = scale.delay_ns(sent_ns, arrived_ns), sequence % FLOWS
                least[flow] = min(delay_ns, least.get(flow, delay_ns))
            elif sequence > max(self._last[sequence % FLOWS], self._floor):
                self._sent_ns[sequence] = sent_ns  # it may be in a long queue
        empty_ns = min([scale.empty_ns, *least.values()])
        for flow, delay_ns in least.items():
            self._delays_ns[flow].append(delay_ns)
            queue_ns: float = delay_ns - empty_ns
            if empty_ns > FLOWS_TUNING.long_path_ns:
                self._floors_ns[flow] = min(self._floors_ns[flow], queue_ns)
                queue_ns -= self._floors_ns[flow]
            self._queued[flow] = self._queued[flow] << 1 & _KEPT_BITS | (queue_ns > queue_limit_ns(empty_ns))
            self._queues_ms[flow] = (
                min(queue_ns / MS, 60_000) if queue_ns > FLOWS_TUNING.shown_queue_ns else 0.0
            )

    def lost(self, flow: int) -> int:
        """Of late."""
        return sum(sweep[flow] for sweep in self._sweeps)

    def slowest_ns(self, flow: int) -> float:
        """Its longest delay in the last two reports."""
        return max(list(self._delays_ns[flow])[-2:], default=math.inf)

    def troubled(self) -> tuple[int, ...]:
        """Numbered as on the wire."""
        lost = list(map(sum, zip(*self._sweeps, strict=True))) or _ZEROS
        return tuple(
            flow + 1
            for flow in _EACH
            if max(self.missed[flow], lost[flow]) >= FLOWS_TUNING.troubled_missed
            or self._queued[flow] & 3 == 3
        )

    def figures(self) -> list[FlowFigures]:
        sent = len(self._sweeps)
        return [
            FlowFigures(1.0, max(sent, missed), None)
            if missed >= FLOWS_TUNING.troubled_missed
            else FlowFigures(self.lost(flow) / max(sent, 1), sent, median_low(delays) if delays else None)
            for flow, (missed, delays) in enumerate(zip(self.missed, self._delays_ns, strict=True))
        ]
