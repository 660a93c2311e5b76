"""The loss and the queue of every known link, for `huygens fabric`."""

import numpy as np

from huygens._fabric import FabricLink
from huygens._units import MS, SECOND
from huygens.core.arrays import Flags
from huygens.core.fabric.diagnosis import Finding
from huygens.core.fabric.evidence import Evidence
from huygens.core.fabric.topology import Scope, Topology
from huygens.core.fabric.tuning import FABRIC


def _links_at_fault(finding: Finding) -> list[int]:
    topology, cause = finding.topology, finding.cause
    if finding.scope == Scope.LINK:
        return [cause.element, *cause.alternatives]
    if finding.scope not in (Scope.SWITCH, Scope.FROM_RACK, Scope.TO_RACK):
        return []
    crossed = [
        each for each in np.unique(topology.rows[cause.flows]).tolist() if topology.scope(each) == Scope.LINK
    ]
    key = topology.keys.item(cause.element)
    switches = (
        {key} if finding.scope == Scope.SWITCH else set(topology.leaves[topology.rack_of == key].tolist())
    )
    return [each for each in crossed if not switches.isdisjoint(topology.link(each)[:2])]


def link_table(
    topology: Topology, usable: Flags, evidence: Evidence, findings: list[Finding]
) -> list[FabricLink]:
    """A flow that a finding explains counts only for the links at fault, not for others that it crosses."""
    window_s, left = FABRIC.windows_s[0], usable.copy()
    at_fault: dict[int, Finding] = {}
    for finding in findings:
        is_recent = finding.is_firm or finding.window_s <= window_s
        if is_recent and finding.topology is topology and finding.scope != Scope.NETWORK:
            left[finding.cause.flows] = False
            at_fault = dict.fromkeys(_links_at_fault(finding), finding) | at_fault
    losses, queues_ms = evidence.losses(topology.flows, window_s), evidence.column("queue_ms", topology.flows)
    columns = (
        losses.lost * left,
        losses.sent * left,
        queues_ms * left,
        (queues_ms > 0) * left,
        left,
        losses.sent,
    )
    elements = (topology.scopes == Scope.LINK).nonzero()[0]
    incidence = topology.incidence[elements]
    rows = zip(elements.tolist(), (incidence @ np.column_stack(columns)).tolist(), strict=True)
    links = []
    for element, (lost, sent, queue_ms, queued, flows, all_sent) in rows:
        link, loss = topology.link(element), lost / sent if sent else None
        # A queue on this link would be on all of its flows.
        queue_ns = round(queue_ms / flows * MS) * (2 * queued > flows) if flows else None
        if found := at_fault.get(element):
            loss, sent = float(found.loss * found.share), all_sent
            queue_ns = None if loss == 1 else found.queue_ns
            sent *= max(found.window_s / window_s, 1)
        links.append(
            FabricLink(
                topology.network,
                list(topology.hop(link)),
                [topology.name_of(each) for each in link[:2]],
                [topology.tiers.item(each) for each in link[:2]],
                [topology.rack_labels.get(each) for each in link[:2]],
                loss,
                queue_ns,
                round(sent),
                len(topology.flows_of(element)),
                max(window_s, found.window_s if found else 0) * SECOND,
            )
        )
    return links
