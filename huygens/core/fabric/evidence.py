"""What the receivers have lately reported of every flow, by its number in the route table."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from huygens.core.arrays import Flags, Floats, Ints, Records
from huygens.core.fabric.route_table import RouteTable, grown
from huygens.core.fabric.tuning import FABRIC
from huygens.core.protocol.messages import CALM_FLOWS, FLOW_COUNTS, Report
from huygens.core.protocol.wire import FLOWS

_KEPT_STEPS = max(FABRIC.windows_s) + 1


class Losses(NamedTuple):
    """Some flows' losses in one window."""

    window_s: int
    lost: Floats  # by flow
    sent: Floats
    flows: Ints  # of each probe that was lost
    ages_s: Ints  # likewise; 0 is the last step


def _rows(blobs: Iterable[bytes], kind: np.dtype[np.void]) -> Records:
    return np.frombuffer(b"".join(each for each in blobs if len(each) % kind.itemsize == 0), kind)


class Evidence:
    def __init__(self, table: RouteTable) -> None:
        self.step = _KEPT_STEPS
        self.latest = np.zeros(0, FLOW_COUNTS)  # by slot
        self.rerouted_at = np.zeros(0, np.int64)  # the step, by flow
        self._table = table
        self._seen_at, self._counted_from = np.zeros(0, np.int64), np.zeros(0, np.int64)  # by slot; by flow
        self._sweeps = np.zeros((0, _KEPT_STEPS), np.uint16)  # by slot: a running count, which wraps
        self._lost: deque[Ints] = deque(maxlen=_KEPT_STEPS)  # the flow of each, newest step first

    def add(self, reports: list[Report], unheard_slots: list[int]) -> None:
        """Call once a second. A sender that is not heard may have sent nothing."""
        self.step += 1
        self._follow_table()
        now, lost = self.step % _KEPT_STEPS, np.zeros(0, np.int64)
        self._sweeps[:, now] = self._sweeps[:, now - 1]
        calm = _rows((each.calm_flows for each in reports), CALM_FLOWS)
        for rows in (calm, _rows((each.flows for each in reports), FLOW_COUNTS)):
            slots = self._table.find(rows["path"])
            rows, slots = rows[slots >= 0], slots[slots >= 0]
            self._seen_at[slots], self._sweeps[slots, now] = (
                self.step,
                self._sweeps[slots, now] + rows["sweeps"],
            )
            self.latest[slots] = 0 if rows.dtype == CALM_FLOWS else rows
            if rows.dtype == FLOW_COUNTS:
                counts = np.minimum(rows["lost"], rows["sweeps"][:, None])
                lost = np.repeat(self._flows(slots), counts.ravel())
        self._lost.appendleft(lost)
        self._seen_at[unheard_slots] = 0
        self.excuse(self._flows(np.array(unheard_slots, np.int64)))

    @staticmethod
    def _flows(slots: Ints) -> Ints:
        flows: Ints = (slots[:, None] * FLOWS + np.arange(FLOWS)).ravel()
        return flows

    def _follow_table(self) -> None:
        size = len(self._table.hops)
        self.latest, self._seen_at, self._sweeps = (
            grown(self.latest, size),
            grown(self._seen_at, size),
            grown(self._sweeps, size),
        )
        self.rerouted_at = grown(self.rerouted_at, size * FLOWS)
        self._counted_from = grown(self._counted_from, size * FLOWS)
        if self._table.rerouted:
            flows, self._table.rerouted = np.concatenate(self._table.rerouted), []
            self.rerouted_at[flows] = self._counted_from[flows] = self.step
            self._seen_at[flows // FLOWS] = 0

    def excuse(self, flows: Ints) -> None:
        """Forgets their losses, which are explained."""
        self._counted_from[flows] = self.step + FABRIC.excused_steps

    def are_seen(self, flows: Ints) -> Flags:
        return self._seen_at[flows // FLOWS] > self.step - FABRIC.seen_steps

    def column(self, name: str, flows: Ints) -> Floats:
        """Of whole paths."""
        values: Floats = self.latest[name][flows[::FLOWS] // FLOWS].ravel().astype(np.float64)
        return np.nan_to_num(values, copy=False, posinf=0, neginf=0) if name == "queue_ms" else values

    def losses(self, flows: Ints, window_s: int) -> Losses:
        """Its `flows` are places among these."""
        steps = list(self._lost)[:window_s]
        lost, ages_s = np.concatenate(steps), np.repeat(np.arange(len(steps)), list(map(len, steps)))
        places = np.full(len(self._counted_from), -1)
        places[flows] = np.arange(len(flows))
        counts = (places[lost] >= 0) & (self.step - ages_s > self._counted_from[lost])
        starts, slots = np.clip(self._counted_from[flows], self.step - window_s, self.step), flows // FLOWS
        sent = self._sweeps[:, self.step % _KEPT_STEPS][slots] - self._sweeps[slots, starts % _KEPT_STEPS]
        lost_by_flow = np.bincount(places[lost[counts]], minlength=len(flows)).astype(np.float64)
        return Losses(window_s, lost_by_flow, sent.astype(np.float64), places[lost[counts]], ages_s[counts])
