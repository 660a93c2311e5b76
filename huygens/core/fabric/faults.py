"""Joins the findings that are one fault, and puts each fault into words."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from huygens._incidents import Direction, Kind
from huygens._units import format_duration, some
from huygens.core.arrays import Ints
from huygens.core.fabric.diagnosis import Finding
from huygens.core.fabric.topology import RACK_SCOPES, Link, Scope, Topology
from huygens.core.protocol.messages import Figures

_SHARES = {0.25: "a quarter", 1 / 3: "a third", 0.5: "half", 2 / 3: "two thirds", 0.75: "three quarters"}


@dataclass
class Fault:
    kind: Kind
    network: str
    flows: Ints  # by their numbers in the route table
    hosts: list[str]
    direction: Direction | None = None
    hop: tuple[str, str] | None = None
    switch: str | None = None
    group: str | None = None
    summary: str = ""
    figures: Figures = field(default_factory=dict)
    links: list[Link] = field(default_factory=list)  # each that it may be on


def overlap(one: Ints, other: Ints) -> bool:
    """Whether most of the fewer flows are among the others."""
    return 2 * len(np.intersect1d(one, other)) > min(len(one), len(other))


def table_flows(finding: Finding) -> Ints:
    return finding.topology.flows[finding.bad_flows]


def _links(finding: Finding) -> list[Link]:
    cause = finding.cause
    return (
        list(map(finding.topology.link, (cause.element, *cause.alternatives)))
        if finding.scope == Scope.LINK
        else []
    )


def _may_be_one_switch(topology: Topology, one: int, other: int) -> bool:
    if one == other or topology.switches.is_leaf[[one, other]].any():
        return one == other
    sources = {topology.sole_source(one), topology.sole_source(other)}
    return len(sources) == 2 and all(sources)


def _is_one_fault(one: Finding, other: Finding) -> bool:
    """Such as the two directions of one cable."""
    topology = one.topology
    if one.kind != other.kind or topology is not other.topology:
        return False
    if one.scope in RACK_SCOPES and other.scope in RACK_SCOPES:
        return not set(_racks(one)).isdisjoint(_racks(other))
    for link, rack in ((one, other), (other, one)):  # flows cannot be traced beyond a black hole
        if rack.scope in RACK_SCOPES and (rack.share < 1 or rack.scope == Scope.RACK_PAIR):
            leaves = topology.leaves[np.isin(topology.rack_of, _racks(rack))]
            return any(switch in leaves for each in _links(link) for switch in each[:2])
    for first in _links(one):
        for second in _links(other):
            if (first.tail, first.head) == (second.tail, second.head):
                continue  # parallel links
            for shared in {first.tail, first.head} & {second.tail, second.head}:
                if _may_be_one_switch(
                    topology, first.tail + first.head - shared, second.tail + second.head - shared
                ):
                    return True
    return one.is_unplaced and other.is_unplaced


def _racks(finding: Finding) -> list[int]:
    key = finding.topology.keys.item(finding.cause.element)
    return list(divmod(key, 1 << 32)) if finding.scope == Scope.RACK_PAIR else [key]


def _join(findings: Iterable[Finding]) -> list[list[Finding]]:
    joined: list[list[Finding]] = []
    for finding in findings:
        same = [each for each in joined if any(_is_one_fault(member, finding) for member in each)]
        joined = [each for each in joined if not any(each is other for other in same)]
        members = [*(member for each in same for member in each), finding]
        joined.append(sorted(members, key=lambda each: each.scope != Scope.LINK))
    return joined


def _unmerged_spine(joined: list[list[Finding]]) -> list[Finding]:
    """One uplink of every leaf, where each leaf sees another address for the same switch."""
    for first, *_ in joined:
        topology = first.topology
        uplinks = [
            each[0]
            for each in joined
            if (each[0].kind, each[0].topology) == (first.kind, topology)
            and any(topology.sole_source(link.head) == link.tail for link in _links(each[0])[:1])
        ]
        leaves = sorted(_links(each)[0].tail for each in uplinks)
        if len(leaves) > 1 and leaves == np.unique(topology.leaves).tolist():
            return uplinks
    return []


def _routes_in_words(share: float) -> str:
    """Slight loss may be on only some routes without that showing, so it never says "all"."""
    nearest = min(_SHARES, key=lambda each: abs(each - share))
    part = _SHARES[nearest] if abs(nearest - share) < 0.045 else f"{max(share, 0.01):.0%}"
    return f"{part} of the routes" if share < 1 else "the routes"


def _symptom(finding: Finding) -> str:
    if finding.kind == Kind.FABRIC_DOWN:
        return "no probes arrive"
    loss = f"{finding.loss:.{1 if finding.loss >= 0.005 else 2}%} loss"
    if finding.kind == Kind.FABRIC_DEGRADED:
        return loss
    return f"a queue of {format_duration(finding.queue_ns)}" + f", with {loss}," * (finding.loss >= 0.005)


def _ends(topology: Topology, hosts: Ints) -> str:
    """Their racks if all have one, or else their names."""
    racks = np.unique(topology.rack_of[hosts])
    if racks.all():
        return some([topology.racks[each].replace("=", " ", 1) for each in racks], 3)
    return some([topology.hosts[each] for each in np.unique(hosts)], 3)


def _name_subject(fault: Fault, findings: list[Finding], *, is_spine: bool) -> None:
    first, topology = findings[0], findings[0].topology
    if is_spine:
        fault.switch = min(topology.name_of(_links(each)[0].head) for each in findings)
    elif first.scope == Scope.SWITCH:
        fault.switch = topology.name_of(topology.keys.item(first.cause.element))
    elif first.scope == Scope.LINK:
        fault.links = [link for each in findings for link in _links(each)]
        link, others = fault.links[0], [other for each in findings[1:] for other in _links(each)[:1]]
        is_both = any(link.tail == other.head or link.head == other.tail for other in others)
        is_both |= any(each.scope in RACK_SCOPES for each in findings)
        fault.hop, fault.direction = topology.hop(link), Direction.BOTH if is_both else Direction.TX
    elif first.scope in RACK_SCOPES:
        racks = [rack for each in findings for rack in _racks(each)]
        rack = max(racks, key=racks.count)
        sides = {each.scope != Scope.TO_RACK and _racks(each)[0] == rack for each in findings}
        fault.direction = (
            Direction.BOTH if len(sides) > 1 else Direction.TX if True in sides else Direction.RX
        )
        leaves = np.unique(topology.leaves[topology.rack_of == rack])
        if first.share == 1 and first.scope != Scope.RACK_PAIR and len(leaves) == 1 and leaves[0]:
            fault.switch = topology.name_of(leaves.item(0))
        else:
            fault.group = topology.racks[rack]


def _aliases(findings: list[Finding]) -> set[str]:
    """The switches of the later findings, which were taken to be those of the first."""
    links = [link for each in findings for link in _links(each)[:1]]
    others = {switch for link in links[1:] for switch in link[:2]} - set(links[0][:2])
    return set(map(findings[0].topology.name_of, others))


def _affected(findings: list[Finding], flows: Ints) -> list[str]:
    """The hosts on the near side of a fault. Their neighbours, at the far ends, may be anywhere."""
    first, topology = findings[0], findings[0].topology
    src, dst = topology.src[flows], topology.dst[flows]
    if all(each.scope <= Scope.TO_HOST for each in findings):
        return sorted({topology.hosts[topology.keys[each.cause.element]] for each in findings})
    ends, racks = np.union1d(src, dst), topology.rack_of
    choices = [np.unique(src), np.unique(dst)]
    for rack in racks[[topology.src[first.bad_flows[0]], topology.dst[first.bad_flows[0]]]]:
        if ((racks[src] == rack) | (racks[dst] == rack)).all():
            choices.append(ends[racks[ends] == rack])
    return [topology.hosts[each] for each in min(choices, key=len)]


def _describe(findings: list[Finding], *, is_spine: bool = False) -> Fault:
    first, topology = findings[0], findings[0].topology
    flows = np.unique(np.concatenate([each.bad_flows for each in findings]))
    fault = Fault(first.kind, topology.network, topology.flows[flows], _affected(findings, flows))
    _name_subject(fault, findings, is_spine=is_spine)
    shown = flows if fault.direction != Direction.BOTH else first.bad_flows
    between = f"from {_ends(topology, topology.src[shown])} to {_ends(topology, topology.dst[shown])}"
    if first.share == 1 and (fault.hop or fault.switch):
        fault.summary = f"{_symptom(first)} on {len(flows)} flows, {between}"
    else:
        fault.summary = f"{_symptom(first)} on {_routes_in_words(first.share)} {between}"
    fault.summary += ", and back" * (fault.direction == Direction.BOTH)
    fault.figures = {"loss": round(float(first.loss), 5), "flows": len(flows), "share": round(first.share, 3)}
    fault.figures |= {"queue_ns": first.queue_ns} if first.queue_ns else {}
    if fault.hop and (others := [" -> ".join(topology.hop(each)) for each in _links(first)[1:]]):
        fault.figures["alternatives"] = ", ".join(others[:8])
        fault.summary += f"; the same flows cross {some(others, 3)}, so the fault may be there instead"
    if fault.hop and (aliases := _aliases(findings)):
        fault.summary += f"; {some(aliases, 3)} may be the same switch"
    return fault


def faults_of(findings: list[Finding]) -> list[Fault]:
    """Takes one network's, in the order in which they explain each other."""
    kept: list[Finding] = []
    for finding in (each for each in findings if each.is_firm and each.is_the_fabrics):
        # The same fault shows in several windows. A few flows with outdated traces may be left over from it.
        if not any(
            (each.window_s != finding.window_s and overlap(table_flows(each), table_flows(finding)))
            or (finding.is_unplaced and not each.is_unplaced and each.kind == finding.kind)
            for each in kept
        ):
            kept.append(finding)
    spine = _unmerged_spine(joined := _join(kept))
    faults = [_describe(each) for each in joined if not any(each[0] is member for member in spine)]
    return [_describe(spine, is_spine=True), *faults] if spine else faults
