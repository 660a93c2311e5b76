"""Sends each host the result of a step, a few hosts at a time."""

import numpy as np
from msgspec.structs import replace

from huygens.core.arrays import Ints
from huygens.core.cluster.hosts import Hosts
from huygens.core.cluster.membership import Membership, MemberState
from huygens.core.coordinator.tuning import COORDINATOR
from huygens.core.fabric.monitor import FabricMonitor
from huygens.core.incidents.service import IncidentService
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import MAX_PROBLEMS, Reply, Report, Target
from huygens.core.protocol.transport import Transport
from huygens.core.protocol.tuning import PROTOCOL
from huygens.core.timescale.targets import Targets
from huygens.core.tuning import CORE

_UNCONNECTED = "no probes connect this host to the mesh yet: see `huygens peers`"


class Replies:
    def __init__(
        self,
        shared: Reply,
        membership: Membership,
        incidents: IncidentService,
        fabric: FabricMonitor,
        transport: Transport,
    ) -> None:
        self.shared = shared  # what is the same for every host
        self._waiting: Ints = np.zeros(0, np.int64)
        self._everyone: list[MemberState] = []
        self._membership, self._incidents, self._fabric = membership, incidents, fabric
        self._transport, self._quiet_ns, self._takes_briefs = transport, PROTOCOL.quiet_ns, False
        self._targets: Targets | None = None

    @property
    def are_waiting(self) -> bool:
        return len(self._waiting) > 0

    def queue(self, shared: Reply, hosts: Hosts, targets: Targets | None) -> None:
        is_small = len(self._membership.entries) <= CORE.large_mesh_hosts
        self._takes_briefs = not is_small  # they would cost a restarted coordinator a second
        self.shared, self._targets, self._everyone, self._waiting = (
            shared,
            targets,
            hosts.everyone,
            hosts.places,
        )
        self._quiet_ns = self._membership.interval.scaled(
            COORDINATOR.report_missed_ns if is_small else PROTOCOL.quiet_ns
        )

    def send(self, now_ns: int, limit: int) -> None:
        if not self.are_waiting:
            return
        places, self._waiting = self._waiting[:limit], self._waiting[limit:]
        targets = [None] * len(places) if self._targets is None else self._targets.of(places)
        for place, target in zip(places.tolist(), targets, strict=True):
            self._answer(now_ns, self._everyone[place], target)

    def refuse(self, now_ns: int, route: Route, report: Report, why: str, *, clash: bool = False) -> None:
        reply = replace(self.shared, to=report.member.name, problems=(why,), neighbours=(), clash=clash)
        self._transport.send(now_ns, route, replace(reply, relayed=report.relayed))

    def slow_down(self, now_ns: int, route: Route, report: Report) -> None:
        """For a host that has yet to hear of the interval, and would go on reporting until the next step."""
        name = report.member.name
        digest = self._fabric.routes_digest(name, report.instance)
        reply = replace(
            self.shared, to=name, relayed=report.relayed, seen_as=route.remote, routes_digest=digest
        )
        self._transport.send(now_ns, route, reply)

    def _answer(self, now_ns: int, entry: MemberState, target: Target | None) -> None:
        report, route, shared, name = entry.report, entry.route, self.shared, entry.member.name
        assert report
        is_outdated = entry.neighbours_digest != report.neighbours_digest
        is_unconnected = shared.leading and not target
        # `replace` would take twice as long.
        reply = Reply(
            name,
            shared.coordinator,
            shared.instance,
            shared.able,
            shared.leading,
            shared.can_relay,
            shared.hosts,
            shared.membership_digest,
            (*shared.problems, _UNCONNECTED)[:MAX_PROBLEMS] if is_unconnected else shared.problems,
            target,
            entry.neighbours if is_outdated and (report.vote or shared.leading) else None,
            entry.neighbours_digest,
            False,
            self._incidents.update_for(name),
            shared.minority,
            False,
            route.remote if route else None,
            self._fabric.routes_digest(name, report.instance),
            shared.interval_s,
            entry.full_number if self._takes_briefs else 0,
        )
        # A direct reply tells a host that it needs no relay, so it gets one only if it is heard directly.
        if route and (not entry.relay or now_ns - entry.direct_ns < entry.fresh_ns):
            self._transport.send(now_ns, route, reply, self._quiet_ns)
        if entry.relay:
            self._transport.send(now_ns, entry.relay, replace(reply, relayed=True))
