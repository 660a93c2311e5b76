"""What has come lately on each flow from one peer. ext/probing/flow_receiver.h counts it."""

import math
from statistics import median_low
from typing import NamedTuple

from huygens.core import _native
from huygens.core.protocol.messages import Share, Signed, Whole
from huygens.core.protocol.wire import FLOWS


class FlowFigures(NamedTuple):
    loss: Share
    sent: Whole
    delay_ns: Signed | None


class FlowState(NamedTuple):
    heard_ns: int
    missed: int  # in a row, up to now
    sent: int
    lost: int
    delays_ns: list[int]  # the least of each report

    @property
    def slowest_ns(self) -> float:
        """In the last two reports."""
        return max(self.delays_ns[-2:], default=math.inf)

    def figures(self) -> FlowFigures:
        if self.missed >= _native.TROUBLED_MISSED:
            return FlowFigures(1.0, max(self.sent, self.missed), None)
        delay_ns = median_low(self.delays_ns) if self.delays_ns else None
        return FlowFigures(self.lost / max(self.sent, 1), self.sent, delay_ns)


def flow_states(receiver: _native.FlowReceiver) -> list[FlowState]:
    """Flow 1 comes first."""
    return [FlowState(*receiver.flow(index)) for index in range(FLOWS)]
