"""Decides from the open incidents which nodes should have a mark."""

from collections.abc import Mapping
from typing import NamedTuple

from huygens._incidents import Event, Health, Kind, Snapshot, headline, most_severe
from huygens.bridges.scheduler import NodeMark, NodeState

# By priority under --max-nodes.
_MARKS = {
    Kind.HOST_DOWN: Health.DOWN,
    Kind.HOST_DRAINING: Health.DRAINING,
    Kind.HOST_DEGRADED: Health.DEGRADED,
}
_PRIORITY = list(_MARKS.values())


class Goals(NamedTuple):
    """A node in none of these has left or was forgotten. Its mark stays, and is outside the cap."""

    clears: dict[str, str]  # with the reason
    marks: dict[str, NodeMark]  # the most severe first
    unknown: list[str]

    def displaced_by(self, mark: NodeMark) -> list[str]:
        """The nodes whose marks may be cleared to make room for this one, the least severe first."""
        less_severe = _PRIORITY[_PRIORITY.index(mark.health) + 1 :]
        names = [name for name, other in reversed(self.marks.items()) if other.health in less_severe]
        return self.unknown + names if mark.health == Health.DOWN else names


def _is_congestion(incident: Event) -> bool:
    """A leader of the last release reports it as `host_degraded`."""
    is_delay_alone = incident.kind == Kind.HOST_DEGRADED and incident.causes == ("delay",)
    return is_delay_alone or incident.kind == Kind.HOST_CONGESTED


def goals_for(snapshot: Snapshot, nodes: Mapping[str, NodeState], *, on_delay: bool) -> Goals:
    worst = most_severe(each for each in snapshot.incidents if not _is_congestion(each))
    drains = {each.host: each for each in snapshot.incidents if each.kind == Kind.HOST_DRAINING}
    congested = {each.host: each for each in snapshot.incidents if on_delay and _is_congestion(each)}
    healths = {host.name: host.health for host in snapshot.hosts}
    clears, marks, unknown = {}, {}, []
    for name, node in sorted(nodes.items()):
        incident = drains.get(name) if node.is_power_saved else worst.get(name)
        if node.is_power_saved and not incident:
            clears[name] = "the scheduler has powered it down"
        elif name not in healths or (incident and incident.kind == Kind.HOST_LEFT):
            continue
        elif incident and incident.kind in _MARKS:
            marks[name] = NodeMark(_MARKS[incident.kind], headline(incident))
        elif incident or healths[name] == Health.UNKNOWN:
            unknown.append(name)
        elif name in congested:
            marks[name] = NodeMark(Health.DEGRADED, headline(congested[name]))
        else:
            clears[name] = "it is healthy"
    by_priority = sorted(marks.items(), key=lambda each: _PRIORITY.index(each[1].health))
    return Goals(clears, dict(by_priority), unknown)
