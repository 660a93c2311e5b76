"""How long a simulated kernel takes to send a probe, and to stamp one that arrives."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from huygens._units import SECOND
from huygens.core.arrays import Floats, Ints
from huygens.core.protocol.wire import ROUND_NS, TRAIN_LENGTH

_BEFORE_STAMP_NS, _AFTER_WIRE_NS = 1500, 4500  # the other parts of one system call
_CALL_SCATTER_NS = 250
_STATES = np.array([-1.2, 0.0, 1.2])  # of the core's frequency, in units of `speed_spread`
_STATE_LASTS_S, _PRESSURE_LASTS_S = 0.5, 0.2
_BEND = 3.0  # how much more than its share the work after the stamp suffers from a slow core


@dataclass
class StampNoise:
    """The defaults resemble kernel software stamps, as recorded on a virtual machine."""

    stack_ns: float = 1500.0  # between the transmit stamp and the wire, at the core's usual speed
    speed_spread: float = 0.1  # that speed changes by this share
    pressure_spread: float = 0.015  # likewise each part of a call by itself, as caches fill with other work
    tail_ns: float = 120.0  # mean of a long-tailed delay on top
    cold_ns: float = 1500.0  # mean of a further one, for the first packet of a train
    jitter_ns: float = 10.0  # of receive stamps
    moderation_ns: int = 0  # the least time between a NIC's receive interrupts, which stamps wait for
    missing: float = 0.0  # share of transmit stamps that never come
    late_ns: int = 0  # they come up to this long after the send, in any order
    stamp_error: Callable[[str, int], Ints] | None = None  # errors for a source's next receive stamps

    @classmethod
    def hardware(cls) -> "StampNoise":
        return cls(stack_ns=0.0, tail_ns=5.0, cold_ns=0.0, jitter_ns=8.0)


def moderated(arrived_ns: Ints, moderation_ns: int) -> Ints:
    """When each of one peer's probes is seen. One that comes soon after an interrupt waits for the next."""
    seen_ns, last_ns = arrived_ns.tolist(), -moderation_ns
    for place, at_ns in enumerate(seen_ns):
        last_ns = seen_ns[place] = max(at_ns, last_ns + moderation_ns) if at_ns > last_ns else last_ns
    return np.array(seen_ns, np.int64)


class SendTimes(NamedTuple):
    """A row a train."""

    called_ns: Ints
    stamped_ns: Ints
    wire_ns: Ints


class SendLatency:
    """No straight line relates the parts of a call."""

    def __init__(self, rng: np.random.Generator, noise: StampNoise) -> None:
        self._rng, self._noise = rng, noise
        self._state, self._pressure = 0.0, np.zeros(3)
        self._core_share = rng.uniform(0.7, 1)  # of the work after the stamp; the rest waits for memory

    def next_round(self) -> Floats:
        """How much longer than usual the three parts of a call take."""
        rng, noise, round_s = self._rng, self._noise, ROUND_NS / SECOND
        if rng.random() < round_s / _STATE_LASTS_S:
            self._state = rng.choice(_STATES) * noise.speed_spread
        kept = math.exp(-round_s / _PRESSURE_LASTS_S)
        self._pressure = kept * self._pressure + rng.normal(0, math.sqrt(1 - kept**2), 3)
        stack = self._core_share * self._state * (1 + _BEND * self._state / 2)
        slowness: Floats = (
            1 + np.array([self._state, stack, self._state]) + noise.pressure_spread * self._pressure
        )
        return slowness

    def send(self, first_ns: Ints, slowness: Floats) -> SendTimes:
        """Takes each train's start, and its round's row from `next_round`."""
        noise, rng, shape = self._noise, self._rng, (len(first_ns), TRAIN_LENGTH)
        before_ns, stack_ns, after_ns = (slowness * [_BEFORE_STAMP_NS, noise.stack_ns, _AFTER_WIRE_NS]).T[
            ..., None
        ]
        stack_ns = stack_ns + noise.tail_ns * rng.lognormal(-0.5, 1, shape)
        stack_ns[:, 0] += rng.exponential(noise.cold_ns, len(stack_ns))
        call_ns = before_ns + stack_ns + after_ns + rng.exponential(_CALL_SCATTER_NS, shape)
        called_ns = first_ns[:, None] + (call_ns.cumsum(axis=1) - call_ns).astype(np.int64)
        stamped_ns = called_ns + before_ns.astype(np.int64)
        return SendTimes(called_ns, stamped_ns, stamped_ns + np.rint(stack_ns).astype(np.int64))
