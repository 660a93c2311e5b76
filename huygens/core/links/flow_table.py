"""The flows of all of a host's links: their messages, their traces, and what the coordinators are told."""

import struct
from collections.abc import Iterable, Mapping

from huygens.core.flows.tracer import Question, Tracer
from huygens.core.flows.tuning import FLOWS_TUNING
from huygens.core.links.link import Link, LinkKey
from huygens.core.probing.records import Hop
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import (
    CALM_FLOWS_ROW,
    FlowChoice,
    PathRoutes,
    Reply,
    Routes,
    Stamps,
    TraceProbe,
    digest,
    encode,
)
from huygens.core.protocol.transport import Transport
from huygens.core.protocol.wire import FLOWS, MAX_HOPS

_ROWS = struct.Struct(f"<{FLOWS * MAX_HOPS}h")
_MAX_ROUTES_BYTES = 64_000  # of one message


def pack_routes(name: str, instance: int, paths: Mapping[LinkKey, list[list[str]]]) -> Routes:
    """Takes the hops of each flow of each path."""
    numbers, packed, size = {"": 0}, [], 0
    for (peer, network), routes in paths.items():
        new = {hop for hops in routes for hop in hops} - numbers.keys()
        if (
            size := size + _ROWS.size + len(peer + network) + 8 + sum(len(each) + 2 for each in new)
        ) > _MAX_ROUTES_BYTES:
            break
        numbers |= {hop: number for number, hop in enumerate(sorted(new), len(numbers))}
        rows = [[*map(numbers.__getitem__, hops), *[-1] * (MAX_HOPS - len(hops))] for hops in routes]
        packed.append(PathRoutes(peer, network, _ROWS.pack(*(each for row in rows for each in row))))
    addresses = tuple(numbers)[1:]
    return Routes(name, instance, digest(encode((instance, addresses, packed))), addresses, tuple(packed))


class FlowTable:
    def __init__(
        self, identity: tuple[str, int], links: Mapping[LinkKey, Link], transport: Transport
    ) -> None:
        self.tracer = Tracer()
        self._name, self._instance = identity
        self._links, self._transport = links, transport
        self._routes, self._routes_changes = pack_routes(*identity, {}), 0
        self._routes_sent_ns: dict[str, int] = {}  # by coordinator

    def exchange(self, now_ns: int, hops: Iterable[Hop], hosts: int) -> None:
        """Call twice a second."""
        links = {key: link for key, link in self._links.items() if link.has_flows}
        self.tracer.take_hops(now_ns, hops)
        self.tracer.follow({key: link.route for key, link in links.items()})
        for key, flow, ttl in self.tracer.take_questions(now_ns, hosts):
            if not links[key].departed:
                self._transport.send_on(
                    links[key].route, TraceProbe(self._name, key[1], flow, ttl), flow, ttl
                )

    def _link(self, route: Route, message: Stamps | FlowChoice | TraceProbe) -> Link | None:
        link = self._links.get((message.name, message.network))
        return link if link and link.route == route else None

    def take_troubled(self, now_ns: int, route: Route, stamps: Stamps) -> None:
        if stamps.flows and stamps.flows.troubled and self._link(route, stamps):
            self.tracer.retrace(now_ns, (stamps.name, stamps.network), stamps.flows.troubled)

    def take_choice(self, route: Route, choice: FlowChoice) -> Link | None:
        """Returns the link if it has moved."""
        session = self._transport.session_to(route)
        if not session or session.flow == choice.flow:
            return None
        session.flow = choice.flow
        return self._link(route, choice)

    def take_trace(self, now_ns: int, route: Route, probe: TraceProbe) -> None:
        if not probe.has_arrived:
            self._transport.send(
                now_ns, route, TraceProbe(self._name, probe.network, probe.flow, probe.ttl, True)
            )
        elif self._link(route, probe):
            self.tracer.take_arrival(now_ns, Question((probe.name, probe.network), probe.flow, probe.ttl))

    def leave_dead_routes(self, now_ns: int) -> None:
        for link in self._links.values():
            if flow := link.flows.leave_dead_route(now_ns):
                for step in range(FLOWS_TUNING.request_flows):
                    choice = FlowChoice(self._name, link.network, flow)
                    self._transport.send_on(link.route, choice, 1 + (flow + step) % FLOWS)

    def leave_bad_routes(self, now_ns: int) -> None:
        for link in self._links.values():
            if flow := link.flows.leave_bad_route(now_ns):
                self._transport.send(now_ns, link.route, FlowChoice(self._name, link.network, flow))

    def close(self, now_ns: int, *, stalled: bool) -> tuple[bytes, bytes]:
        """The calm paths and the others, for a report."""
        calm, others = [], list[bytes]()
        for link in self._links.values():
            excused = stalled or link.departed or not link.peer or link.peer.slowed
            if counts := link.flows.close(now_ns, excused=excused):
                sweeps, trouble = counts
                row = CALM_FLOWS_ROW.pack(link.inbound_id, sweeps)
                if trouble:
                    others += row, *trouble
                else:
                    calm.append(row)
        return b"".join(calm), b"".join(others)

    def offer_routes(self, now_ns: int, route: Route, reply: Reply) -> None:
        """Sends a coordinator this host's routes, if it has others."""
        gap_ns = max(FLOWS_TUNING.routes_gap_ns, FLOWS_TUNING.routes_gap_per_host_ns * reply.hosts)
        sent_ns = self._routes_sent_ns.get(reply.coordinator)
        if reply.routes_digest is None or reply.relayed or (sent_ns and abs(now_ns - sent_ns) < gap_ns * 0.9):
            return
        if self._routes_changes != self.tracer.changes:
            paths = {key: self.tracer.hops(key) for key in self.tracer.paths}
            self._routes, self._routes_changes = (
                pack_routes(self._name, self._instance, paths),
                self.tracer.changes,
            )
        if reply.routes_digest != self._routes.digest:
            self._routes_sent_ns[reply.coordinator] = now_ns
            self._transport.send(now_ns, route, self._routes)
