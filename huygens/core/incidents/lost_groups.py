"""Makes one incident of the hosts of a group that were lost together, and makes it the parent of theirs."""

from huygens._incidents import Kind
from huygens._units import some
from huygens.core.incidents.candidate import Candidate, listed
from huygens.core.incidents.lifecycle import Lifecycle
from huygens.core.incidents.liveness import Liveness
from huygens.core.incidents.observations import Observations
from huygens.core.incidents.tuning import INCIDENTS
from huygens.core.protocol.messages import Incident

_SYMPTOMS = Kind.HOST_DOWN, Kind.HOST_SUSPECT, Kind.CLOCK_UNSYNCED


class LostGroups:
    def __init__(self, observations: Observations, lifecycle: Lifecycle) -> None:
        self._observations, self._lifecycle = observations, lifecycle
        self._groups = observations.membership.groups

    def candidates(self, now_ns: int, liveness: Liveness, verdicts: list[Candidate]) -> list[Candidate]:
        found = []
        for group, hosts in liveness.lost_groups.items():
            own = [each for each in verdicts if each.host in hosts and each.kind != Kind.HOST_LEFT]
            since_ns = min((each.since_ns for each in own), default=now_ns)
            if (
                any(each.kind == Kind.HOST_DOWN for each in own)
                or now_ns - since_ns >= INCIDENTS.group_wait_ns
            ):
                summary = f"its {len(hosts)} hosts were lost together: {some(hosts)}"[:1024]
                figures = {"count": len(hosts)}
                if not all(map(self.parent_of, hosts)):
                    found.append(
                        Candidate(
                            Kind.GROUP_DOWN,
                            since_ns,
                            summary,
                            figures={**figures},
                            group=group,
                            hosts=listed(hosts),
                        )
                    )
        return found

    def _hosts(self, incident: Incident) -> set[str]:
        is_cut_short = len(incident.hosts) != incident.evidence.get("count")
        return {
            *incident.hosts,
            *(self._groups.members.get(incident.group or "", ()) if is_cut_short else ()),
        }

    def parent_of(self, host: str) -> int | None:
        incidents = (each for each in self._lifecycle.about(None) if each.kind == Kind.GROUP_DOWN)
        return next((each.id for each in incidents if host in each.hosts or host in self._hosts(each)), None)

    def with_parents(self, now_ns: int, liveness: Liveness, candidates: list[Candidate]) -> list[Candidate]:
        """Leaves out those that may be about to have one."""
        waiting = {host for hosts in liveness.lost_groups.values() for host in hosts}
        for each in candidates:
            if each.kind in _SYMPTOMS and each.host:
                each.parent = self.parent_of(each.host)
        return [
            each
            for each in candidates
            if each.parent
            or each.kind not in _SYMPTOMS
            or not (each.host in waiting or self._is_early(now_ns, each))
        ]

    def _is_early(self, now_ns: int, candidate: Candidate) -> bool:
        """Whether the others of its group may be lost too, and their observers have yet to say so."""
        if candidate.kind != Kind.HOST_SUSPECT or now_ns - candidate.since_ns >= INCIDENTS.noticed_ns:
            return False
        reports, heard_ns = self._observations.reports, candidate.since_ns + INCIDENTS.in_flight_ns
        return any(
            len(members := self._groups.members[group]) > 1
            and not any(name in reports and reports[name].at_ns > heard_ns for name in members)
            for group in self._groups.of(candidate.host or "")
        )

    def is_healthy(self, incident: Incident, liveness: Liveness) -> bool:
        """Once most are back, each of the others has a fault of its own."""
        hosts = self._hosts(incident) & self._observations.membership.entries.keys()
        return 2 * sum(map(liveness.is_heard, hosts)) > len(hosts) or len(hosts) < 2
