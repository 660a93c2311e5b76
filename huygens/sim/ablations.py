"""Simpler replacements for the estimator's stages, to show what each stage contributes."""

import dataclasses

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order

from huygens.core.arrays import Flags, Floats, Ints
from huygens.core.estimator.purity import PurityFilter
from huygens.core.estimator.stages import Method
from huygens.core.estimator.svm import MarginFit, Points, fit_margin
from huygens.core.estimator.tx_latency import TxLatency


class _NoPurity(PurityFilter):
    def select(self, stretch_ns: Floats, delay_ns: Floats) -> Flags:
        super().select(stretch_ns, delay_ns)  # which still measures the noise
        return np.ones(len(stretch_ns), np.bool_)


class _NoTxLatency(TxLatency):
    def excess_ns(self, side: int, gap_ns: Floats) -> Floats:
        return np.zeros(len(gap_ns))


def _min_filter(above: Points, below: Points, stiffness: float, share: float) -> MarginFit:
    """The fastest probe each way, as NTP picks them. The SVM still gives the slope and the variance."""
    fit = fit_margin(above, below, stiffness, share)
    top, bottom = (side.offset_ns - fit.slope_ppb * (side.time_s - fit.time_s) for side in (above, below))
    top_ns, bottom_ns = float(top.min()), float(bottom.max())
    return dataclasses.replace(fit, offset_ns=(top_ns + bottom_ns) / 2, floor_ns=(top_ns - bottom_ns) / 2)


def _spanning_tree(size: int, a: Ints, b: Ints) -> Flags:
    """The fewest hops from the first host, as in NTP's and PTP's trees."""
    links = coo_array((np.ones(len(a)), (a, b)), shape=(size, size))
    parents = breadth_first_order(links, 0, directed=False)[1]
    used: Flags = (parents[a] == b) | (parents[b] == a)
    return used


STAGES = {
    "every stage": Method(),
    "no purity filter": Method(purity=_NoPurity),
    "no pace correction": Method(tx_latency=_NoTxLatency),
    "min-filter for the SVM": Method(fit=_min_filter),
    "no loop correction": Method(edges=_spanning_tree),
}
