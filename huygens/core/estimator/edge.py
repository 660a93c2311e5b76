"""Turns a link's coded pairs into the edge that is reported: an estimate, and the evidence for the bound."""

import math
from typing import NamedTuple

import numpy as np

from huygens._units import SECOND
from huygens.core.estimator.offset_filter import Offset, OffsetFilter
from huygens.core.estimator.stages import Method
from huygens.core.estimator.tuning import ESTIMATOR
from huygens.core.probing.timestamp_buffer import Pairs


class Edge(NamedTuple):
    """The measured fields of messages.EDGE."""

    offset_ns: int
    slope_ppb: float
    sigma_ns: float
    slope_sigma_ppb: float
    out_ns: float
    out_age_s: float
    in_ns: float
    in_age_s: float


class _BoundingProbe(NamedTuple):
    """One probe, which cannot have arrived before it left."""

    local_ns: int
    transit_ns: int  # arrival less departure, each on its own oscillator

    def delay_ns(self, now_ns: int, offset: Offset, side: int) -> float:
        return (
            self.transit_ns - side * offset.ns + side * offset.slope_ppb * (now_ns - self.local_ns) / SECOND
        )


class EdgeEstimator:
    def __init__(self, max_drift: float, method: Method) -> None:
        self.filter, self._max_drift = OffsetFilter(method), max_drift
        self._bounding: dict[int, _BoundingProbe] = {}

    def restart(self) -> None:
        self.filter.restart()
        self._bounding.clear()

    def update(
        self, now_ns: int, outbound: Pairs, inbound: Pairs, uncertainty_ns: int, *, user_stamps: bool
    ) -> Edge | None:
        """`uncertainty_ns`: how much shorter than it was the stamps can make a delay seem."""
        self.filter.update(outbound, inbound)
        offset = self.filter.at(now_ns)
        if not offset:
            return None
        out = self._bounding_probe(now_ns, offset, outbound, 1)
        back = self._bounding_probe(now_ns, offset, inbound, -1)
        if not out or not back:
            return None
        # A stamp taken before the system call adds its length to one direction only.
        asymmetric_ns = (self.filter.floor_ns or 0.0) / 2 if user_stamps else 0.0
        return Edge(
            offset.ns,
            offset.slope_ppb,
            math.sqrt(offset.variance_ns2 + asymmetric_ns**2),
            math.sqrt(offset.slope_variance_ppb2),
            out.delay_ns(now_ns, offset, 1) + uncertainty_ns,
            (now_ns - out.local_ns) / SECOND,
            back.delay_ns(now_ns, offset, -1) + uncertainty_ns,
            (now_ns - back.local_ns) / SECOND,
        )

    def _bounding_probe(self, now_ns: int, offset: Offset, pairs: Pairs, side: int) -> _BoundingProbe | None:
        """The probe that gives the tightest bound now: quick, but also recent."""
        best = self._bounding.get(side)
        if len(pairs.sent_ns):
            sent_ns = np.concatenate((pairs.sent_ns, pairs.lead_sent_ns))
            arrived_ns = np.concatenate((pairs.arrived_ns, pairs.lead_arrived_ns))
            local_ns, transit_ns = sent_ns if side > 0 else arrived_ns, arrived_ns - sent_ns
            growth = self._max_drift + side * offset.slope_ppb / SECOND
            index = (transit_ns - transit_ns.item(0) + growth * (now_ns - local_ns)).argmin()
            new = _BoundingProbe(local_ns.item(index), transit_ns.item(index))
            stale = not best or now_ns - best.local_ns > ESTIMATOR.kept_evidence_ns
            if (
                not best
                or stale
                or new.transit_ns - best.transit_ns < growth * (new.local_ns - best.local_ns)
            ):
                best = self._bounding[side] = new
        return best if best and abs(now_ns - best.local_ns) <= ESTIMATOR.oldest_evidence_ns else None
