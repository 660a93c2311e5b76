"""The hosts that have fresh reports, and the graph over them."""

import numpy as np

from huygens.core.arrays import Flags
from huygens.core.cluster.membership import MemberState
from huygens.core.protocol.messages import Tracking
from huygens.core.solver.graph import Graph


class Reporters:
    def __init__(self, entries: list[MemberState], graph: Graph | None = None) -> None:
        self.entries = entries
        self.reports = [entry.report for entry in entries if entry.report]
        self.graph = graph or Graph.of([entry.id for entry in entries], self.reports)

    def restricted(self, chosen: Flags) -> "Reporters":
        if chosen.all():
            return self
        return Reporters(
            [self.entries[index] for index in np.flatnonzero(chosen)], self.graph.restricted(chosen)
        )

    def index(self, name: str) -> int:
        return next(index for index, report in enumerate(self.reports) if report.member.name == name)

    def tracking(self, timescale: int | None = None) -> Tracking:
        """As of the newest solution that any of them has, on this timescale if one is given."""
        known = [
            (report.solution_id.solved_ns, report.tracking)
            for report in self.reports
            if report.solution_id and report.tracking and timescale in (None, report.solution_id.timescale)
        ]
        return max(known, key=lambda each: each[0])[1] if known else Tracking()
