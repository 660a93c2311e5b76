"""The flows to and from one neighbour on one network."""

from huygens.core import _native
from huygens.core.detector.link_monitor import LinkHealth
from huygens.core.flows.choice import RouteChoice
from huygens.core.flows.sender import FlowSender
from huygens.core.protocol.messages import FlowStamps
from huygens.core.protocol.wire import FLOWS, ROUND_NS, STREAM_SPAN, TRAIN_LENGTH


class LinkFlows:
    def __init__(self, now_ns: int, stream: int, health: LinkHealth) -> None:
        self.sender, self._choice, self._health = FlowSender(stream), RouteChoice(now_ns), health
        self.receiver: _native.FlowReceiver | None = None
        self._are_arriving = False

    def stamps(self, link_stride: int) -> FlowStamps:
        return self.sender.stamps(link_stride, tuple(self.receiver.troubled()) if self.receiver else ())

    def announce(self, now_ns: int, stamps: FlowStamps) -> None:
        if not self.receiver or stamps.next_sequence >= self.receiver.first + STREAM_SPAN:
            self.receiver = _native.FlowReceiver(now_ns, stamps.next_sequence)
        sweep_ns = stamps.stride * ROUND_NS * FLOWS // TRAIN_LENGTH
        self.receiver.announce(now_ns, stamps.next_sequence, sweep_ns, stamps.sent)

    def arrive(self, now_ns: int, arrivals: _native.Arrivals) -> None:
        if self.receiver and (round_number := self.receiver.arrive(now_ns, arrivals)) is not None:
            self._health.state.note_flow_probe(round_number)

    def close(self, now_ns: int, *, excused: bool) -> tuple[int, tuple[bytes, ...] | None] | None:
        """Call once a second. `excused`: this host may have dropped probes, or the peer is not sending."""
        counts, is_silent = None, self._health.state.silence is not None
        if self.receiver and excused:
            self.receiver.excuse(now_ns)
        elif self.receiver:
            counts = self.receiver.close(now_ns, self._health.delay.scale(now_ns), is_silent)
        self._are_arriving = counts is not None and not is_silent
        return counts

    def leave_dead_route(self, now_ns: int) -> int | None:
        is_dead = self._health.state.is_route_dead
        return self._choice.leave_dead(now_ns, self.receiver) if self.receiver and is_dead else None

    def leave_bad_route(self, now_ns: int) -> int | None:
        if not self.receiver or not self._are_arriving:
            return None
        return self._choice.leave_bad(now_ns, self.receiver, self._health)
