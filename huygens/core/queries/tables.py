"""Serves a coordinator's tables of hosts, members, clocks, paths and links, a page at a time."""

import zlib
from collections.abc import Callable, Sequence

from huygens._fabric import FabricLink
from huygens.core.cluster.membership import Membership
from huygens.core.protocol.messages import Answer, Query, encode
from huygens.core.queries.answers import PAGE_BYTES
from huygens.core.queries.tuning import QUERIES


class Tables:
    def __init__(self, membership: Membership, fabric_links: Callable[[], Sequence[FabricLink]]) -> None:
        self.membership, self.fabric_links = membership, fabric_links
        self._editions: dict[int, tuple[tuple[str, int], bytes]] = {}  # by the instant each was made

    def page(self, now_ns: int, query: Query, subject: str) -> Answer:
        """A large answer is frozen as an edition, which the asker fetches a page at a time."""
        membership = self.membership
        title = subject, membership.changes if len(membership.entries) <= QUERIES.small_mesh_hosts else 0
        edition = query.edition or max(
            (made_ns for made_ns, (about, _) in self._editions.items() if about == title), default=0
        )
        if not query.edition and (
            edition not in self._editions or abs(now_ns - edition) > QUERIES.edition_ns
        ):
            edition = now_ns
            table = (
                encode(self.fabric_links()) if subject == "fabric" else _compile(now_ns, subject, membership)
            )
            self._editions[edition] = title, zlib.compress(table, 1)
            for made_ns in sorted(self._editions):
                if len(self._editions) > QUERIES.max_editions or now_ns - made_ns > QUERIES.edition_kept_ns:
                    del self._editions[made_ns]
        if edition not in self._editions:
            return Answer(
                query.id, "unavailable", reason="the coordinator's table changed while it was being read"
            )
        data = self._editions[edition][1]
        page = data[query.page * PAGE_BYTES : (query.page + 1) * PAGE_BYTES]
        return Answer(
            query.id, "ok", page, edition=edition, page=query.page, pages=-(-len(data) // PAGE_BYTES)
        )


def _compile(now_ns: int, subject: str, membership: Membership) -> bytes:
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
