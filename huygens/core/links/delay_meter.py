"""Turns one link's probes into one-way delays in mesh time, and checks them against the two hosts' bounds."""

import math
from typing import NamedTuple

from huygens._units import SECOND
from huygens.core import _native
from huygens.core.estimator.edge import Edge
from huygens.core.estimator.tuning import ESTIMATOR
from huygens.core.links.tuning import LINKS
from huygens.core.probing.path_stats import Delays
from huygens.core.probing.tuning import PROBING
from huygens.core.protocol.messages import ClockState, Line


class Inbound(NamedTuple):
    delays: Delays
    least_ns: int
    arrived_ns: tuple[int, int]  # the first and the last


class DelayMeter:
    def __init__(self, max_drift: float) -> None:
        self._max_drift, self._miss_ns = max_drift, 0
        self._checked_ns: int | None = None
        self._quickest_out: tuple[int, int] | None = None  # of the last probes sent: when it left and arrived

    def restart(self) -> None:
        self._checked_ns = self._quickest_out = None

    def note_contradiction(self, now_ns: int) -> None:
        """The peer has found one."""
        self._miss_ns, self._checked_ns = max(self._miss_ns, 1), now_ns

    def contradiction_ns(self, now_ns: int) -> int | None:
        """By how much a probe lately arrived before it left: 0 if none did, None if none could tell."""
        if self._checked_ns is None or now_ns - self._checked_ns > PROBING.silent_ns:
            return None
        return self._miss_ns

    def measure(
        self,
        now_ns: int,
        outward: _native.Probes,
        inward: _native.Probes,
        own: ClockState,
        theirs: ClockState,
    ) -> Inbound | None:
        """Takes one probe or more. Returns the inbound delays, unless they contradict the bounds."""
        bound_ns, early_ns, inbound = own.bound_ns + theirs.bound_ns, 0, None
        if outward:
            _, least_ns, self._quickest_out, _ = _native.measure_delays(outward, own.line, theirs.line)
            early_ns = -least_ns
        if inward:
            delays_ns, least_ns, _, arrived_ns = _native.measure_delays(inward, theirs.line, own.line)
            early_ns, error_ns = max(early_ns, -least_ns), round(math.hypot(own.error_ns, theirs.error_ns))
            inbound = Inbound(Delays(delays_ns, error_ns, bound_ns), least_ns, arrived_ns)
        self._miss_ns = early_ns if early_ns > bound_ns + self._max_drift * LINKS.stamp_age_ns else 0
        self._checked_ns = now_ns
        return None if self._miss_ns else inbound

    def narrowed(
        self, inbound: Inbound, own: Line, theirs: Line, edge: Edge | None, uncertainty_ns: int
    ) -> Delays:
        """Hosts far from the anchor have wide bounds, but their own probes limit how far apart they are."""
        delays, in_ns, (first_ns, last_ns) = inbound
        if not self._quickest_out:
            return delays
        (sent_ns, delivered_ns), drift = self._quickest_out, 2 * self._max_drift
        if edge:
            divergence = (1 + theirs.rate) * (1 + edge.slope_ppb / SECOND) / (1 + own.rate) - 1
            drift = drift + abs(divergence) + LINKS.rate_sigmas * edge.slope_sigma_ppb / SECOND
        out_ns = theirs.at(delivered_ns) - own.at(sent_ns)
        span_ns = max(sent_ns, last_ns) - min(sent_ns, first_ns)
        bound_ns = max(in_ns, out_ns, 0) + round(drift * span_ns) + ESTIMATOR.stamp_slack_ns + uncertainty_ns
        if bound_ns >= delays.bound_ns:
            return delays
        error_ns = round(math.hypot(edge.sigma_ns if edge else 0.0, (in_ns - out_ns) / 2))
        return Delays(delays.ns, min(delays.error_ns, max(error_ns, 1)), bound_ns)
