"""Decides when a peer should move its coded pairs to another flow, and to which.

Routes differ in their least delay, so each move may shift the offset. A fault that several routes in a row
have shown is common to all of them, and no move will cure it.
"""

from huygens.core import _native
from huygens.core.detector.delay import queue_limit_ns
from huygens.core.detector.link_monitor import LinkHealth
from huygens.core.flows.figures import flow_states
from huygens.core.flows.tuning import FLOWS_TUNING
from huygens.core.protocol.wire import FLOWS


class RouteChoice:
    def __init__(self, now_ns: int) -> None:
        self._tried: list[int] = []  # the last one is in use
        self._moves = 0  # since the path was last calm
        self._moved_ns = self._troubled_ns = now_ns

    def leave_dead(self, now_ns: int, receiver: _native.FlowReceiver) -> int | None:
        """For a route that is silent while others are not. Returns a flow, numbered as on the wire."""
        if abs(now_ns - self._moved_ns) < FLOWS_TUNING.silent_gap_ns:
            return None
        flows = flow_states(receiver)
        return self._move(now_ns, max(range(FLOWS), key=lambda flow: flows[flow].heard_ns))

    def leave_bad(self, now_ns: int, receiver: _native.FlowReceiver, health: LinkHealth) -> int | None:
        """Call in each interval. Likewise, for a route that loses or delays probes."""
        least_ns = health.delay.least_ns(FLOWS_TUNING.slow_intervals) or 0
        flows = flow_states(receiver) if health.loss.is_high or least_ns > queue_limit_ns(0) else []
        usable = [flow for flow, state in enumerate(flows) if not state.missed and flow not in self._tried]
        quicker = [
            flow
            for flow in usable
            if least_ns - (delay_ns := flows[flow].slowest_ns) > queue_limit_ns(delay_ns)
        ]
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
        return self._move(now_ns, min(quicker or usable, key=lambda flow: flows[flow].lost))

    def _hold_ns(self) -> int:
        if (slow_moves := self._moves - FLOWS_TUNING.quick_moves) < 0:
            return FLOWS_TUNING.trial_ns
        return min(FLOWS_TUNING.min_hold_ns << min(slow_moves, 16), FLOWS_TUNING.max_hold_ns)

    def _move(self, now_ns: int, flow: int) -> int:
        self._tried, self._moved_ns = [*self._tried[1 - FLOWS // 2 :], flow], now_ns
        return flow + 1
