"""Matches the fabric's faults with the open incidents, so that one fault stays one incident."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from huygens._incidents import FABRIC_KINDS, Direction, Kind
from huygens.core.arrays import Ints
from huygens.core.fabric.faults import Fault, overlap
from huygens.core.fabric.monitor import FabricMonitor
from huygens.core.incidents.candidate import Candidate, listed
from huygens.core.incidents.lifecycle import Lifecycle
from huygens.core.incidents.tuning import INCIDENTS
from huygens.core.protocol.messages import Incident


class FabricIncidents:
    """Lasts for one term."""

    def __init__(self, monitor: FabricMonitor, lifecycle: Lifecycle) -> None:
        self._monitor, self._lifecycle = monitor, lifecycle
        self._flows: dict[int, Ints] = {}  # that each incident's fault was last seen on

    def _open(self) -> list[Incident]:
        return [each for each in self._lifecycle.about(None) if each.kind in FABRIC_KINDS]

    def _is_same(self, fault: Fault, incident: Incident) -> bool:
        """Both directions of a cable are one incident, even if slight loss shows in one at a time."""
        if self._monitor.is_about(fault, incident):
            return True
        if incident.kind != fault.kind or not incident.hop:
            return False
        return self._monitor.is_about(fault, replace(incident, hop=incident.hop[::-1]))

    def _has_other_direction(self, fault: Fault, incident: Incident) -> bool:
        return incident.direction == Direction.BOTH or not self._monitor.is_about(fault, incident)

    def _named_earlier(self, fault: Fault, incidents: list[Incident]) -> Incident | None:
        """New routes and new daemons cannot trace through a black hole, so they know less about it."""
        for each in (each for each in incidents if each.kind == fault.kind):
            if self._monitor.is_in_rack_of(fault, each) or self._monitor.has_lost_its_head(fault, each):
                return each
        return None

    def candidates(self, now_ns: int) -> Iterator[Candidate]:
        faults, incidents = self._monitor.faults, self._open()
        self._flows = {each.id: self._flows[each.id] for each in incidents if each.id in self._flows}
        matched = [[each for each in incidents if self._is_same(fault, each)] for fault in faults]
        unmatched = [each for each in incidents if not any(each in same for same in matched)]
        for fault, same in zip(faults, matched, strict=True):
            if not same and (known := self._named_earlier(fault, unmatched)):
                self._flows[known.id] = fault.flows
                continue
            for each in same:
                is_both = each.hop and each.kind == fault.kind and self._has_other_direction(fault, each)
                earlier = self._flows.get(each.id, fault.flows) if is_both else fault.flows
                self._flows[each.id] = np.union1d(earlier, fault.flows)
                fault.direction = Direction.BOTH if is_both else fault.direction
            vaguer = (
                each
                for each in unmatched
                if each.id in self._flows and overlap(self._flows[each.id], fault.flows)
            )
            yield _candidate(now_ns, fault, same[0] if same else fault, None if same else next(vaguer, None))

    def parent_of(self, path: Candidate) -> int | None:
        """The open incident that a path's flows cross."""
        ends = path.host or "", path.peer or ""
        for src, dst in (ends, ends[::-1]):
            flows = set(self._monitor.flows_of(src, dst, path.network or "").tolist())
            for incident in self._open():
                if incident.id in self._flows and not flows.isdisjoint(self._flows[incident.id].tolist()):
                    return incident.id
        return None

    def is_healthy(self, incident: Incident) -> bool:
        if incident.id in self._flows:
            loss = incident.evidence.get("loss")
            return self._monitor.is_healthy(self._flows[incident.id], loss if isinstance(loss, float) else 0)
        return self._monitor.steps >= INCIDENTS.fabric_known_steps


def _candidate(now_ns: int, fault: Fault, subject: Fault | Incident, replaced: Incident | None) -> Candidate:
    is_urgent = fault.kind == Kind.FABRIC_DOWN and (fault.hop or fault.switch) and not replaced
    return Candidate(
        fault.kind,
        now_ns - (INCIDENTS.dead_notice_ns if fault.kind == Kind.FABRIC_DOWN else INCIDENTS.fabric_notice_ns),
        fault.summary[:1024],
        network=fault.network,
        direction=fault.direction,
        causes=({Kind.FABRIC_DOWN: "unreachable", Kind.FABRIC_CONGESTED: "delay"}.get(fault.kind, "loss"),),
        figures=fault.figures | {"count": len(fault.hosts)},
        wait_ns=0 if is_urgent else INCIDENTS.fabric_wait_ns,
        hop=subject.hop,
        switch=subject.switch,
        group=subject.group,
        hosts=listed(fault.hosts),
        replaces=replaced.id if replaced else None,
    )
