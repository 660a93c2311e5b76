"""Counts the hosts that one coordinator hears, and those that may be running beyond its reach."""

from collections.abc import Collection

import numpy as np

from huygens._types import State
from huygens.core.cluster.hosts import Hosts
from huygens.core.cluster.membership import Membership
from huygens.core.cluster.tuning import CLUSTER
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import Position


class Census:
    def __init__(
        self, now_ns: int, membership: Membership, gone: Collection[str], lost: Collection[str]
    ) -> None:
        """`gone`: hosts that are known to run no daemon. `lost`: those that their neighbours cannot reach."""
        everyone = self.everyone = Hosts.of(list(membership.entries.values()))
        rows, missed_ns = everyone.rows, now_ns - membership.interval.scaled(CLUSTER.missed_report_ns)
        is_present = rows["has_report"] & ~rows["departed"] & (rows["seen_ns"] > missed_ns)
        self.absent = everyone.where(~is_present).entries()
        self.lost: list[str] = []
        self.unexplained: list[str] = []  # they do not report, and nothing says why
        for index, entry in zip(np.flatnonzero(~is_present).tolist(), self.absent, strict=True):
            if entry.departed or (name := entry.member.name) in gone:
                continue
            if name in lost:
                self.lost.append(name)
            elif entry.is_fresh(now_ns):
                is_present[index] = True
            else:
                self.unexplained.append(name)
        self.present, self.stopped = everyone.where(is_present), everyone.where(rows["departed"])
        self.running = len(self.present) + len(self.lost) + len(self.unexplained)
        self.votes = int(self.present.rows["vote"].sum())
        self.followed_term = int(self.present.rows["term"].max(initial=0))  # whose leader some host hears
        self.unsynced = {
            each.member.name: each
            for each in self.present.unusual.values()
            if each.clock_summary and each.clock_summary.state == State.UNSYNCED
        }

    def newest_log(self) -> tuple[Position, Route | None]:
        """The end of the newest copy of the incident log, and the route to its host."""
        latest = ((each.brief or each.report, each.route) for each in self.present.entries())
        copies = ((each.health.position, route) for each, route in latest if each and each.health)
        return max(copies, key=lambda copy: copy[0], default=(Position(), None))
