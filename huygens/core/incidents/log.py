"""The mesh's incidents. The leader writes them, and every host keeps a copy for the next leader."""

from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from huygens.core.incidents.tuning import INCIDENTS
from huygens.core.protocol.messages import Incident, LogUpdate, Name, Position, Whole, encode
from huygens.core.recent import remember

FORGOTTEN = (
    "forgotten"  # the kind of an incident that starts resolved, and tells coordinators to drop its host
)


class SavedLog(NamedTuple):
    leader: Name
    position: Position
    floor: Whole
    incidents: tuple[Incident, ...]


class IncidentLog:
    def __init__(self, saved: SavedLog | None, on_change: Callable[[Incident], None]) -> None:
        self.leader, self.position, self.floor, incidents = saved or ("", Position(), 0, ())
        self.open: dict[int, Incident] = {}
        self._all: dict[int, Incident] = {}  # in the order of their serials
        self._ends: dict[int, int] = {}  # how far this copy went in earlier terms
        self._pages: dict[tuple[Position, bool], LogUpdate] = {}
        self._on_change = on_change
        self.time_ns: int | None = None  # mesh time, which the leader sets before it writes
        self._store(incidents)

    def saved(self) -> SavedLog | None:
        incidents = tuple(self._all.values())
        return SavedLog(self.leader, self.position, self.floor, incidents) if self.leader else None

    def get(self, number: int) -> Incident | None:
        return self._all.get(number)

    def incidents(self) -> Iterable[Incident]:
        return self._all.values()

    def _store(self, incidents: Iterable[Incident]) -> None:
        for incident in sorted(incidents, key=lambda each: each.serial):
            self._all.pop(incident.id, None)
            self._all[incident.id] = incident
            if incident.resolution:
                self.open.pop(incident.id, None)
            else:
                self.open[incident.id] = incident
        while len(self._all) - len(self.open) > INCIDENTS.kept_resolved:
            oldest = next(each for each in self._all.values() if each.resolution)
            self.floor = max(self.floor, self._all.pop(oldest.id).serial)
        self._pages = {}

    def _move(self, leader: str, position: Position) -> None:
        if position.term != self.position.term and self.position.term:
            remember(self._ends, self.position.term, self.position.serial, INCIDENTS.kept_terms)
        self.leader, self.position, self._pages = leader, position, {}

    def begin_term(self, leader: str, term: int) -> None:
        self._move(leader, Position(term, self.position.serial))

    def write(self, incident: Incident) -> Incident:
        """For the leader."""
        serial = self.position.serial + 1
        opened = incident.opened if incident.id in self._all else serial
        incident = replace(incident, serial=serial, opened=opened, changed_ns=self.time_ns)
        self.position = Position(self.position.term, serial)
        self._store([incident])
        self._on_change(incident)
        return incident

    def adopt(self, last: LogUpdate, incidents: Iterable[Incident], *, whole: bool) -> None:
        """Takes the incidents of a run of updates. If they are the whole log, all others go."""
        self._move(last.leader, last.reaches)
        if whole:
            self._all, self.open, self._ends, self.floor = {}, {}, {}, last.floor
        self._store(incidents)

    def update_after(self, base: Position, *, from_leader: bool, is_asked: bool = False) -> LogUpdate:
        """One page. A copy that has diverged from this one is sent the log from its start."""
        term, serial = self.position.term, self.position.serial
        if base.serial > (serial if base.term == term else self._ends.get(base.term, -1)):
            base = Position()
        if not (update := self._pages.get((base, is_asked))):
            later = list(
                takewhile(lambda incident: incident.serial > base.serial, reversed(self._all.values()))
            )
            page: list[Incident] = []
            size, is_long = 0, is_asked and len(later) > INCIDENTS.far_behind
            while later and size < (INCIDENTS.long_page_bytes if is_long else INCIDENTS.page_bytes):
                page.append(later.pop())
                size += len(encode(page[-1]))
            reaches = Position(term, page[-1].serial if later else serial)
            if len(self._pages) > 256:
                self._pages = {}
            update = self._pages[base, is_asked] = LogUpdate(
                self.leader, True, base, reaches, serial, self.floor, len(self.open), tuple(page)
            )
        return update if from_leader else replace(update, from_leader=False)
