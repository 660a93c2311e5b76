"""Tells whether a fault is in the place that an incident names. A switch may since have another address."""

from enum import Enum, auto

from huygens._incidents import Direction
from huygens.core.fabric.faults import Fault
from huygens.core.fabric.topology import Topology
from huygens.core.protocol.messages import Incident


class Match(Enum):
    NONE = auto()
    SAME = auto()  # the place, whatever the kind
    REVERSED = auto()  # the same kind, in the other direction of its cable
    VAGUER = auto()  # the same kind. New routes and new daemons cannot trace through a black hole.


def _is_on(topology: Topology, fault: Fault, hop: tuple[str, str]) -> bool:
    switches = tuple(map(topology.switch_at, hop))
    return hop == fault.hop or any(
        link[:2] == switches and topology.may_enter_by(link, hop[1]) for link in fault.links
    )


def _is_same_place(topology: Topology, fault: Fault, incident: Incident) -> bool:
    if incident.hop and fault.hop:
        return _is_on(topology, fault, incident.hop)
    if incident.switch and fault.switch:
        at = topology.switch_at
        return incident.switch == fault.switch or 0 < at(incident.switch) == at(fault.switch)
    return (fault.hop, fault.switch, fault.group) == (incident.hop, incident.switch, incident.group)


def _is_in_rack(topology: Topology, fault: Fault, hop: tuple[str, str], *, is_both: bool) -> bool:
    """Whether the fault names only a rack, and the hop is one of its uplinks, in the same direction."""
    if not fault.group or fault.group not in topology.racks:
        return False
    leaves = topology.leaves[topology.rack_of == topology.racks.index(fault.group)]
    leaves_it, enters_it = ((switch := topology.switch_at(each)) > 0 and switch in leaves for each in hop)
    if is_both:
        return leaves_it or enters_it
    return (leaves_it and fault.direction == Direction.TX) or (enters_it and fault.direction == Direction.RX)


def _has_lost_its_head(topology: Topology, fault: Fault, hop: tuple[str, str]) -> bool:
    """Whether both leave one switch, and no trace has the hop's second address any more."""
    tail, head = map(topology.switch_at, hop)
    is_gateway = topology.switches.is_gateway  # its address stands in for a last hop that cannot answer
    is_guessed = any(each.tail == tail and is_gateway[each.inbound] for each in fault.links)
    return is_guessed and not topology.is_crossed(head)


def match(topology: Topology, fault: Fault, incident: Incident) -> Match:
    """Takes the topology of the fault's network."""
    if fault.network != incident.network:
        return Match.NONE
    if _is_same_place(topology, fault, incident):
        return Match.SAME
    if fault.kind != incident.kind or not (hop := incident.hop):
        return Match.NONE
    if _is_on(topology, fault, hop[::-1]):
        return Match.REVERSED
    is_in_rack = _is_in_rack(topology, fault, hop, is_both=incident.direction == Direction.BOTH)
    return Match.VAGUER if is_in_rack or _has_lost_its_head(topology, fault, hop) else Match.NONE
