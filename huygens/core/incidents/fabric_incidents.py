"""Matches the fabric's faults with the open incidents, so that one fault stays one incident."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from huygens._incidents import FABRIC_KINDS, Direction, Kind
from huygens.core.arrays import Ints
from huygens.core.fabric.faults import Fault, overlap
from huygens.core.fabric.identity import Match, match
from huygens.core.fabric.monitor import FabricMonitor
from huygens.core.incidents.candidate import Candidate, listed
from huygens.core.incidents.lifecycle import Lifecycle
from huygens.core.incidents.tuning import INCIDENTS
from huygens.core.protocol.messages import Incident

_SEEN = Match.SAME, Match.REVERSED
_NO_FLOWS = np.zeros(0, np.int64)


def _cable(subject: Fault | Incident) -> object:
    """The same on every network that crosses it. None if neither a link nor a switch is named."""
    place = frozenset(subject.hop or filter(None, [subject.switch]))
    return (subject.kind, place) if place else None


class FabricIncidents:
    """Lasts for one term."""

    def __init__(self, monitor: FabricMonitor, lifecycle: Lifecycle) -> None:
        self._monitor, self._lifecycle = monitor, lifecycle
        self._flows: dict[int, Ints] = {}  # that each incident's fault was last seen on

    def _open(self) -> list[Incident]:
        return [each for each in self._lifecycle.about(None) if each.kind in FABRIC_KINDS]

    def candidates(self, now_ns: int) -> Iterator[Candidate]:
        faults, incidents = self._monitor.faults, self._open()
        self._flows = {each.id: self._flows[each.id] for each in incidents if each.id in self._flows}
        matches = [
            {each.id: match(self._monitor.topology(fault.network), fault, each) for each in incidents}
            for fault in faults
        ]
        unseen = [each for each in incidents if not any(found[each.id] in _SEEN for found in matches)]
        new: set[object] = set()
        for fault, found in zip(faults, matches, strict=True):
            if same := [each for each in incidents if found[each.id] in _SEEN]:
                yield self._continued(now_ns, fault, same, found)
            elif known := next((each for each in unseen if found[each.id] == Match.VAGUER), None):
                self._flows[known.id] = fault.flows
            elif not (cable := _cable(fault)) or cable not in new:  # else it waits for its parent
                new.add(cable)
                earlier = (
                    each for each in unseen if overlap(self._flows.get(each.id, _NO_FLOWS), fault.flows)
                )
                yield self._candidate(now_ns, fault, fault, next(earlier, None))

    def _continued(
        self, now_ns: int, fault: Fault, same: list[Incident], found: dict[int, Match]
    ) -> Candidate:
        """Both directions of a cable are one incident, even if slight loss shows in one at a time."""
        direction = fault.direction
        for each in same:
            is_both = found[each.id] == Match.REVERSED or each.direction == Direction.BOTH
            if is_both and each.hop and each.kind == fault.kind:
                direction = Direction.BOTH
                self._flows[each.id] = np.union1d(self._flows.get(each.id, _NO_FLOWS), fault.flows)
            else:
                self._flows[each.id] = fault.flows
        return self._candidate(now_ns, dataclasses.replace(fault, direction=direction), same[0], None)

    def _on_another_network(self, fault: Fault, subject: Fault | Incident) -> int | None:
        """Networks may share cables. The first incident is then the parent."""
        for each in self._open() if _cable(fault) else ():
            if each.network != fault.network and not each.parent and _cable(each) == _cable(fault):
                return each.id if isinstance(subject, Fault) or each.opened < subject.opened else None
        return None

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
            return self._monitor.is_healthy(self._flows[incident.id], incident)
        return self._monitor.steps >= INCIDENTS.fabric_known_steps

    def _candidate(
        self, now_ns: int, fault: Fault, subject: Fault | Incident, replaced: Incident | None
    ) -> Candidate:
        is_urgent = fault.kind == Kind.FABRIC_DOWN and (fault.hop or fault.switch) and not replaced
        return Candidate(
            fault.kind,
            now_ns
            - (INCIDENTS.dead_notice_ns if fault.kind == Kind.FABRIC_DOWN else INCIDENTS.fabric_notice_ns),
            fault.summary[:1024],
            network=fault.network,
            direction=fault.direction,
            causes=(
                {Kind.FABRIC_DOWN: "unreachable", Kind.FABRIC_CONGESTED: "delay"}.get(fault.kind, "loss"),
            ),
            figures=fault.figures | {"count": len(fault.hosts)},
            wait_ns=0 if is_urgent else INCIDENTS.fabric_wait_ns,
            parent=self._on_another_network(fault, subject),
            hop=subject.hop,
            switch=subject.switch,
            group=subject.group,
            hosts=listed(fault.hosts),
            replaces=replaced.id if replaced else None,
        )
