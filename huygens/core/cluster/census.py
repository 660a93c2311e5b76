"""Counts the hosts that one coordinator hears, and those that may be running beyond its reach."""

from collections.abc import Collection

from huygens._types import State
from huygens.core.cluster.membership import Membership, MemberState
from huygens.core.cluster.tuning import CLUSTER
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import Position


class Census:
    def __init__(
        self, now_ns: int, membership: Membership, gone: Collection[str], lost: Collection[str]
    ) -> None:
        """`gone`: hosts that are known to run no daemon. `lost`: those that their neighbours cannot reach."""
        self.present: list[MemberState] = []
        self.stopped: list[MemberState] = []
        self.lost: list[str] = []
        self.unexplained: list[str] = []  # they do not report, and nothing says why
        missed_ns = now_ns - membership.interval.scaled(CLUSTER.missed_report_ns)
        for name, entry in membership.entries.items():
            if entry.departed:
                self.stopped.append(entry)
            elif entry.report and entry.seen_ns > missed_ns:
                self.present.append(entry)
            elif name in gone:
                continue
            elif name in lost:
                self.lost.append(name)
            elif entry.is_fresh(now_ns):
                self.present.append(entry)
            else:
                self.unexplained.append(name)
        self.reports = [entry.report for entry in self.present if entry.report]
        self.votes = sum([report.vote for report in self.reports])
        self.unsynced = {
            each.member.name: each
            for each in self.reports
            if not each.synced and each.clock_summary and each.clock_summary.state == State.UNSYNCED
        }
        healths = (report.health for report in self.reports)
        # The latest term whose leader some host hears.
        self.followed_term = max([each.position.term for each in healths if each and each.current], default=0)
        self.running = len(self.present) + len(self.lost) + len(self.unexplained)

    def newest_log(self) -> tuple[Position, Route | None]:
        """The end of the newest copy of the incident log, and the route to its host."""
        copies = (
            (each.report.health.position, each.route)
            for each in self.present
            if each.report and each.report.health
        )
        return max(copies, key=lambda copy: copy[0], default=(Position(), None))
