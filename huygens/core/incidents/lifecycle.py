"""Turns candidates into incidents: they open fast, resolve slowly, and give way to more severe ones."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from huygens._incidents import (
    FABRIC_KINDS,
    SILENT_KINDS,
    SUPERSEDED_BY_HOST_DOWN,
    Direction,
    Kind,
    Resolution,
)
from huygens._units import SECOND
from huygens.core.cluster.membership import Membership
from huygens.core.incidents.candidate import MAX_NAMED, Candidate, listed
from huygens.core.incidents.localization import FAMILIES, Family
from huygens.core.incidents.log import IncidentLog
from huygens.core.incidents.tuning import INCIDENTS
from huygens.core.protocol.messages import Incident, digest

_SHORT_HOLDS_NS: dict[str, int] = dict.fromkeys(
    (Kind.AGENT_STOPPED, Kind.AGENT_LOST, Kind.CLOCK_UNSYNCED), SECOND
)
_REVERSED: dict[str | None, Direction] = {Direction.TX: Direction.RX, Direction.RX: Direction.TX}

_Key = tuple[str, frozenset[str | None], str | None, object]


def _key(subject: Incident | Candidate) -> _Key:
    return (
        subject.kind,
        frozenset((subject.host, subject.peer)),
        subject.network,
        subject.hop or subject.switch or subject.group,
    )


def _covers(severe: Incident | Candidate, minor: Incident | Candidate) -> bool:
    """Whether one says all that the other would. They share a host, unless the first has none."""
    match severe.kind:
        case Kind.PARTITION:
            return minor.kind == Kind.HOST_SUSPECT
        case Kind.HOST_DOWN:
            return minor.kind in SUPERSEDED_BY_HOST_DOWN
        case Kind.HOST_LEFT:
            return minor.kind in SUPERSEDED_BY_HOST_DOWN and minor.kind != Kind.HOST_LEFT
        case Kind.NETWORK_DOWN:
            # A host that was degraded before stays so: it must not look healthy while nothing is measured.
            is_symptom = minor.peer is not None or (isinstance(minor, Candidate) and minor.host is not None)
            return minor.network == severe.network and (is_symptom or minor.kind in FABRIC_KINDS)
        case Kind.FABRIC_DOWN | Kind.FABRIC_CONGESTED:
            milder = FABRIC_KINDS[FABRIC_KINDS.index(Kind(severe.kind)) + 1 :]
            return minor.kind in milder and _key(minor)[1:] == _key(severe)[1:]
        case Kind.HOST_DEGRADED if minor.kind == Kind.HOST_SUSPECT:
            return "flapping" in severe.causes
        case Kind.HOST_DEGRADED:
            is_lossy = any(FAMILIES.get(cause) == Family.LOSS for cause in severe.causes)
            return minor.network == severe.network and (
                minor.kind in (Kind.HOST_CONGESTED, Kind.PATH_DEGRADED)
                or (minor.kind == Kind.PATH_DOWN and is_lossy)
            )
        case Kind.HOST_CONGESTED:
            return (minor.kind, minor.network) == (
                Kind.PATH_DEGRADED,
                severe.network,
            ) and "delay" in minor.causes
        case Kind.PATH_DOWN:
            return minor.kind == Kind.PATH_DEGRADED and _key(minor)[1:] == _key(severe)[1:]
        case Kind.AGENT_STOPPED:
            return minor.kind == Kind.AGENT_LOST
    return False


@dataclass(slots=True)
class _Hysteresis:
    """A subject's recent failures. It outlasts an incident, so that a slow flap is held longer."""

    hold_ns: int
    opened_ns: int
    healthy_ns: int | None = None  # since when it has been healthy
    relapses: int = 0
    changed_ns: int | None = None


class Lifecycle:
    """Made anew by each leader that takes over, from the incident log."""

    def __init__(
        self, now_ns: int, log: IncidentLog, membership: Membership, to_mesh: Callable[[int], int]
    ) -> None:
        self._log, self._membership, self._to_mesh = log, membership, to_mesh
        self._numbers: dict[_Key, int] = {}
        self._by_host: dict[str | None, set[int]] = defaultdict(set)
        self._states: dict[_Key, _Hysteresis] = {}
        self._pending: dict[_Key, Candidate] = {}
        self._waited_ns: dict[_Key, int] = {}
        self._active: set[_Key] = set()
        for incident in log.open.values():
            self._index(now_ns - self._recent_ns, incident)

    def _index(self, now_ns: int, incident: Incident) -> None:
        for name in {incident.host, incident.peer or incident.host}:
            self._by_host[name].add(incident.id)
        if incident.kind != Kind.HOST_DRAINING:
            key = _key(incident)
            self._numbers[key] = incident.id
            state = self._states.setdefault(
                key, _Hysteresis(_SHORT_HOLDS_NS.get(incident.kind, INCIDENTS.hold_ns), now_ns)
            )
            self._relapse(now_ns, key)
            state.opened_ns, state.relapses = now_ns, 0

    @property
    def _recent_ns(self) -> int:
        return self._membership.interval.scaled(INCIDENTS.recent_ns)

    def about(self, host: str | None) -> list[Incident]:
        return [self._log.open[number] for number in sorted(self._by_host.get(host, ()))]

    def is_recent(self, now_ns: int, incident: Incident) -> bool:
        return now_ns - self._states[_key(incident)].opened_ns < self._recent_ns

    def open(self, now_ns: int, incident: Incident) -> Incident:
        """The incident is given its id, and what is known of its host."""
        position, entry = self._log.position, self._membership.entries.get(incident.host or "")
        number = digest(f"{position.term} {position.serial}".encode())
        if entry:
            member = entry.member if incident.kind in SILENT_KINDS else None
            tcp_open = member is not None and member.name in self._membership.tcp_open
            incident = replace(incident, boot_id=entry.member.boot_id, member=member, tcp_open=tcp_open)
        incident = self._log.write(replace(incident, id=number))
        if not incident.resolution:
            self._index(now_ns, incident)
        return incident

    def resolve(self, incident: Incident, resolution: Resolution) -> None:
        self._numbers.pop(_key(incident), None)
        for name in {incident.host, incident.peer or incident.host}:
            self._by_host[name].discard(incident.id)
            if not self._by_host[name]:
                del self._by_host[name]
        self._log.write(replace(incident, resolution=resolution))

    def _near(self, subject: Incident | Candidate) -> list[Incident]:
        if not subject.host:
            return list(self._log.open.values())
        near = self.about(subject.host) + (self.about(subject.peer) if subject.peer else [])
        return near + self.about(None) if subject.network else near

    def _relapse(self, now_ns: int, key: _Key) -> bool:
        """A subject that fails again must then be healthy for longer than it was this time."""
        state = self._states[key]
        self._active.add(key)
        if state.healthy_ns is None:
            return False
        if key[0] not in _SHORT_HOLDS_NS:
            state.hold_ns = min(
                max(state.hold_ns, (now_ns - state.healthy_ns) * 3 // 2), INCIDENTS.longest_hold_ns
            )
        state.healthy_ns, state.relapses = None, state.relapses + 1
        return True

    def consider(self, now_ns: int, candidate: Candidate) -> None:
        key = _key(candidate)
        if key in self._numbers:
            self._update(now_ns, self._log.open[self._numbers[key]], candidate)
            return
        self._pending[key] = candidate
        self._waited_ns.setdefault(key, now_ns)
        severe = next((incident for incident in self._near(candidate) if _covers(incident, candidate)), None)
        if not severe:
            self._open_if_due(now_ns, candidate)
        elif candidate.kind == Kind.HOST_SUSPECT:
            self._update(now_ns, severe, None)

    def _open_if_due(self, now_ns: int, candidate: Candidate) -> bool:
        key = _key(candidate)
        wait_ns = self._membership.interval.scaled(candidate.wait_ns)
        if now_ns - self._waited_ns[key] < wait_ns or len(self._log.open) >= INCIDENTS.max_open:
            return False
        since_ns = self._to_mesh(
            candidate.since_ns if not candidate.wait_ns else min(candidate.since_ns, self._waited_ns[key])
        )
        del self._pending[key], self._waited_ns[key]
        evidence = {"summary": candidate.summary, **candidate.figures}
        subject = candidate.host, None, candidate.peer, candidate.network, candidate.direction
        incident = Incident(0, candidate.kind, 0, 0, since_ns, *subject)
        incident = replace(incident, causes=candidate.causes, evidence=evidence, parent=candidate.parent)
        places = {"hop": candidate.hop, "switch": candidate.switch, "group": candidate.group}
        incident = self.open(now_ns, replace(incident, hosts=candidate.hosts, **places))
        covered = (
            each for each in self._near(incident) if _covers(incident, each) or each.id == candidate.replaces
        )
        for minor in {each.id: each for each in covered}.values():
            self.resolve(minor, Resolution.SUPERSEDED)
        return True

    def _update(self, now_ns: int, incident: Incident, candidate: Candidate | None) -> None:
        state, updated = self._states[_key(incident)], incident
        relapsed = self._relapse(now_ns, _key(incident))
        if candidate:
            direction = candidate.direction
            if candidate.host != incident.host:
                direction = _REVERSED.get(direction, direction)
            is_same = (direction, candidate.causes) == (incident.direction, incident.causes)
            is_same &= set(candidate.hosts) <= set(incident.hosts) or len(incident.hosts) > MAX_NAMED
            state.changed_ns = None if is_same else state.changed_ns or now_ns
            if state.changed_ns and now_ns - state.changed_ns >= INCIDENTS.changed_ns:
                evidence = {"summary": candidate.summary, **candidate.figures}
                updated = replace(incident, direction=direction, causes=candidate.causes, evidence=evidence)
                updated = replace(updated, hosts=listed({*incident.hosts, *candidate.hosts}))
                state.changed_ns = None
            if candidate.parent != incident.parent:
                updated = replace(updated, parent=candidate.parent)
        if relapsed or updated is not incident:
            relapses = {"relapses": state.relapses} if state.relapses else {}
            self._log.write(replace(updated, evidence={**updated.evidence, **relapses}))

    def review(
        self, now_ns: int, candidates: Iterable[Candidate], is_healthy: Callable[[Incident], bool]
    ) -> None:
        """Takes every candidate, once a second, and resolves what has been healthy for long enough."""
        self._pending = {}
        for candidate in candidates:
            self.consider(now_ns, candidate)
        self._waited_ns = {key: self._waited_ns[key] for key in self._pending}
        for key, state in list(self._states.items()):
            if key not in self._numbers:
                if state.healthy_ns is None or now_ns - state.healthy_ns > INCIDENTS.longest_hold_ns:
                    del self._states[key]
            elif key in self._active or not is_healthy(incident := self._log.open[self._numbers[key]]):
                state.healthy_ns = None
                self._drop_resolved_parent(self._log.open[self._numbers[key]])
            elif state.healthy_ns is None:
                state.healthy_ns = now_ns
            elif now_ns - state.healthy_ns >= state.hold_ns - SECOND // 10:
                self._close(now_ns, incident)
        self._active = set()

    def _drop_resolved_parent(self, incident: Incident) -> None:
        """A fault that outlasts its cause is a cause itself."""
        if incident.parent is not None and incident.parent not in self._log.open:
            self._log.write(replace(incident, parent=None))

    def _close(self, now_ns: int, incident: Incident) -> None:
        """What it covered opens first, so that its host never looks healthy in between."""
        successors = [
            candidate
            for candidate in self._pending.values()
            if incident.host in (candidate.host, candidate.peer)
            and _covers(incident, candidate)
            and not any(
                _covers(other, candidate) for other in self._near(candidate) if other.id != incident.id
            )
        ]
        opened = [self._open_if_due(now_ns, candidate) for candidate in successors]
        self.resolve(incident, Resolution.SUPERSEDED if any(opened) else Resolution.RECOVERED)
