"""Keeps a host's copy of the docket up with the judge's bulletins, and turns its changes into events."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from huygens import _event_log
from huygens._event_log import EventLog
from huygens._incidents import Direction, Event, Kind, Phase, Resolution
from huygens._units import MS
from huygens.core.address import Route
from huygens.core.health import docket
from huygens.core.health.docket import FORGOTTEN, Docket
from huygens.core.messages import Bulletin, Case, Position

CURRENT_NS = 2400 * MS  # two bulletins in a row have been missed
_APART = "apart-"  # begins the id of the one incident that a host opens by itself


class Saved(NamedTuple):
    docket: docket.Saved | None
    log: _event_log.Saved


@dataclass
class _Draft:
    """Pages that are not yet the whole of a change. One by one, they could put events out of order."""

    position: Position
    whole: bool
    cases: dict[int, Case] = field(default_factory=dict)


def _event(case: Case, phase: Phase) -> Event:
    """Words that a later release adds pass through as text."""
    return Event(
        cursor="",
        incident=f"{case.id:016x}",
        phase=phase,
        kind=cast(Kind, case.kind),
        resolution=cast(Resolution, case.resolution) if phase == Phase.RESOLVED else None,
        host=case.host,
        boot_id=case.boot_id,
        peer=case.peer,
        network=case.network,
        direction=cast(Direction, case.direction),
        since_ns=case.since_ns,
        source=case.source,
        causes=case.causes,
        evidence=dict(case.evidence),
    )


class Follower:
    def __init__(self, instance: int, saved: Saved | None, on_forgotten: Callable[[str], None]) -> None:
        self.docket = Docket(saved.docket if saved else None, self._tell)
        self.log = EventLog(f"{instance & 0xFFFFFFFFFF:010x}", saved.log if saved else None)
        self.route: Route | None = None  # to the judge
        self.heard_ns: int | None = None  # when the copy was last known to be whole and up to date
        self._on_forgotten = on_forgotten
        self._draft: _Draft | None = None
        self._own_term: int | None = None  # the last that this host wrote, of which no other knows more

    def saved(self) -> Saved:
        return Saved(self.docket.saved(), self.log.saved())

    @property
    def position(self) -> Position:
        """From where the next bulletin should start."""
        return self._draft.position if self._draft else self.docket.position

    def hears_judge(self, now_ns: int) -> bool:
        return self.heard_ns is not None and abs(now_ns - self.heard_ns) < CURRENT_NS

    def preside(self, now_ns: int) -> None:
        """This host is the judge, so its copy is the docket."""
        self._draft, self.heard_ns, self._own_term = None, now_ns, self.docket.position.term

    def receive(self, now_ns: int, route: Route | None, bulletin: Bulletin) -> bool:
        """Returns whether there is more to ask for."""
        position, base, reaches = self.position, bulletin.base, bulletin.reaches
        if reaches.term == self._own_term:
            return False
        if reaches.term < self.docket.position.term and (self.hears_judge(now_ns) or not bulletin.presiding):
            return False
        if bulletin.presiding and route:
            self.route = route
        follows = base == position or (reaches.term == position.term and base.serial <= position.serial)
        if not follows and base.term:
            return True
        if not follows or not position.term:
            self._draft = _Draft(Position(), whole=True)
        draft = self._draft = self._draft or _Draft(position, whole=False)
        if reaches.term != draft.position.term or reaches.serial > draft.position.serial:
            draft.cases |= {case.id: case for case in bulletin.cases if case.serial > draft.position.serial}
            draft.position = reaches
        if draft.position.serial < bulletin.latest:
            return True
        self._draft = None
        if draft.position == reaches and not self._commit(draft, bulletin):
            self._draft = _Draft(Position(), whole=True)
            return True
        if bulletin.presiding:
            self.heard_ns = now_ns
        return False

    def _commit(self, draft: _Draft, last: Bulletin) -> bool:
        """False if some change is missing, so that only the whole docket will do."""
        own = self.docket
        if not draft.cases and not draft.whole and last.reaches == own.position:
            return len(own.open) == last.open
        has_gap, is_first = last.floor > own.position.serial, not own.position.term
        kept = set() if draft.whole else own.open.keys() - draft.cases.keys()
        if (has_gap and not draft.whole) or len(kept) + sum(
            not case.resolution for case in draft.cases.values()
        ) != last.open:
            return False
        changes = [
            (case.serial if before else case.opened, case.serial, case)
            for case in draft.cases.values()
            if (before := own.get(case.id)) != case and not (case.resolution and before and before.resolution)
        ]
        own.adopt(last, draft.cases.values(), whole=draft.whole)
        if has_gap and not is_first:
            self.log.note_gap()
        # An incident that is new here opens at its own place in the order, and may resolve at a later one.
        steps = [(first, 0, case) for first, _, case in changes if not (is_first and case.resolution)]
        steps += [(serial, 1, case) for _, serial, case in changes if case.resolution and not is_first]
        for _, is_last, case in sorted(steps, key=lambda step: step[:2]):
            if is_last or not case.resolution:
                self._tell(case)
            elif f"{case.id:016x}" not in self.log.open and case.kind != FORGOTTEN:
                self.log.add(_event(case, Phase.OPENED))
        if draft.whole:
            self._drop_strays()
        return True

    def _tell(self, case: Case) -> None:
        if case.kind == FORGOTTEN:
            self._on_forgotten(case.host or "")
        elif case.resolution:
            self.log.add(_event(case, Phase.RESOLVED))
        else:
            self.log.add(_event(case, Phase.UPDATED if f"{case.id:016x}" in self.log.open else Phase.OPENED))

    def _drop_strays(self) -> None:
        """Resolves what another judge opened, and this one never knew of."""
        known = {f"{number:016x}" for number in self.docket.open}
        for event in list(self.log.open.values()):
            if event.incident not in known and not event.incident.startswith(_APART):
                self._resolve(
                    event, Resolution.RECOVERED if event.kind == Kind.PARTITION else Resolution.SUPERSEDED
                )

    def _resolve(self, event: Event, resolution: Resolution) -> None:
        self.log.add(dataclasses.replace(event, phase=Phase.RESOLVED, resolution=resolution))

    def stand_apart(self, since_ns: int, why: str) -> None:
        """On a side with no judge each host says so itself, and most under the same id."""
        if not any(each.kind == Kind.PARTITION for each in self.log.open.values()):
            position = self.docket.position
            evidence = {"summary": why}
            name = f"{_APART}{position.term:x}-{position.serial}"
            self.log.add(Event("", name, Phase.OPENED, Kind.PARTITION, since_ns=since_ns, evidence=evidence))

    def rejoin(self) -> None:
        for event in [each for each in self.log.open.values() if each.incident.startswith(_APART)]:
            self._resolve(event, Resolution.RECOVERED)
