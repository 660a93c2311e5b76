"""Sends each question to a host that can answer it, and answers those that come here."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from huygens.core.cluster.coordinator_client import CoordinatorClient
from huygens.core.flows.figures import flow_states
from huygens.core.flows.tracer import Tracer
from huygens.core.incidents.replica import Replica
from huygens.core.links.link import Link, LocalHost
from huygens.core.links.table import LinkTable
from huygens.core.links.tuning import LINKS
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import Answer, PathQuestion, Query, encode, text
from huygens.core.protocol.transport import Transport
from huygens.core.queries.tuning import QUERIES
from huygens.core.recent import remember

if TYPE_CHECKING:
    from huygens.core.queries.tables import Tables


def _refusal(query: Query, outcome: str, reason: str) -> Answer:
    return Answer(query.id, "unknown" if outcome == "unknown" else "unavailable", reason=text(reason))


def _asked_first(question: PathQuestion) -> tuple[str, str]:
    """The end that can answer, and the other."""
    return (question.src, question.dst) if question.about == "hops" else (question.dst, question.src)


class QueryRouter:
    def __init__(
        self,
        links: LinkTable,
        tracer: Tracer,
        client: CoordinatorClient,
        replica: Replica,
        transport: Transport,
    ) -> None:
        self._links, self._client, self._replica, self._transport = links, client, replica, transport
        self._tracer = tracer
        self._passed_on: dict[int, Route] = {}

    def ask(self, now_ns: int, own: LocalHost, query: Query) -> Answer | bool:
        """Returns the answer if this host has it; else whether there was a host to send the question to."""
        question, route = query.question, self._client.voted_route(now_ns)
        if question == "members" and self._replica.is_current(now_ns):
            route = self._replica.route or route
        elif isinstance(question, PathQuestion):
            asked, other = _asked_first(question)
            if asked == own.name and self._link_to(other, question):
                return self._about_path(now_ns, own, query, question)
            if not route and (link := self._link_to(asked, question)):
                route = link.route
        if route:
            self._transport.send(now_ns, route, query)
        return route is not None

    def _link_to(self, name: str, question: PathQuestion) -> Link | None:
        primary = self._links.plan.addresses.primary
        networks = [question.network] if question.network else [each.network for each in primary]
        return next(filter(None, (self._links.all.get((name, network)) for network in networks)), None)

    def receive(
        self, now_ns: int, own: LocalHost, route: Route, query: Query, tables: "Tables | None"
    ) -> None:
        question = query.question
        answer: Answer | None
        if isinstance(question, PathQuestion) and (question.other or not tables):
            answer = self._about_path(now_ns, own, query, question)
        elif not tables:
            answer = _refusal(query, "unavailable", f"{own.name} does not coordinate")
        elif isinstance(question, PathQuestion):
            answer = self._pass_on(now_ns, route, query, question, tables)
        else:
            answer = tables.page(now_ns, query, question)
        if answer:
            self._transport.send(now_ns, route, answer)

    def pass_back(self, now_ns: int, answer: Answer) -> bool:
        """Whether the answer was somebody else's."""
        route = self._passed_on.pop(answer.id, None)
        if route:
            self._transport.send(now_ns, route, answer)
        return route is not None

    def _pass_on(
        self, now_ns: int, route: Route, query: Query, question: PathQuestion, tables: "Tables"
    ) -> Answer | None:
        """To the receiver, who knows the path; to the sender if the receiver has gone silent."""
        src, dst = map(tables.membership.entries.get, (question.src, question.dst))
        if not src or not dst:
            return _refusal(
                query, "unknown", f"the mesh has no host named {question.dst if src else question.src}"
            )
        if src.departed or dst.departed:
            return _refusal(
                query, "unavailable", f"huygensd is stopped on {(src if src.departed else dst).member.name}"
            )
        orders = {"delay": [(dst, src), (src, dst)], "flows": [(dst, src)], "hops": [(src, dst)]}[
            question.about
        ]
        asked = [(end, other) for end, other in orders if end.route and end.is_fresh(now_ns)]
        if not asked and question.about != "delay":
            return _refusal(query, "unavailable", f"{_asked_first(question)[0]} is not reporting")
        if not asked:
            return _refusal(query, "unavailable", f"neither {question.src} nor {question.dst} is reporting")
        end, other = asked[0]
        assert end.route
        remember(self._passed_on, query.id, route, QUERIES.max_passed_on)
        self._transport.send(
            now_ns, end.route, replace(query, question=replace(question, other=other.member))
        )
        return None

    def _about_path(self, now_ns: int, own: LocalHost, query: Query, question: PathQuestion) -> Answer:
        receiving = question.dst == own.name
        name = question.src if receiving else question.dst
        link = self._link_to(name, question)
        routes = {link.network: link.route} if link else {}
        if not link and question.other:
            routes = self._links.plan.routes_to(question.other)
        network = question.network or next(iter(routes), None)
        if network is None or network not in routes:
            if not question.other:
                return _refusal(query, "unavailable", f"no coordinator can be reached to find {name}")
            shared = f"; they share {', '.join(routes)}" if routes else ""
            which = f" named {network}" if network else ""
            return _refusal(
                query, "unknown", f"{question.src} and {question.dst} share no network{which}{shared}"
            )
        link = self._links.demand(now_ns, own, (name, network), routes[network], question.other)
        if not link:
            return _refusal(
                query, "unavailable", f"{own.name} already probes {LINKS.max_on_demand} hosts on demand"
            )
        if link.departed:
            return _refusal(query, "unavailable", f"huygensd is stopped on {name}")
        if question.about != "delay":
            return self._about_flows(now_ns, query, question, link)
        if receiving:
            path = link.inbound_path(now_ns, own, question.window_ns)
            if path.min_ns is not None or now_ns - link.created_ns > QUERIES.first_samples_ns:
                return Answer(query.id, "ok", encode(path))
        elif link.is_silent(now_ns):
            return Answer(query.id, "ok", encode(link.unanswered_path(now_ns, own, question.window_ns)))
        return Answer(query.id, "pending")

    def _about_flows(self, now_ns: int, query: Query, question: PathQuestion, link: Link) -> Answer:
        key = link.name, link.network
        if link.peer and not link.has_flows:
            return _refusal(query, "unavailable", f"{link.name} runs a release that has no flows: upgrade it")
        if question.about == "flows":
            figures = (
                [each.figures() for each in flow_states(link.flows.receiver)] if link.flows.receiver else []
            )
            return Answer(query.id, "ok", encode(figures))
        if key not in self._tracer.paths:
            return Answer(query.id, "pending", reason=text(f"nothing is heard from {link.name}"))
        self._tracer.hurry(now_ns, key)
        return Answer(
            query.id, "ok", encode((link.network, self._tracer.is_traced(key), self._tracer.hops(key)))
        )
