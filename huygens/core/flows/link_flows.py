"""The flows to and from one neighbour on one network."""

from huygens.core.detector.link_monitor import LinkHealth
from huygens.core.flows.choice import RouteChoice
from huygens.core.flows.receiver import FlowCounts, FlowReceiver
from huygens.core.flows.sender import FlowSender
from huygens.core.protocol.messages import FlowStamps
from huygens.core.protocol.wire import STREAM_SPAN


class LinkFlows:
    def __init__(self, now_ns: int, stream: int, health: LinkHealth) -> None:
        self.sender, self._choice, self._health = FlowSender(stream), RouteChoice(now_ns), health
        self.receiver: FlowReceiver | None = None
        self._are_arriving = False

    def announce(self, now_ns: int, stamps: FlowStamps) -> None:
        if not self.receiver or stamps.next_sequence // STREAM_SPAN > self.receiver.stream:
            self.receiver = FlowReceiver(now_ns, stamps)
        else:
            self.receiver.announce(now_ns, stamps)

    def close(self, now_ns: int, *, excused: bool) -> FlowCounts | None:
        """Call once a second. `excused`: this host may have dropped probes, or the peer is not sending."""
        counts, is_silent = None, self._health.state.silence is not None
        if self.receiver and excused:
            self.receiver.excuse(now_ns)
        elif self.receiver:
            counts = self.receiver.close(now_ns, self._health.delay, is_silent=is_silent)
        self._are_arriving = counts is not None and not is_silent
        return counts

    def leave_dead_route(self, now_ns: int) -> int | None:
        is_dead = self._health.state.is_route_dead
        return self._choice.leave_dead(now_ns, self.receiver) if self.receiver and is_dead else None

    def leave_bad_route(self, now_ns: int) -> int | None:
        if not self.receiver or not self._are_arriving:
            return None
        return self._choice.leave_bad(now_ns, self.receiver, self._health)
