"""Applies the leader's updates to a host's copy of the incident log, and turns its changes into events."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from msgspec.structs import replace

from huygens import _event_log
from huygens._event_log import EventLog
from huygens._incidents import Direction, Event, Kind, Phase, Resolution
from huygens.core.incidents.log import FORGOTTEN, IncidentLog, SavedLog
from huygens.core.incidents.tuning import INCIDENTS
from huygens.core.interval import Interval
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import Incident, LogUpdate, Position

_PARTITION_ID_PREFIX = "apart-"  # begins the id of the one incident that a host opens by itself


class SavedReplica(NamedTuple):
    log: SavedLog | None
    events: _event_log.Saved


@dataclass
class _Draft:
    """Pages that are not yet the whole of a change. One by one, they could put events out of order."""

    position: Position
    whole: bool
    incidents: dict[int, Incident] = field(default_factory=dict)


def _event(incident: Incident, phase: Phase) -> Event:
    """Values that a later release adds pass through as text."""
    return Event(
        cursor="",
        incident=f"{incident.id:016x}",
        phase=phase,
        kind=cast(Kind, incident.kind),
        resolution=cast(Resolution, incident.resolution) if phase == Phase.RESOLVED else None,
        host=incident.host,
        boot_id=incident.boot_id,
        peer=incident.peer,
        network=incident.network,
        direction=cast(Direction, incident.direction),
        since_ns=incident.since_ns,
        source=incident.source,
        causes=incident.causes,
        evidence=dict(incident.evidence),
        time_ns=incident.changed_ns,
        parent=None if incident.parent is None else f"{incident.parent:016x}",
        hop=list(incident.hop) if incident.hop else None,
        switch=incident.switch,
        group=incident.group,
        hosts=list(incident.hosts) or None,
    )


def _is_same(before: Incident | None, incident: Incident) -> bool:
    """An older release passes incidents on without their times."""
    return before == replace(incident, changed_ns=before.changed_ns) if before else False


class Replica:
    def __init__(
        self, instance: int, saved: SavedReplica | None, to_mesh: Callable[[int], int], interval: Interval
    ) -> None:
        self._to_mesh, self._interval = to_mesh, interval
        self.log = IncidentLog(saved.log if saved else None, self._emit)
        self.events = EventLog(f"{instance & 0xFFFFFFFFFF:010x}", saved.events if saved else None)
        self.route: Route | None = None  # to the leader
        self.heard_ns: int | None = None  # when the copy was last known to be whole and up to date
        self.on_forgotten: Callable[[str], None] = lambda _: None  # a coordinator drops that member
        self._draft: _Draft | None = None
        self._own_term: int | None = None  # the last term that this host wrote; no other has more of it

    def saved(self) -> SavedReplica:
        return SavedReplica(self.log.saved(), self.events.saved())

    @property
    def position(self) -> Position:
        """From where the next log update should start."""
        return self._draft.position if self._draft else self.log.position

    def is_current(self, now_ns: int) -> bool:
        current_ns = self._interval.scaled(INCIDENTS.current_ns)
        return self.heard_ns is not None and abs(now_ns - self.heard_ns) < current_ns

    @property
    def committed(self) -> Position:
        return self.log.position

    @property
    def leader(self) -> str:
        return self.log.leader

    def lead(self, now_ns: int, leader: str, term: int) -> None:
        """Call every second on the leader, whose copy is the original."""
        if term != self.log.position.term:
            self.log.begin_term(leader, term)
        self._draft, self._own_term = None, term
        self._note_current(now_ns)

    def _note_current(self, now_ns: int) -> None:
        self.heard_ns = now_ns
        self.events.note_current(self._to_mesh(now_ns))

    def receive(self, now_ns: int, route: Route | None, update: LogUpdate) -> bool:
        """Returns whether there is more to ask for."""
        position, base, reaches = self.position, update.base, update.reaches
        if reaches.term == self._own_term:
            return False
        if reaches.term < self.log.position.term and (self.is_current(now_ns) or not update.from_leader):
            return False
        if update.from_leader and route:
            self.route = route
        follows = base == position or (reaches.term == position.term and base.serial <= position.serial)
        if not follows and base.term:
            return True
        if not follows or not position.term:
            self._draft = _Draft(Position(), whole=True)
        draft = self._draft = self._draft or _Draft(position, whole=False)
        if reaches.term != draft.position.term or reaches.serial > draft.position.serial:
            draft.incidents |= {
                each.id: each for each in update.incidents if each.serial > draft.position.serial
            }
            draft.position = reaches
        if draft.position.serial < update.latest:
            return True
        self._draft = None
        if draft.position == reaches and not self._commit(now_ns, draft, update):
            self._draft = _Draft(Position(), whole=True)
            return True
        if update.from_leader:
            self._note_current(now_ns)
        return False

    def _commit(self, now_ns: int, draft: _Draft, last: LogUpdate) -> bool:
        """False if some change is missing, so that only the whole incident log will do."""
        own = self.log
        if not draft.incidents and not draft.whole and last.reaches == own.position:
            return len(own.open) == last.open
        has_gap, is_first = last.floor > own.position.serial, not own.position.term
        kept = set() if draft.whole else own.open.keys() - draft.incidents.keys()
        if (has_gap and not draft.whole) or len(kept) + sum(
            not incident.resolution for incident in draft.incidents.values()
        ) != last.open:
            return False
        changes = [
            (incident.serial if before else incident.opened, incident.serial, incident)
            for incident in draft.incidents.values()
            if not _is_same(before := own.get(incident.id), incident)
            and not (incident.resolution and before and before.resolution)
        ]
        own.adopt(last, draft.incidents.values(), whole=draft.whole)
        if has_gap and not is_first:
            self.events.note_gap()
        # An incident that is new here opens at its own place in the order, and may resolve at a later one.
        steps = [
            (first, 0, incident) for first, _, incident in changes if not (is_first and incident.resolution)
        ]
        steps += [
            (serial, 1, incident) for _, serial, incident in changes if incident.resolution and not is_first
        ]
        # An older leader gives no times. A copy that was up to date learns of a change as it happens.
        seen_ns = self._to_mesh(now_ns) if self.is_current(now_ns) else None
        for _, is_last, incident in sorted(steps, key=lambda step: step[:2]):
            if is_last or not incident.resolution:
                self._emit(replace(incident, changed_ns=incident.changed_ns or seen_ns))
            elif f"{incident.id:016x}" not in self.events.open and incident.kind != FORGOTTEN:
                self.events.add(_event(incident, Phase.OPENED))
        if draft.whole:
            self._resolve_unknown(None if has_gap else self._to_mesh(now_ns))
        return True

    def _emit(self, incident: Incident) -> None:
        if incident.kind == FORGOTTEN:
            self.on_forgotten(incident.host or "")
        elif incident.resolution:
            self.events.add(_event(incident, Phase.RESOLVED))
        else:
            self.events.add(
                _event(incident, Phase.UPDATED if f"{incident.id:016x}" in self.events.open else Phase.OPENED)
            )

    def _resolve_unknown(self, time_ns: int | None) -> None:
        """Resolves what another leader opened, and this one never knew of."""
        known = {f"{number:016x}" for number in self.log.open}
        for event in list(self.events.open.values()):
            if event.incident not in known and not event.incident.startswith(_PARTITION_ID_PREFIX):
                resolution = Resolution.RECOVERED if event.kind == Kind.PARTITION else Resolution.SUPERSEDED
                self._resolve(event, resolution, time_ns)

    def _resolve(self, event: Event, resolution: Resolution, time_ns: int | None) -> None:
        self.events.add(
            dataclasses.replace(event, phase=Phase.RESOLVED, resolution=resolution, time_ns=time_ns)
        )

    def open_partition(self, since_ns: int, why: str) -> None:
        """On a side with no leader each host says so itself, and most under the same id."""
        if not any(each.kind == Kind.PARTITION for each in self.events.open.values()):
            position = self.log.position
            evidence = {"summary": why}
            name = f"{_PARTITION_ID_PREFIX}{position.term:x}-{position.serial}"
            self.events.add(
                Event("", name, Phase.OPENED, Kind.PARTITION, since_ns=since_ns, evidence=evidence)
            )

    def resolve_partition(self) -> None:
        for event in [
            each for each in self.events.open.values() if each.incident.startswith(_PARTITION_ID_PREFIX)
        ]:
            self._resolve(event, Resolution.RECOVERED, self.heard_ns and self._to_mesh(self.heard_ns))
