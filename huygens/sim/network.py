"""The simulated network: a switch with a queue before every host, and faults on single paths."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from huygens._units import SECOND
from huygens.core.wire import Floats, Ints

_HEADERS_BYTES = 42
_CROSS_FRAME_BYTES = 1500
_BURST_FRAMES = 5, 60


@dataclass
class PathFault:
    """What is wrong with one direction of one path."""

    loss: float = 0.0
    extra_ns: int = 0
    probes_only: bool = False


class PortQueue:
    """A first-in first-out port that cross traffic fills in random bursts."""

    def __init__(self, rng: np.random.Generator, bits_per_s: float) -> None:
        self.load = 0.0
        self.ns_per_byte = 8 * SECOND / bits_per_s
        self._rng, self._made_ns = rng, 0
        self._arrivals_ns, self._empty_ns = np.zeros((2, 1))  # of each burst; and when it has left

    def _extend(self, until_ns: int) -> None:
        start_ns, self._made_ns = max(self._made_ns, until_ns - 2 * SECOND), until_ns + SECOND // 4
        frame_ns = _CROSS_FRAME_BYTES * self.ns_per_byte
        count = self._rng.poisson(
            self.load * (self._made_ns - start_ns) / (frame_ns * sum(_BURST_FRAMES) / 2)
        )
        arrivals = np.sort(self._rng.uniform(start_ns, self._made_ns, count))
        work = self._rng.integers(*_BURST_FRAMES, count, endpoint=True) * frame_ns
        # Lindley's recursion, unrolled.
        done = work.cumsum()
        empty = done + np.maximum(np.maximum.accumulate(arrivals - done + work), self._empty_ns[-1])
        kept = max(int(self._arrivals_ns.searchsorted(start_ns - SECOND)) - 1, 0)
        self._arrivals_ns = np.concatenate((self._arrivals_ns[kept:], arrivals))
        self._empty_ns = np.concatenate((self._empty_ns[kept:], empty))

    def leave_ns(self, arrive_ns: Ints, size: int) -> Floats:
        """When each packet has been sent on. Those in a row are a train, and wait for each other."""
        leave = arrive_ns.astype(np.float64)
        if self.load:
            if arrive_ns.max() > self._made_ns:
                self._extend(int(arrive_ns.max()))
            leave = np.maximum(
                leave, self._empty_ns[np.maximum(self._arrivals_ns.searchsorted(leave) - 1, 0)]
            )
        own_ns = (size + _HEADERS_BYTES) * self.ns_per_byte
        places = np.arange(leave.shape[1]) * own_ns
        result: Floats = np.maximum.accumulate(leave - places, axis=1) + places + own_ns
        return result


class Network:
    def __init__(self, rng: np.random.Generator, wire_ns: int, bits_per_s: float) -> None:
        self._rng, self._wire_ns = rng, wire_ns
        self.queues: dict[str, PortQueue] = defaultdict(lambda: PortQueue(rng, bits_per_s))
        self.faults: dict[tuple[str, str], PathFault] = defaultdict(PathFault)
        self.loss = 0.0

    def carry(self, src_ip: str, dst_ip: str, sent_ns: Ints, size: int, *, probes: bool) -> Ints:
        """Arrival times for rows of packets; -1 for those that are lost."""
        if src_ip == dst_ip:
            return sent_ns + 1000
        fault = self.faults[src_ip, dst_ip]
        if fault.probes_only and not probes:
            fault = PathFault()
        arrive_ns = (
            self.queues[dst_ip].leave_ns(sent_ns + self._wire_ns + fault.extra_ns, size).astype(np.int64)
        )
        if loss := 1 - (1 - self.loss) * (1 - fault.loss):
            arrive_ns[self._rng.random(arrive_ns.shape) < loss] = -1
        return arrive_ns
