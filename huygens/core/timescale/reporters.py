"""The hosts that have fresh reports, and the graph over them."""

from huygens.core.arrays import Flags
from huygens.core.cluster.hosts import Hosts
from huygens.core.protocol.messages import Tracking
from huygens.core.solver.graph import Graph


class Reporters(Hosts):
    def __init__(self, hosts: Hosts, graph: Graph | None = None) -> None:
        super().__init__(hosts.everyone, hosts.places, hosts.rows)
        rows, everyone = hosts.rows, hosts.everyone
        self.graph = graph or Graph.of(
            rows["id"],
            rows["epoch"],
            rows["raw_ns"],
            [everyone[place].edges for place in hosts.places.tolist()],
        )

    def restricted(self, chosen: Flags) -> "Reporters":
        return self if chosen.all() else Reporters(self.where(chosen), self.graph.restricted(chosen))

    def reference_index(self, name: str) -> int:
        return next(index for index, report in self.references().items() if report.member.name == name)

    def tracking(self, timescale: int | None = None) -> Tracking:
        """As of the newest solution that any of them has, on this timescale if one is given."""
        known = [
            (report.solution_id.solved_ns, report.tracking)
            for report in self.unusual.values()
            if report.solution_id and report.tracking and timescale in (None, report.solution_id.timescale)
        ]
        return max(known, key=lambda each: each[0])[1] if known else Tracking()
