"""Serves a coordinator's tables of hosts, members, clocks, paths and links, a page at a time."""

import zlib
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import astuple

from huygens._fabric import FabricLink
from huygens._units import SECOND
from huygens.core.cluster.membership import Membership
from huygens.core.protocol.messages import Answer, Query, encode
from huygens.core.queries.answers import PAGE_BYTES
from huygens.core.queries.tuning import QUERIES

Runner = Callable[[int, Callable[[], bytes], Callable[[int, bytes], None]], None]
"""Does some work now or in the background, and then passes on the time and the result."""


class Tables:
    def __init__(
        self, membership: Membership, fabric_links: Callable[[], Sequence[FabricLink]], run: Runner
    ) -> None:
        self.membership, self.fabric_links, self._run = membership, fabric_links, run
        # By the instant each was begun. It has no bytes until it is compressed.
        self._editions: dict[int, tuple[tuple[str, int], bytes]] = {}
        self._budget: tuple[int, int] = 0, 0  # a second, and the pages served in it

    def page(self, now_ns: int, query: Query, subject: str) -> Answer:
        """A large answer is frozen as an edition, which the asker fetches a page at a time."""
        pages = self._budget[1] + 1 if self._budget[0] == now_ns // SECOND else 1
        self._budget = now_ns // SECOND, pages
        if pages > QUERIES.max_pages_per_s:
            return Answer(query.id, "pending", reason="the coordinator is busy with other hosts' questions")
        edition = query.edition or self._newest(now_ns, subject)
        if edition not in self._editions:
            return Answer(
                query.id, "unavailable", reason="the coordinator's table changed while it was being read"
            )
        if not (data := self._editions[edition][1]):
            return Answer(query.id, "pending", reason="the coordinator has yet to make its table")
        page = data[query.page * PAGE_BYTES : (query.page + 1) * PAGE_BYTES]
        return Answer(
            query.id, "ok", page, edition=edition, page=query.page, pages=-(-len(data) // PAGE_BYTES)
        )

    def _newest(self, now_ns: int, subject: str) -> int:
        """Begins another edition if the last is old. The larger the mesh, the longer one is shared."""
        membership, hosts = self.membership, len(self.membership.entries)
        title = subject, membership.changes if hosts <= QUERIES.small_mesh_hosts else 0
        last = max(
            (made_ns for made_ns, (about, _) in self._editions.items() if about == title), default=None
        )
        if last and abs(now_ns - last) <= max(QUERIES.edition_ns, hosts * QUERIES.edition_per_host_ns):
            return last
        edition = now_ns + (now_ns in self._editions)
        table = encode(self.fabric_links()) if subject == "fabric" else _compile(now_ns, subject, membership)
        self._editions[edition] = title, b""
        for made_ns in sorted(self._editions):
            if len(self._editions) > QUERIES.max_editions or now_ns - made_ns > QUERIES.edition_kept_ns:
                del self._editions[made_ns]
        self._run(now_ns, partial(zlib.compress, table, 1), partial(self._finish, edition))
        return edition

    def _finish(self, edition: int, _: int, data: bytes) -> None:
        if edition in self._editions:
            self._editions[edition] = self._editions[edition][0], data


def _compile(now_ns: int, subject: str, membership: Membership) -> bytes:
    if subject == "hosts":
        return encode((membership.digest, sorted(membership.entries)))
    if subject == "members":
        return encode(
            [
                (
                    (*astuple(entry.member), membership.groups.rack(name)),
                    max(now_ns - entry.seen_ns, 0),
                    entry.is_fresh(now_ns),
                    report.clock_summary if (report := entry.latest()) else None,
                )
                for name, entry in sorted(membership.entries.items())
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
                        (report.clock_summary, report.shown_bound_ns)
                        if (report := entry.latest())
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
