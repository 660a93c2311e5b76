"""Decides when a peer should move its coded pairs to another flow, and to which.

Routes differ in their least delay, so each move may shift the offset. A fault that several routes in a row
have shown is common to all of them, and no move will cure it.
"""

from huygens.core.detector.delay import queue_limit_ns
from huygens.core.detector.link_monitor import LinkHealth
from huygens.core.flows.receiver import FlowReceiver
from huygens.core.flows.tuning import FLOWS_TUNING
from huygens.core.protocol.wire import FLOWS


class RouteChoice:
    def __init__(self, now_ns: int) -> None:
        self._tried: list[int] = []  # the last one is in use
        self._moves = 0  # since the path was last calm
        self._moved_ns = self._troubled_ns = now_ns

    def leave_dead(self, now_ns: int, flows: FlowReceiver) -> int | None:
        """For a route that is silent while others are not. Returns a flow, numbered as on the wire."""
        if abs(now_ns - self._moved_ns) < FLOWS_TUNING.silent_gap_ns:
            return None
        return self._move(now_ns, max(range(FLOWS), key=flows.heard_ns.__getitem__))

    def leave_bad(self, now_ns: int, flows: FlowReceiver, health: LinkHealth) -> int | None:
        """Call in each interval. Likewise, for a route that loses or delays probes."""
        usable = [flow for flow in range(FLOWS) if not flows.missed[flow] and flow not in self._tried]
        if least_ns := health.delay.least_ns(FLOWS_TUNING.slow_intervals):
            quicker = [
                flow
                for flow in usable
                if least_ns - (delay_ns := flows.slowest_ns(flow)) > queue_limit_ns(delay_ns)
            ]
        else:
            quicker = []
        if not quicker and not health.loss.is_high:
            if abs(now_ns - self._troubled_ns) > FLOWS_TUNING.calm_ns:
                self._moves = 0
            return None
        self._troubled_ns = now_ns
        if abs(now_ns - self._moved_ns) < self._hold_ns() or not usable:
            return None
        self._moves += 1
        health.loss.note_move()
        health.delay.note_move()
        return self._move(now_ns, min(quicker or usable, key=flows.lost))

    def _hold_ns(self) -> int:
        if (slow_moves := self._moves - FLOWS_TUNING.quick_moves) < 0:
            return FLOWS_TUNING.trial_ns
        return min(FLOWS_TUNING.min_hold_ns << min(slow_moves, 16), FLOWS_TUNING.max_hold_ns)

    def _move(self, now_ns: int, flow: int) -> int:
        self._tried, self._moved_ns = [*self._tried[1 - FLOWS // 2 :], flow], now_ns
        return flow + 1
