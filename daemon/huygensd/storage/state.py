"""What a daemon hands on to the next: the members and the incidents. See docs/reference/formats.md."""

import asyncio
import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import msgspec

from huygens import _event_log
from huygens._incidents import Event
from huygens._json import from_json
from huygens.core.agent import SavedState
from huygens.core.incidents.log import SavedLog
from huygens.core.incidents.replica import Replica, SavedReplica
from huygens.core.links.plan import Reached
from huygens.core.links.table import Baselines
from huygens.core.protocol.address import InterfaceAddress
from huygens.core.protocol.messages import (
    Figures,
    Group,
    Ip,
    Member,
    Name,
    Neighbours,
    Network,
    Source,
    Span,
    Text,
    Whole,
    Word,
    Words,
)
from huygensd.incident_changes import IncidentChanges
from huygensd.notices import Notices
from huygensd.storage import json_file
from huygensd.storage.tuning import STORAGE
from huygensd.threads import in_thread

_COLD_START = "so this is a cold start"
_LOG_KEY = "docket"  # as version 1 of the file has it


class _StateFile(msgspec.Struct):
    version: Literal[1]
    members: tuple[tuple[Member, Span], ...]
    neighbours: Neighbours = ()
    baselines: Baselines = ()
    reached: Reached = ()
    tcp_open: tuple[Name, ...] = ()
    interfaces: tuple[InterfaceAddress, ...] = ()


class _StoredEvent(msgspec.Struct):
    """An Event, held to the limits of the wire, and open to a later release's values."""

    cursor: Name
    incident: Name
    phase: Word
    kind: Word
    resolution: Word | None
    host: Name | None
    boot_id: Text | None
    peer: Name | None
    network: Network | None
    direction: Word | None
    since_ns: Whole | None
    source: Source | None
    causes: Words
    evidence: Figures
    time_ns: Whole | None = None
    parent: Name | None = None
    hop: tuple[Ip, Ip] | None = None
    switch: Ip | None = None
    group: Group | None = None
    hosts: tuple[Name, ...] | None = None


class _IncidentsFile(msgspec.Struct):
    version: Literal[1]
    incident_log: SavedLog | None = msgspec.field(name=_LOG_KEY)
    floor: Name
    events: tuple[_StoredEvent, ...]
    open: tuple[_StoredEvent, ...]
    complete_since_ns: Whole | None = None


def _events(stored: tuple[_StoredEvent, ...]) -> tuple[Event, ...]:
    return tuple(from_json(Event, msgspec.structs.asdict(each)) for each in stored)


class StateFiles:
    def __init__(self, directory: Path) -> None:
        self.state, self.incidents = directory / "state.json", directory / "incidents.json"

    def load(self) -> SavedState:
        state = json_file.read(self.state, _StateFile, _COLD_START) or _StateFile(1, ())
        saved = None
        if kept := json_file.read(self.incidents, _IncidentsFile, _COLD_START):
            events = _event_log.Saved(
                kept.floor, _events(kept.events), _events(kept.open), kept.complete_since_ns
            )
            saved = SavedReplica(kept.incident_log, events)
        return SavedState(
            state.members,
            state.neighbours,
            state.baselines,
            saved,
            state.reached,
            state.tcp_open,
            state.interfaces,
        )


class StateWriter:
    def __init__(
        self, files: StateFiles, state: Callable[[], SavedState], replica: Replica, notices: Notices
    ) -> None:
        self._files, self._state, self._replica, self._notices = files, state, replica, notices

    def _state_data(self) -> bytes:
        state = self._state()
        return msgspec.json.encode(
            _StateFile(
                1,
                state.members,
                state.neighbours,
                state.baselines,
                state.reached,
                state.tcp_open,
                state.interfaces,
            )
        )

    def _incidents_data(self) -> bytes:
        saved = self._replica.saved()
        return msgspec.json.encode({"version": 1, _LOG_KEY: saved.log, **saved.events._asdict()})

    def save(self) -> None:
        json_file.write(self._files.state, self._state_data())
        json_file.write(self._files.incidents, self._incidents_data())

    async def _save_in_thread(self, path: Path, data: bytes) -> bool:
        self._notices.set(
            path.name, problem := await in_thread(functools.partial(json_file.write, path, data))
        )
        return not problem

    async def keep_state(self, state_version: Callable[[], object]) -> None:
        saved = None
        while True:
            data = self._state_data() if (version := state_version()) != saved else b""
            if data and await self._save_in_thread(self._files.state, data):
                saved = version
            await asyncio.sleep(max(STORAGE.save_every_s, len(data) / STORAGE.state_bytes_per_s))

    async def keep_incidents(self, changes: IncidentChanges) -> None:
        """A cursor that was never saved expires with a crash, so each change is saved as soon as can be."""
        saved = None
        while True:
            if (version := changes.version) == saved:
                await changes.wait(STORAGE.save_every_s)
                continue
            data, started = self._incidents_data(), time.monotonic()
            if await self._save_in_thread(self._files.incidents, data):
                saved = version
            budget_s = min(len(data) / STORAGE.incident_bytes_per_s, STORAGE.max_incident_pause_s)
            pause_s = budget_s if saved == version else STORAGE.save_every_s
            await asyncio.sleep(pause_s - (time.monotonic() - started))
