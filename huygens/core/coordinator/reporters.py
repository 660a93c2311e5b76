"""The hosts that have fresh reports, and the graph over them."""

import numpy as np

from huygens.core.coordinator.graph import Graph
from huygens.core.coordinator.roster import Entry
from huygens.core.messages import Tracking
from huygens.core.wire import Flags


class Reporters:
    def __init__(self, entries: list[Entry], graph: Graph | None = None) -> None:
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
            (report.standing.solved_ns, report.tracking)
            for report in self.reports
            if report.standing and report.tracking and timescale in (None, report.standing.timescale)
        ]
        return max(known, key=lambda each: each[0])[1] if known else Tracking()
