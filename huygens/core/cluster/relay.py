"""Carries reports and replies between the leader and a neighbour that cannot reach it."""

from msgspec.structs import replace

from huygens.core.cluster.coordinator_client import CoordinatorClient
from huygens.core.cluster.tuning import CLUSTER
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import Reply, Report
from huygens.core.protocol.transport import Transport
from huygens.core.recent import remember


class Relay:
    def __init__(self, client: CoordinatorClient, transport: Transport) -> None:
        self._client, self._transport = client, transport
        self._senders: dict[str, Route] = {}

    def forward(self, now_ns: int, route: Route, report: Report) -> None:
        onward, vote = self._client.onward_route(now_ns)
        if onward:
            remember(self._senders, report.member.name, route, CLUSTER.max_relayed)
            self._transport.send(now_ns, onward, replace(report, vote=vote, relayed=True))

    def pass_back(self, now_ns: int, reply: Reply) -> None:
        if route := self._senders.pop(reply.to, None):
            self._transport.send(now_ns, route, reply)
