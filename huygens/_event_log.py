"""One daemon's events in order, and the cursors into them. The fake mesh uses it too."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from huygens._errors import CursorExpired
from huygens._incidents import Event, IncidentHistory, Phase
from huygens._units import SECOND

KEPT_EVENTS = 2048
# Marks a cursor in the middle of the initial list of open incidents: resuming there repeats the whole list.
_REPLAY_SUFFIX = "-open"


class Saved(NamedTuple):
    floor: str  # the cursor before the first event kept
    events: tuple[Event, ...]
    open: tuple[Event, ...]
    complete_since_ns: int | None = None


def _number(cursor: str) -> int:
    digits = cursor.rpartition("-")[2]
    return int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 20 else -1


def is_mid_list(cursor: str) -> bool:
    """Whether more of a list of open incidents follows the event with this cursor."""
    return cursor.endswith(_REPLAY_SUFFIX)


class EventLog:
    def __init__(self, run: str, saved: Saved | None = None) -> None:
        """Each cursor names the `run` that made it, so none is used twice after a crash lost the last few."""
        self._run = run
        saved = saved or Saved(f"{run}-0", (), ())
        self._floor, self._events = saved.floor, deque(saved.events)
        self.open = {each.incident: each for each in saved.open}
        self._complete_since_ns = saved.complete_since_ns  # mesh time from which no event is missing

    @property
    def cursor(self) -> str:
        return self._events[-1].cursor if self._events else self._floor

    def saved(self) -> Saved:
        return Saved(self._floor, tuple(self._events), tuple(self.open.values()), self._complete_since_ns)

    def _next_cursor(self) -> str:
        return f"{self._run}-{_number(self.cursor) + 1}"

    def add(self, event: Event) -> Event:
        time_ns = event.since_ns if event.phase == Phase.OPENED else event.time_ns
        event = replace(event, cursor=self._next_cursor(), time_ns=time_ns)
        self._events.append(event)
        if len(self._events) > KEPT_EVENTS:
            dropped = self._events.popleft()
            self._floor = dropped.cursor
            if self._complete_since_ns and dropped.time_ns:
                self._complete_since_ns = max(self._complete_since_ns, dropped.time_ns + 1)
        if event.phase == Phase.RESOLVED:
            self.open.pop(event.incident, None)
        else:
            self.open[event.incident] = event
        return event

    def note_current(self, time_ns: int) -> None:
        """The log is up to date at this mesh time. The earliest such time since a gap begins its history."""
        self._complete_since_ns = min(self._complete_since_ns or time_ns, time_ns)

    def note_gap(self) -> None:
        """Events were missed, so every cursor given out so far expires."""
        self._floor, self._complete_since_ns = self._next_cursor(), None
        self._events.clear()

    def open_incidents(self) -> list[Event]:
        """The open incidents, for a reader that knows of none."""
        return _as_opened(self.open.values(), self.cursor)

    def open_incidents_of(self, host: str) -> list[Event]:
        """Those that name this host, and those that name none."""
        own = (each for each in self.open.values() if each.host in (host, None) or each.peer == host)
        return _as_opened(own, self.cursor)

    def after(self, cursor: str) -> list[Event]:
        """Every event since. Raises CursorExpired."""
        plain = cursor.removesuffix(_REPLAY_SUFFIX)
        skipped = _number(plain) - _number(self._floor)
        known = 0 <= skipped <= len(self._events)
        if not known or plain != (self._events[skipped - 1].cursor if skipped else self._floor):
            raise CursorExpired(
                f"the events after cursor {cursor[:80]!r} are not all known on this host: "
                "take a new snapshot, or watch without a cursor"
            )
        events = list(islice(self._events, skipped, None))
        if plain == cursor:
            return events
        firsts = {each.incident: each for each in reversed(events)}
        untouched = [each for each in self.open.values() if each.incident not in firsts]
        touched = [each for each in firsts.values() if each.phase != Phase.OPENED]
        earlier = sorted([*untouched, *touched], key=lambda each: each.since_ns or 0)
        return _as_opened(earlier, plain) + events

    def history(self, now_ns: int, seconds: float) -> IncidentHistory:
        """The incidents that were open that long before mesh time `now_ns`, and every event since."""
        start_ns = now_ns - round(min(seconds * SECOND, now_ns))
        complete_ns = self._complete_since_ns or now_ns
        events = self.after(self._cursor_at(start_ns) + _REPLAY_SUFFIX)
        return IncidentHistory(events, self.cursor, complete_ns if complete_ns > start_ns else None)

    def _cursor_at(self, time_ns: int) -> str:
        """Times are not in order, since an opening is dated from its fault and some events have no time."""
        cursor = self._floor
        for event in self._events:
            if event.time_ns is not None:
                if event.time_ns >= time_ns:
                    break
                cursor = event.cursor
        return cursor


def _as_opened(incidents: Iterable[Event], cursor: str) -> list[Event]:
    events = [
        replace(
            each, cursor=cursor + _REPLAY_SUFFIX, phase=Phase.OPENED, resolution=None, time_ns=each.since_ns
        )
        for each in incidents
    ]
    return [*events[:-1], replace(events[-1], cursor=cursor)] if events else []
