"""Answers other hosts' questions about paths and members, and passes on those that it cannot."""

import zlib
from typing import TYPE_CHECKING

from msgspec.structs import replace

from huygens._units import MS, SECOND
from huygens.core.links.link import Link, LocalHost
from huygens.core.links.table import MAX_ON_DEMAND, LinkTable
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import Answer, PathQuestion, Query, encode, text
from huygens.core.protocol.transport import Transport

if TYPE_CHECKING:
    from huygens.core.cluster.membership import Membership

PAGE_BYTES = 8192
_FIRST_SAMPLES_NS = 2500 * MS  # a new link that has shown nothing by now is reported as it is
_EDITION_NS = 500 * MS
_SMALL_MESH = 1000  # hosts, up to which a change of members is worth a new edition at once
_MAX_EDITIONS = 8
_MAX_PASSED_ON = 4096


def _refusal(query: Query, outcome: str, reason: str) -> Answer:
    return Answer(query.id, "unknown" if outcome == "unknown" else "unavailable", reason=text(reason))


class QueryResponder:
    def __init__(self, links: LinkTable, transport: Transport) -> None:
        self._links, self._transport = links, transport
        self._editions: dict[int, tuple[tuple[str, int], bytes]] = {}  # by the instant each was made
        self._passed_on: dict[int, Route] = {}

    def ask_locally(self, now_ns: int, own: LocalHost, query: Query) -> Answer | None:
        """The answer, if this host receives the path and already probes it."""
        question = query.question
        if (
            isinstance(question, PathQuestion)
            and question.dst == own.name
            and self.link_to(question.src, question)
        ):
            return self._about_path(now_ns, own, query, question)
        return None

    def link_to(self, name: str, question: PathQuestion) -> Link | None:
        networks = (
            [question.network] if question.network else [each.network for each in self._links.addresses]
        )
        return next(filter(None, (self._links.all.get((name, network)) for network in networks)), None)

    def receive(
        self, now_ns: int, own: LocalHost, route: Route, query: Query, membership: "Membership | None"
    ) -> None:
        question = query.question
        answer: Answer | None
        if isinstance(question, PathQuestion) and (question.other or not membership):
            answer = self._about_path(now_ns, own, query, question)
        elif not membership:
            answer = _refusal(query, "unavailable", f"{own.name} does not coordinate")
        elif isinstance(question, PathQuestion):
            answer = self._pass_on(now_ns, route, query, question, membership)
        else:
            answer = self._page(now_ns, query, question, membership)
        if answer:
            self._transport.send(now_ns, route, answer)

    def pass_back(self, now_ns: int, answer: Answer) -> bool:
        """Whether the answer was somebody else's."""
        route = self._passed_on.pop(answer.id, None)
        if route:
            self._transport.send(now_ns, route, answer)
        return route is not None

    def _pass_on(
        self, now_ns: int, route: Route, query: Query, question: PathQuestion, membership: "Membership"
    ) -> Answer | None:
        """To the receiver, who knows the path; to the sender if the receiver has gone silent."""
        src, dst = membership.entries.get(question.src), membership.entries.get(question.dst)
        if not src or not dst:
            return _refusal(
                query, "unknown", f"the mesh has no host named {question.dst if src else question.src}"
            )
        if src.departed or dst.departed:
            return _refusal(
                query, "unavailable", f"huygensd is stopped on {(src if src.departed else dst).member.name}"
            )
        asked = [
            (end, other) for end, other in ((dst, src), (src, dst)) if end.route and end.is_fresh(now_ns)
        ]
        if not asked:
            return _refusal(query, "unavailable", f"neither {question.src} nor {question.dst} is reporting")
        end, other = asked[0]
        assert end.route
        self._passed_on[query.id] = route
        if len(self._passed_on) > _MAX_PASSED_ON:
            del self._passed_on[next(iter(self._passed_on))]
        self._transport.send(
            now_ns, end.route, replace(query, question=replace(question, other=other.member))
        )
        return None

    def _about_path(self, now_ns: int, own: LocalHost, query: Query, question: PathQuestion) -> Answer:
        receiving = question.dst == own.name
        name = question.src if receiving else question.dst
        link = self.link_to(name, question)
        routes = (
            {link.network: link.route}
            if link
            else self._links.routes_to(question.other)
            if question.other
            else {}
        )
        network = question.network or next(iter(routes), None)
        if network is None or network not in routes:
            if not question.other:
                return _refusal(query, "unavailable", f"no coordinator can be reached to find {name}")
            shared = f"; they share {', '.join(routes)}" if routes else ""
            which = f" named {network}" if network else ""
            return _refusal(
                query, "unknown", f"{question.src} and {question.dst} share no network{which}{shared}"
            )
        link = self._links.demand(now_ns, own, name, network, routes[network])
        if not link:
            return _refusal(
                query, "unavailable", f"{own.name} already probes {MAX_ON_DEMAND} hosts on demand"
            )
        if link.departed:
            return _refusal(query, "unavailable", f"huygensd is stopped on {name}")
        if receiving:
            path = link.inbound_path(now_ns, own, question.window_ns)
            if path.min_ns is not None or now_ns - link.created_ns > _FIRST_SAMPLES_NS:
                return Answer(query.id, "ok", encode(path))
        elif link.is_silent(now_ns):
            return Answer(query.id, "ok", encode(link.unanswered_path(now_ns, own, question.window_ns)))
        return Answer(query.id, "pending")

    def _page(self, now_ns: int, query: Query, subject: str, membership: "Membership") -> Answer:
        """A large answer is frozen as an edition, which the asker fetches a page at a time."""
        title = subject, membership.changes if len(membership.entries) <= _SMALL_MESH else 0
        edition = query.edition or max(
            (made_ns for made_ns, (about, _) in self._editions.items() if about == title), default=0
        )
        if not query.edition and (edition not in self._editions or abs(now_ns - edition) > _EDITION_NS):
            edition = now_ns
            self._editions[edition] = title, zlib.compress(_compile(now_ns, subject, membership), 1)
            for made_ns in sorted(self._editions):
                if len(self._editions) > _MAX_EDITIONS or now_ns - made_ns > 30 * SECOND:
                    del self._editions[made_ns]
        if edition not in self._editions:
            return _refusal(query, "unavailable", "the coordinator's table changed while it was being read")
        data = self._editions[edition][1]
        page = data[query.page * PAGE_BYTES : (query.page + 1) * PAGE_BYTES]
        return Answer(
            query.id, "ok", page, edition=edition, page=query.page, pages=-(-len(data) // PAGE_BYTES)
        )


def _compile(now_ns: int, subject: str, membership: "Membership") -> bytes:
    if subject == "hosts":
        return encode((membership.digest, sorted(membership.entries)))
    if subject == "members":
        return encode(
            [
                (
                    entry.member,
                    max(now_ns - entry.seen_ns, 0),
                    entry.is_fresh(now_ns),
                    entry.report.clock_summary if entry.report else None,
                )
                for _, entry in sorted(membership.entries.items())
            ]
        )
    if subject == "clocks":
        return encode(
            [
                (
                    name,
                    max(now_ns - entry.seen_ns, 0),
                    "stopped" if entry.departed else "" if entry.is_fresh(now_ns) else "silent",
                    *(
                        (entry.report.clock_summary, entry.report.shown_bound_ns)
                        if entry.report
                        else (None, 0)
                    ),
                )
                for name, entry in sorted(membership.entries.items())
            ]
        )
    return encode(
        [
            (name, max(now_ns - entry.paths_ns, 0), entry.paths)
            for name, entry in membership.entries.items()
            if entry.paths and entry.is_fresh(now_ns)
        ]
    )
