"""Turns one link's probes into one-way delays in mesh time, and checks them against the two hosts' bounds."""

import math

import numpy as np

from huygens._units import SECOND
from huygens.core.arrays import Ints, fast_max, fast_min
from huygens.core.estimator.edge import Edge
from huygens.core.estimator.tuning import ESTIMATOR
from huygens.core.links.tuning import LINKS
from huygens.core.probing.path_stats import Delays
from huygens.core.probing.timestamp_buffer import Probes
from huygens.core.probing.tuning import PROBING
from huygens.core.protocol.messages import ClockState, Line


def _delays_ns(probes: Probes, sender: Line, receiver: Line) -> Ints:
    since_sent, since_arrived = probes.sent_ns - sender.raw_ns, probes.arrived_ns - receiver.raw_ns
    gained = np.rint(since_arrived * receiver.rate - since_sent * sender.rate).astype(np.int64)
    return since_arrived - since_sent + gained + (receiver.ns - sender.ns)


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
        self, now_ns: int, outward: Probes, inward: Probes, own: ClockState, theirs: ClockState
    ) -> Delays | None:
        """Takes one probe or more. Returns the inbound delays, unless they contradict the bounds."""
        in_ns, out_ns = _delays_ns(inward, theirs.line, own.line), _delays_ns(outward, own.line, theirs.line)
        if len(out_ns):
            place = out_ns.argmin()
            self._quickest_out = outward.sent_ns.item(place), outward.arrived_ns.item(place)
        bound_ns = own.bound_ns + theirs.bound_ns
        early_ns = -min(fast_min(each) for each in (in_ns, out_ns) if len(each))
        self._miss_ns = early_ns if early_ns > bound_ns + self._max_drift * LINKS.stamp_age_ns else 0
        self._checked_ns = now_ns
        if self._miss_ns or not len(in_ns):
            return None
        return Delays(in_ns, round(math.hypot(own.error_ns, theirs.error_ns)), bound_ns)

    def narrowed(
        self,
        delays: Delays,
        arrived_ns: Ints,
        own: Line,
        theirs: Line,
        edge: Edge | None,
        uncertainty_ns: int,
    ) -> Delays:
        """Hosts far from the anchor have wide bounds, but their own probes limit how far apart they are."""
        if not self._quickest_out:
            return delays
        (sent_ns, delivered_ns), drift = self._quickest_out, 2 * self._max_drift
        if edge:
            divergence = (1 + theirs.rate) * (1 + edge.slope_ppb / SECOND) / (1 + own.rate) - 1
            drift = drift + abs(divergence) + LINKS.rate_sigmas * edge.slope_sigma_ppb / SECOND
        in_ns, out_ns = fast_min(delays.ns), theirs.at(delivered_ns) - own.at(sent_ns)
        span_ns = max(sent_ns, fast_max(arrived_ns)) - min(sent_ns, fast_min(arrived_ns))
        bound_ns = max(in_ns, out_ns, 0) + round(drift * span_ns) + ESTIMATOR.stamp_slack_ns + uncertainty_ns
        if bound_ns >= delays.bound_ns:
            return delays
        error_ns = round(math.hypot(edge.sigma_ns if edge else 0.0, (in_ns - out_ns) / 2))
        return Delays(delays.ns, min(delays.error_ns, max(error_ns, 1)), bound_ns)
