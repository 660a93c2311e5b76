"""Takes the hosts' routes and flow counts, and keeps each network's topology and faults up to date."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from huygens._fabric import FabricLink
from huygens._incidents import FABRIC_KINDS, Kind
from huygens.core.arrays import Flags, Ints
from huygens.core.cluster.membership import Membership
from huygens.core.fabric.diagnosis import Diagnosis, Finding
from huygens.core.fabric.evidence import Evidence
from huygens.core.fabric.faults import Fault, faults_of, overlap, table_flows
from huygens.core.fabric.identity import Match, match
from huygens.core.fabric.link_table import link_table
from huygens.core.fabric.route_table import PathEnds, RouteTable
from huygens.core.fabric.topology import Scope, Topology
from huygens.core.fabric.tuning import FABRIC
from huygens.core.protocol.messages import Incident, Routes
from huygens.core.protocol.wire import FLOWS


@dataclass
class _Network:
    topology: Topology
    diagnosis: Diagnosis
    usable: Flags = field(default_factory=lambda: np.zeros(0, bool))


class FabricMonitor:
    def __init__(self, membership: Membership) -> None:
        self.faults: list[Fault] = []
        self.steps = 0
        self._membership, self._table = membership, RouteTable()
        self._evidence = Evidence(self._table)
        self._networks: dict[str, _Network] = {}
        self._built, self._built_at = (0, 0), 0  # the changes that the topologies hold, and the step
        self._stages: Iterator[None] | None = None  # of the topologies that are being built
        self._taken_ns: dict[str, int] = {}  # each host's last report
        self._unheard_at: dict[str, int] = {}  # the last step at which each host was
        self._routers: dict[str, str] = {}  # by host, as the last step found them
        self._links: list[FabricLink] = []
        self._is_stepping = False
        self._crossing: dict[bool, set[int]] | None = None  # slots, by whether it is a queue that they cross

    def routes_digest(self, name: str, instance: int) -> int:
        return self._table.digest(name, instance)

    def take_routes(self, routes: Routes) -> None:
        entry = self._membership.entries.get(routes.name)
        if entry and entry.report and entry.report.instance == routes.instance:
            self._table.take(routes)

    def begin_step(self) -> None:
        self._is_stepping = True

    def finish_step(self) -> None:
        for host, router in self._routers.items():
            self._membership.groups.set_router(host, router)
        self._is_stepping, self._routers = False, {}

    def step(self, now_ns: int, unheard: Collection[str]) -> None:
        """It may run in the background. `unheard`: the hosts that their neighbours have lost."""
        reports, unheard_slots, taken_ns = [], [], dict[str, int]()
        self._unheard_at = {
            name: step for name, step in self._unheard_at.items() if self.steps - step <= FABRIC.resume_steps
        }
        for name, instance in self._table.senders():
            entry = self._membership.entries.get(name)
            if not entry or not (report := entry.latest()) or report.instance != instance:
                self._table.drop(name)
                continue
            if not entry.is_fresh(now_ns) or name in unheard or (report.health and report.health.stalled):
                self._unheard_at[name] = self.steps
            if name in self._unheard_at:
                unheard_slots += self._table.slots_from(name)
            elif taken_ns.setdefault(name, report.raw_ns) != self._taken_ns.get(name):
                reports.append(report)
        self._taken_ns, self._crossing, self.steps = taken_ns, None, self.steps + 1
        self._evidence.add(reports, unheard_slots)
        self._rebuild()
        for network in self._networks.values():
            flows = network.topology.flows
            network.usable = self._evidence.are_seen(flows) & (
                self._evidence.rerouted_at[flows] <= self._built_at
            )
            network.diagnosis.update(network.topology, network.usable)
        self.faults = [
            fault for each in self._networks.values() for fault in faults_of(each.diagnosis.findings)
        ]

    def _rebuild(self) -> None:
        changes = self._table.changes, self._membership.groups.label_changes
        flows, waited = len(self._table.slots) * FLOWS, self._evidence.step - self._built_at
        if not self._stages and changes != self._built and waited > flows // FABRIC.flows_per_rebuild_step:
            self._built, self._stages = changes, self._build()
        if self._stages:
            wanted = max(FABRIC.staged_flows_per_step // max(flows, 1), 1)
            if len(list(islice(self._stages, wanted))) < wanted:
                self._stages = None

    def _build(self) -> Iterator[None]:
        """The old topologies are used until all of the new ones are ready."""
        groups, step = self._membership.groups, self._evidence.step
        paths: dict[str, dict[PathEnds, int]] = defaultdict(dict)
        for ends, slot in self._table.slots.items():
            paths[ends.network][ends] = slot
        topologies = {name: Topology(self._table, paths[name], groups.rack_label) for name in sorted(paths)}
        for topology in topologies.values():
            yield from topology.stages
        before, self._networks, self._built_at = self._networks, {}, step
        for name, topology in topologies.items():
            self._networks[name] = _Network(
                topology, before[name].diagnosis if name in before else Diagnosis(self._evidence)
            )
            for host, router in topology.routers.items():
                entry = self._membership.entries.get(host)
                if entry and name == next((network for network, _ in entry.member.addresses), None):
                    self._routers[host] = router

    def _findings(self) -> list[Finding]:
        return [finding for each in self._networks.values() for finding in each.diagnosis.findings]

    def flows_of(self, src: str, dst: str, network: str) -> Ints:
        slot = self._table.slots.get(PathEnds(src, dst, network))
        return np.zeros(0, np.int64) if slot is None else slot * FLOWS + np.arange(FLOWS)

    def explains(self, src: str, dst: str, network: str, *, is_queue: bool) -> bool:
        """Whether a path may owe its queue, or else its loss, to the fabric. That need not be sure yet."""
        if self._crossing is None:
            self._crossing = {each: self._slots_crossing(is_queue=each) for each in (False, True)}
        return self._table.slots.get(PathEnds(src, dst, network)) in self._crossing[is_queue]

    def _slots_crossing(self, *, is_queue: bool) -> set[int]:
        """But for those on which a host is at fault too. A queue explains loss as well."""
        slots: dict[bool, set[int]] = {False: set(), True: set()}
        for each in self._findings():
            is_congested = each.kind == Kind.FABRIC_CONGESTED
            if (each.is_firm or each.window_s <= FABRIC.windows_s[0]) and (is_congested or not is_queue):
                if each.is_the_fabrics:
                    crossing = (
                        each.bad_flows if each.is_unplaced else each.topology.flows_of(each.cause.element)
                    )
                    slots[True].update((each.topology.flows[crossing] // FLOWS).tolist())
                elif each.scope <= Scope.HOST_PAIR and is_congested == is_queue:
                    slots[False].update(
                        (each.topology.flows[each.topology.flows_of(each.cause.element)] // FLOWS).tolist()
                    )
        return slots[True] - slots[False]

    def topology(self, network: str) -> Topology:
        """Of a network that has a fault."""
        return self._networks[network].topology

    def is_healthy(self, flows: Ints, incident: Incident) -> bool:
        """Whether flows that were bad are heard of, or have gone, and no longer show even a slight fault.

        A long window takes most of a short loss for bursts. The rest must not pass for one that goes on.
        A milder fault does not count either, since it then has an incident of its own.
        """
        evidence = self._evidence
        slots = set(self._table.slots.values()) if not evidence.are_seen(flows).any() else set()
        if not slots.isdisjoint((flows // FLOWS).tolist()):
            return False
        kinds, loss = (
            FABRIC_KINDS[: FABRIC_KINDS.index(Kind(incident.kind)) + 1],
            incident.evidence.get("loss"),
        )
        remnant = FABRIC.remnant_share * loss if isinstance(loss, float) else 0
        suspects = (
            each
            for each in self._findings()
            if each.is_current
            and each.kind in kinds
            and each.is_the_fabrics
            and (each.window_s <= FABRIC.windows_s[0] or each.loss >= remnant)
        )
        return not any(overlap(table_flows(each), flows) for each in suspects)

    def _switches_of(self, topology: Topology, incident: Incident) -> list[tuple[str, ...]]:
        """The switch that it names, or the two of each link that its fault may be on."""
        named = [tuple(map(topology.switch_at, incident.hop or filter(None, [incident.switch])))]
        ours = (each for each in self.faults if match(topology, each, incident) == Match.SAME)
        named += [link[:2] for fault in ours for link in fault.links]
        return [tuple(map(topology.name_of, each)) for each in named]

    def links(self, incidents: Collection[Incident]) -> list[FabricLink]:
        """The worst first. During a step, they are as they were last listed."""
        if self._is_stepping:
            return self._links
        links = []
        for name, each in self._networks.items():
            topology, ours = each.topology, [incident for incident in incidents if incident.network == name]
            named: dict[tuple[str, ...], str] = {}
            for incident in ours:
                named |= dict.fromkeys(self._switches_of(topology, incident), f"{incident.id:016x}")
            for link in link_table(topology, each.usable, self._evidence, each.diagnosis.findings):
                tail, head = link.switches
                incident_id = named.get((tail, head)) or named.get((tail,)) or named.get((head,))
                links.append(replace(link, incident=incident_id) if incident_id else link)
        self._links = sorted(
            links, key=lambda each: (not each.incident, -_badness(each), each.network, each.hop)
        )
        return self._links


def _badness(link: FabricLink) -> float:
    """A queue of a millisecond ranks with 1 % loss."""
    return (link.loss or 0) + min((link.queue_ns or 0) / 1e8, 0.5)
