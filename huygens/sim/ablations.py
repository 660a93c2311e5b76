"""Simpler replacements for the estimator's stages, to show what each stage contributes."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order

from huygens.core.arrays import Flags, Ints
from huygens.core.estimator.stages import Method


def _spanning_tree(size: int, a: Ints, b: Ints) -> Flags:
    """The fewest hops from the first host, as in NTP's and PTP's trees."""
    links = coo_array((np.ones(len(a)), (a, b)), shape=(size, size))
    parents = breadth_first_order(links, 0, directed=False)[1]
    used: Flags = (parents[a] == b) | (parents[b] == a)
    return used


STAGES = {
    "every stage": Method(),
    "no purity filter": Method(has_purity=False),
    "no pace correction": Method(has_tx_latency=False),
    "min-filter for the SVM": Method(has_svm=False),
    "no loop correction": Method(edges=_spanning_tree),
}
