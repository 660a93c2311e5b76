"""The probes that we send one peer on every flow in turn."""

from huygens.core.arrays import Ints, fast_max
from huygens.core.flows.tuning import FLOWS_TUNING
from huygens.core.probing.records import Departures
from huygens.core.probing.sender import QueueTrains, TrainSupply
from huygens.core.probing.timestamp_buffer import pack_column
from huygens.core.protocol.messages import FlowStamps
from huygens.core.protocol.session import Session
from huygens.core.protocol.wire import EVERY_FLOW, FIRST_FLOW_STREAM, STREAM_SPAN, RecordKind


class FlowSender:
    def __init__(self, link_stream: int) -> None:
        self.stream = FIRST_FLOW_STREAM + link_stream
        self.supply = TrainSupply(self.stream)
        self._next, self._stride = self.stream * STREAM_SPAN, FLOWS_TUNING.stride
        self._unreported: list[tuple[Ints, Ints]] = []

    def queue_trains(self, session: Session, link_stride: int) -> QueueTrains:
        self._stride = link_stride * FLOWS_TUNING.stride
        queued = self.supply.top_up(session, self._stride, self._next)
        queued.flow = EVERY_FLOW
        return queued

    def note_departures(self, departures: Departures) -> None:
        if sent := departures.get(RecordKind.SENT):
            self._next = max(self._next, fast_max(sent[0]) + 1)
            self._unreported = [*self._unreported[-3:], sent]

    def stamps(self, name: str, network: str, troubled: tuple[int, ...]) -> FlowStamps:
        sent, self._unreported = pack_column(self._unreported), []
        return FlowStamps(name, network, self._next, self._stride, sent, troubled)
