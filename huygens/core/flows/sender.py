"""The probes that we send one peer on every flow in turn."""

from huygens.core import _native
from huygens.core.flows.tuning import FLOWS_TUNING
from huygens.core.probing.sender import Pace, QueueTrains, TrainSupply
from huygens.core.protocol.messages import Column, FlowStamps
from huygens.core.protocol.session import Session
from huygens.core.protocol.wire import EVERY_FLOW, FIRST_FLOW_STREAM, STREAM_SPAN, RecordKind


class FlowSender:
    def __init__(self, link_stream: int) -> None:
        self.stream = FIRST_FLOW_STREAM + link_stream
        self.supply = TrainSupply(self.stream)
        self._buffer = _native.TimestampBuffer(self.stream * STREAM_SPAN, is_outbound=True)

    def queue_trains(self, session: Session, link_stride: int) -> QueueTrains | None:
        return self.supply.top_up(
            session, Pace(link_stride * FLOWS_TUNING.stride, EVERY_FLOW), self._buffer.next
        )

    def note_departures(self, departures: _native.Departures) -> None:
        self._buffer.note_departures(departures, RecordKind.SENT)

    def stamps(self, link_stride: int, troubled: tuple[int, ...]) -> FlowStamps:
        sent = Column(*self._buffer.take_unreported())
        return FlowStamps(self._buffer.next, link_stride * FLOWS_TUNING.stride, sent, troubled)
