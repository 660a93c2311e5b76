"""The guaranteed bound: no packet arrives before it leaves.

If a probe from i to j shows a delay d in mesh time, j's clock is at most d ahead of i's. Chaining such
limits outward from one host, the anchor, and inward to it, bounds every clock on both sides.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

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
    # A sparse matrix would add up parallel edges, so keep only the tightest of each.
    pairs = senders * size + receivers
    order = pairs.argsort()
    starts = np.flatnonzero(np.diff(pairs[order], prepend=-1))
    ends = senders[order[starts]].astype(np.int32), receivers[order[starts]].astype(np.int32)
    outward = csr_array((np.minimum.reduceat(limits[order], starts), ends), shape=(size, size))
    anchor_bound: Floats = np.maximum(dijkstra(outward, indices=anchor), dijkstra(outward.T, indices=anchor))
    return anchor_bound
