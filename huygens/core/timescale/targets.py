"""Every host's target in one solution. Each becomes a message only when it is about to be sent."""

import numpy as np
from msgspec.structs import replace

from huygens.core.arrays import Ints
from huygens.core.cluster.hosts import Hosts
from huygens.core.protocol.messages import MAX_RATE, MAX_VALUE, Line, Target
from huygens.core.solver.solve import Solution
from huygens.core.timescale.tuning import TIMESCALE
from huygens.core.timescale.utc_tracker import WIDEST_NS, UtcUpdate


class Targets:
    def __init__(
        self, hosts: Hosts, solution: Solution, utc_update: UtcUpdate, turn_ns: int, handover_ns: float
    ) -> None:
        """`turn_ns`: the mesh time from which the pull toward UTC changes the rate."""
        lines, pull = solution.lines, utc_update.pull
        self._columns = (
            hosts.rows["raw_ns"],
            np.clip(lines.ns + np.rint(pull * (lines.ns - turn_ns)).astype(np.int64), 0, MAX_VALUE),
            np.clip(lines.rate + pull, -MAX_RATE, MAX_RATE),
            np.minimum(np.ceil(solution.anchor_bound_ns + handover_ns), WIDEST_NS).astype(np.int64),
            np.clip(solution.evidence_ns, -MAX_VALUE, MAX_VALUE),
            np.minimum(solution.drift + utc_update.allowance, MAX_RATE),
            np.minimum(np.rint(solution.error_ns), WIDEST_NS).astype(np.int64),
            np.minimum(solution.error_rate, MAX_RATE),
        )
        self._indexes = np.full(len(hosts.everyone), -1)  # by place
        self._indexes[hosts.places] = np.where(solution.is_withheld, -1, np.arange(len(hosts)))
        self._shared, self._echo_stride = utc_update.shared, len(hosts) // TIMESCALE.max_echoes + 1

    def __bool__(self) -> bool:
        return bool((self._indexes >= 0).any())

    def of(self, places: Ints) -> list[Target | None]:
        indexes, shared = self._indexes[places], self._shared
        return [
            None
            if index < 0
            else replace(
                shared,
                line=Line(raw_ns, ns, rate),
                bound_ns=bound_ns,
                evidence_ns=evidence_ns,
                drift=drift,
                error_ns=error_ns,
                error_rate=error_rate,
                tracking=None if index % self._echo_stride else shared.tracking,
            )
            for index, raw_ns, ns, rate, bound_ns, evidence_ns, drift, error_ns, error_rate in zip(
                indexes.tolist(), *(column[indexes].tolist() for column in self._columns), strict=True
            )
        ]
