"""What every host's FlowReceivers would report, computed for all flows at once."""

from itertools import pairwise

import numpy as np

from huygens._units import MS, SECOND, US
from huygens.core._native import FLOW_LATE_NS, SHOWN_QUEUE_NS
from huygens.core.detector.delay import queue_limit_ns
from huygens.core.flows.tuning import FLOWS_TUNING
from huygens.core.protocol.address import DEFAULT_NETWORK
from huygens.core.protocol.messages import path_id
from huygens.core.protocol.rows import CALM_FLOWS, FLOW_COUNTS
from huygens.core.protocol.wire import FLOWS, ROUND_NS, TRAIN_LENGTH

SWEEP_S = FLOWS_TUNING.stride * ROUND_NS * FLOWS / TRAIN_LENGTH / SECOND
_KEPT = 12  # sweeps
_EMPTY_NS = 20 * US


class Receivers:
    """Each path sweeps at a phase of its own, and each host reports at one."""

    def __init__(self, rng, wiring, traffic):
        self._traffic, names, paths = traffic, wiring.hosts, len(wiring.paths)
        self.receiver_of = np.array(wiring.paths)[:, 1]
        self._ids = np.array([path_id(names[src], names[dst], DEFAULT_NETWORK) for src, dst in wiring.paths])
        self._hosts, self._paths = np.arange(len(names) + 1), np.arange(paths)
        self._ages_s = rng.random(len(names))[self.receiver_of]  # of a report, when the coordinator takes it
        self._sent_s = (rng.random((paths, 1)) + np.arange(FLOWS) / FLOWS) * SWEEP_S  # in the first sweep
        self._runs = np.zeros((_KEPT, paths, FLOWS), np.uint8)  # of lost probes, that end with this one
        self._queues_ms = np.zeros((_KEPT, paths, FLOWS), np.float32)
        self._queued = np.zeros((paths, FLOWS), np.uint8)  # a bit for each report
        self._sent, self._counted = 0, np.zeros(paths, int)  # sweeps

    def _send(self, now_s):
        while self._sent * SWEEP_S < now_s:
            is_lost, queues_ms = self._traffic.carry(self._sent_s.ravel() + self._sent * SWEEP_S)
            queues_ms[is_lost], place = np.inf, self._sent % _KEPT
            self._runs[place] = (np.minimum(self._runs[place - 1], 254) + 1) * is_lost.reshape(-1, FLOWS)
            self._queues_ms[place] = queues_ms.reshape(-1, FLOWS)
            self._sent += 1

    def close(self, now_s):
        """Call once a second. Returns a FLOW_COUNTS row for every path."""
        self._send(now_s)
        rows, paths, closed_s = np.zeros(len(self._ids), FLOW_COUNTS), self._paths, now_s - self._ages_s
        complete = np.maximum((closed_s - self._sent_s[:, -1]) // SWEEP_S + 1, 0).astype(int)
        counted = np.maximum(complete - 1, 0)  # a probe has one more sweep in which to arrive
        lost, least_ms = np.zeros(self._queued.shape, np.uint8), np.full(self._queued.shape, np.inf, "f4")
        for sweeps in (self._counted, self._counted + 1):
            is_lost, is_due = self._runs[sweeps % _KEPT, paths] > 0, sweeps < counted
            queues_ms = self._queues_ms[(sweeps + 1) % _KEPT, paths]
            queues_ms[~is_due] = np.inf
            np.minimum(least_ms, queues_ms, out=least_ms)
            is_due &= ~is_lost.all(axis=1)  # an outage is not loss
            lost += is_lost & is_due[:, None]
            rows["sweeps"] += is_due
        self._counted, has_arrived = counted, np.isfinite(least_ms)
        is_queued = least_ms > queue_limit_ns(_EMPTY_NS) / MS
        self._queued = np.where(has_arrived, self._queued * 2 | is_queued, self._queued)
        rows["path"], rows["lost"], rows["queued"] = self._ids, lost, np.bitwise_count(self._queued)
        rows["queue_ms"] = np.where(has_arrived & (least_ms > SHOWN_QUEUE_NS / MS), least_ms, 0)
        rows["missed"] = self._missed(closed_s - FLOW_LATE_NS / SECOND)
        return rows

    def _missed(self, due_s):
        missed, paths = np.zeros_like(self._queued), self._runs.any(axis=0).any(axis=1).nonzero()[0]
        last = ((due_s[paths, None] - self._sent_s[paths]) // SWEEP_S).astype(int)
        missed[paths] = self._runs[last % _KEPT, paths[:, None], np.arange(FLOWS)]
        return missed

    def pack(self, rows):
        """Each host's `calm_flows` and `flows`."""
        is_calm = ~rows.view(np.uint8).reshape(len(rows), -1)[:, CALM_FLOWS.itemsize :].any(axis=1)
        calm = rows[list(CALM_FLOWS.names)][is_calm].astype(CALM_FLOWS)
        return zip(self._by_host(calm, is_calm), self._by_host(rows[~is_calm], ~is_calm), strict=True)

    def _by_host(self, rows, chosen):
        blob, starts = rows.tobytes(), self.receiver_of[chosen].searchsorted(self._hosts) * rows.itemsize
        return [blob[start:end] for start, end in pairwise(starts.tolist())]
