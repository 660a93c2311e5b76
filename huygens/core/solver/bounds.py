"""The guaranteed bound: no packet arrives before it leaves.

If a probe from i to j shows a delay d in mesh time, j's clock is at most d ahead of i's. Chaining such
limits outward from one host, the anchor, and inward to it, bounds every clock on both sides.
"""

import numpy as np

from huygens.core import _native
from huygens.core.arrays import Floats, Ints
from huygens.core.estimator.tuning import ESTIMATOR


def anchor_bound_ns(
    size: int, anchor: int, senders: Ints, receivers: Ints, delays_ns: Floats, drifts_ns: Floats
) -> Floats:
    """How far each clock can be from the anchor's.

    `drifts_ns` is how far one clock can move between each probe and the instant that the result is for.
    """
    if size == 1:
        return np.zeros(1)
    moving_ends = (senders != anchor).astype(np.float64) + (receivers != anchor)
    limits = np.maximum(delays_ns + moving_ends * drifts_ns, 0) + ESTIMATOR.stamp_slack_ns
    return np.maximum(
        _distances(size, anchor, senders, receivers, limits),
        _distances(size, anchor, receivers, senders, limits),
    )


def _distances(size: int, origin: int, tails: Ints, heads: Ints, lengths: Floats) -> Floats:
    distances = np.full(size, np.inf)
    distances[origin] = 0
    _native.shorten_paths(
        distances.data, *(np.ascontiguousarray(each).data for each in (tails, heads, lengths))
    )
    return distances
