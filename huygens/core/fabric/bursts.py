"""Leaves out the loss and the queues of short bursts of traffic.

A large fabric has hundreds of bursts in every window. They would hide a slight steady loss, a busy link's
would add up to one, and the search would have to explain each.
"""

import numpy as np

from huygens.core.arrays import Flags, Floats
from huygens.core.fabric.evidence import Losses
from huygens.core.fabric.topology import Scope, Topology
from huygens.core.fabric.tuning import FABRIC
from huygens.core.protocol.wire import FLOWS

_HAS_PORT = np.isin(list(Scope), (Scope.FROM_HOST, Scope.TO_HOST, Scope.LINK))


def without_bursts(topology: Topology, losses: Losses, *, keeps_latest: bool) -> Losses:
    """A burst is a second in which a port loses far more than it usually does.

    One in the latest seconds may be the start of a fault.
    """
    window_s, rows = losses.window_s, topology.rows[losses.flows]
    is_port = _HAS_PORT[topology.scopes] & (
        np.bincount(rows.ravel(), minlength=len(topology.scopes)) >= FABRIC.burst_probes
    )
    probes, columns = is_port[rows].nonzero()
    ports = (is_port.cumsum() - 1)[rows[probes, columns]]
    cells = ports * window_s + losses.ages_s[probes]
    counts = np.bincount(cells, minlength=is_port.sum() * window_s).reshape(-1, window_s)
    busy = (counts.max(axis=1) >= FABRIC.burst_probes).nonzero()[0]
    ranked, bursts_s = np.sort(counts[busy]), max(int(FABRIC.bursts_share * window_s), FABRIC.burst_s)
    usual = np.maximum(ranked[:, -1 - bursts_s], (ranked > 0).mean(axis=1))
    is_burst = np.zeros(counts.shape, bool)
    is_burst[busy] = counts[busy] >= FABRIC.burst_probes + FABRIC.burst_ratio * usual[:, None]
    is_kept = np.ones(len(rows), bool)
    is_kept[probes[is_burst.ravel()[cells]]] = False
    if keeps_latest:
        is_kept[probes[is_burst[ports, : FABRIC.seen_steps].any(axis=1)]] = True
    lost = losses.lost.copy()
    np.subtract.at(lost, losses.flows[~is_kept], 1.0)
    return Losses(
        window_s,
        lost,
        losses.sent,
        losses.flows[is_kept],
        losses.ages_s[is_kept],
        losses.were_queued[is_kept],
    )


def without_passing_queues(topology: Topology, is_queued: Flags, reports: Floats) -> Flags:
    """A flow that met bursts at several ports has had a queue as often as one that crosses a new fault."""
    flows = is_queued.nonzero()[0]
    flows = flows[(reports[flows] < FABRIC.standing_reports) & topology.has_inner_hops[flows // FLOWS]]
    counts = np.bincount(topology.rows[is_queued.nonzero()[0]].ravel(), minlength=len(topology.scopes))
    is_common = counts >= FABRIC.early_share * np.diff(topology.incidence.indptr)
    is_common &= (topology.scopes != Scope.HOST_PAIR) & (topology.scopes < Scope.RACK_PAIR)
    is_kept = is_queued.copy()
    is_kept[flows] = is_common[topology.rows[flows]].any(axis=1)
    return is_kept
