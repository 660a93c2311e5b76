"""What the receivers have lately reported of every flow, by its number in the route table."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from huygens.core.arrays import Flags, Floats, Ints, Records
from huygens.core.fabric.route_table import RouteTable, grown
from huygens.core.fabric.tuning import FABRIC
from huygens.core.protocol.messages import Report
from huygens.core.protocol.rows import CALM_FLOWS, FLOW_COUNTS
from huygens.core.protocol.wire import FLOWS

_KEPT_STEPS = max(FABRIC.windows_s) + 1


class Losses(NamedTuple):
    """Some flows' losses in one window."""

    window_s: int
    lost: Floats  # by flow
    sent: Floats
    flows: Ints  # of each probe that was lost
    ages_s: Ints  # likewise; 0 is the last step
    were_queued: Flags  # likewise: its flow showed a queue at about that time


def _rows(blobs: Iterable[bytes], kind: np.dtype[np.void]) -> Records:
    return np.frombuffer(b"".join(each for each in blobs if len(each) % kind.itemsize == 0), kind)


class Evidence:
    def __init__(self, table: RouteTable) -> None:
        self.step = _KEPT_STEPS
        self.latest = np.zeros(0, FLOW_COUNTS)  # by slot
        self.rerouted_at = np.zeros(0, np.int64)  # the step, by flow
        self._table = table
        self._queued_steps = np.zeros((0, 2, FLOWS), np.uint8)  # by slot: in a row, unbroken and standing
        self._seen_at, self._counted_from = np.zeros(0, np.int64), np.zeros(0, np.int64)  # by slot; by flow
        self._sweeps = np.zeros((0, _KEPT_STEPS), np.uint16)  # by slot: a running count, which wraps
        self._lost: deque[Ints] = deque(maxlen=_KEPT_STEPS)  # the flow of each, newest step first
        self._were_queued: deque[Flags] = deque(maxlen=_KEPT_STEPS)

    def add(self, reports: list[Report], unheard_slots: list[int]) -> None:
        """Call once a second. A sender that is not heard may have sent nothing."""
        self.step += 1
        self._follow_table()
        now = self.step % _KEPT_STEPS
        self._sweeps[:, now] = self._sweeps[:, now - 1]
        _, slots = self._count_sweeps(_rows((each.calm_flows for each in reports), CALM_FLOWS))
        self.latest[slots] = 0
        rows, slots = self._count_sweeps(_rows((each.flows for each in reports), FLOW_COUNTS))
        paths, flows = np.divmod(np.flatnonzero(rows["lost"] > 0), FLOWS)
        counts = np.minimum(rows["lost"][paths, flows], rows["sweeps"][paths])
        # Loss is reported a sweep later than a queue is.
        had_queue = (rows["queue_ms"][paths, flows] > 0) | (self.latest["queue_ms"][slots[paths], flows] > 0)
        self.latest[slots] = rows
        self._lost.appendleft(np.repeat(slots[paths] * FLOWS + flows, counts))
        self._were_queued.appendleft(np.repeat(had_queue, counts))
        self._count_queues()
        self._seen_at[unheard_slots] = 0
        self.excuse(self._flows(np.array(unheard_slots, np.int64)))

    def _count_sweeps(self, rows: Records) -> tuple[Records, Ints]:
        """Returns the rows whose paths are known, and their slots."""
        slots = self._table.find(rows["path"])
        rows, slots = rows.compress(slots >= 0), slots[slots >= 0]
        self._seen_at[slots] = self.step
        self._sweeps[slots, self.step % _KEPT_STEPS] += rows["sweeps"]
        return rows, slots

    def _count_queues(self) -> None:
        reports = self.latest["queued"].copy()
        for place, least in enumerate((FABRIC.all_reports, FABRIC.standing_reports)):
            self._queued_steps[:, place] = (np.minimum(self._queued_steps[:, place], 254) + 1) * (
                reports >= least
            )

    def have_lasting_queues(self, flows: Ints) -> Flags:
        unbroken, standing = self._queued_steps[flows // FLOWS, :, flows % FLOWS].T
        is_lasting: Flags = (unbroken >= FABRIC.unbroken_steps) | (standing >= FABRIC.standing_steps)
        return is_lasting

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
        self._queued_steps = grown(self._queued_steps, size)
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
        values = self.latest[name][flows[::FLOWS] // FLOWS].ravel()
        if name != "queue_ms":
            return values.astype(np.float64)
        shown = (values.view(np.uint16) != 0).nonzero()[0]  # few are, and 16-bit floats are slow to convert
        queues_ms = np.zeros(len(values))
        queues_ms[shown] = np.nan_to_num(values[shown], posinf=0, neginf=0)
        return queues_ms

    def losses(self, flows: Ints, window_s: int) -> Losses:
        """Its `flows` are places among these."""
        steps = list(self._lost)[:window_s]
        lost, ages_s = np.concatenate(steps), np.repeat(np.arange(len(steps)), list(map(len, steps)))
        places = np.full(len(self._counted_from), -1)
        places[flows] = np.arange(len(flows))
        counts = ((places[lost] >= 0) & (self.step - ages_s > self._counted_from[lost])).nonzero()[0]
        slots, start = flows // FLOWS, self.step - window_s
        sweeps = self._sweeps[:, self.step % _KEPT_STEPS]
        sent = (sweeps - self._sweeps[:, start % _KEPT_STEPS])[slots]
        late = (self._counted_from > start)[flows].nonzero()[0]
        starts = np.minimum(self._counted_from[flows[late]], self.step)
        sent[late] = sweeps[slots[late]] - self._sweeps[slots[late], starts % _KEPT_STEPS]
        lost, were_queued = places[lost[counts]], np.concatenate(list(self._were_queued)[:window_s])[counts]
        lost_by_flow = np.bincount(lost, minlength=len(flows)).astype(np.float64)
        return Losses(window_s, lost_by_flow, sent.astype(np.float64), lost, ages_s[counts], were_queued)
