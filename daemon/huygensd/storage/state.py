"""What a daemon hands on to the next: the mesh as it knew it, and the incidents. See docs/formats.md."""

import asyncio
import functools
import logging
import time
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from huygens import _event_log
from huygens._files import replace
from huygens._incidents import Event
from huygens._json import from_json
from huygens.core.agent import SavedState
from huygens.core.incidents.log import SavedLog
from huygens.core.incidents.replica import SavedReplica
from huygens.core.links.table import Baselines
from huygens.core.node import Node
from huygens.core.protocol.messages import (
    Figures,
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
from huygensd.driver import Driver
from huygensd.threads import aside

log = logging.getLogger(__name__)

_MAX_BYTES = 64 << 20
_SAVE_EVERY_S = 5.0
_BYTES_PER_S = 100_000  # of incidents, on average; a small file is so written at once
_T = TypeVar("_T")


class _StateFile(msgspec.Struct):
    version: Literal[1]
    members: tuple[tuple[Member, Span], ...]
    neighbours: Neighbours = ()
    baselines: Baselines = ()


class _StoredEvent(msgspec.Struct):
    """An Event, held to the limits of the wire, and open to a later release's words."""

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


class _IncidentsFile(msgspec.Struct):
    version: Literal[1]
    incident_log: SavedLog | None = msgspec.field(name="docket")
    floor: Name
    events: tuple[_StoredEvent, ...]
    open: tuple[_StoredEvent, ...]


def _events(stored: tuple[_StoredEvent, ...]) -> tuple[Event, ...]:
    return tuple(from_json(Event, msgspec.structs.asdict(each)) for each in stored)


def _outline(node: Node) -> object:
    """Changes when the state is worth saving again. A baseline's small moves are not."""
    slow = [(name, network, baseline.is_slow) for name, network, baseline in node.agent.links.baselines()]
    return node.coordinator and node.coordinator.membership.changes, node.agent.links.neighbours, slow


class StateFiles:
    """Time does not depend on them, so any trouble with one is a warning and a cold start."""

    def __init__(self, directory: Path) -> None:
        self._state, self._incidents = directory / "state.json", directory / "incidents.json"

    def load(self) -> SavedState:
        state = self._read(self._state, _StateFile) or _StateFile(1, ())
        saved = None
        if kept := self._read(self._incidents, _IncidentsFile):
            saved = SavedReplica(
                kept.incident_log, _event_log.Saved(kept.floor, _events(kept.events), _events(kept.open))
            )
        return SavedState(state.members, state.neighbours, state.baselines, saved)

    @staticmethod
    def _read(path: Path, kind: type[_T]) -> _T | None:
        try:
            with path.open("rb") as file:
                return msgspec.json.decode(file.read(_MAX_BYTES), type=kind)
        except FileNotFoundError:
            pass
        except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
            log.warning("%s cannot be used, so this is a cold start: %s", path, error)
        return None

    @staticmethod
    def _state_data(driver: Driver) -> bytes:
        memory = driver.node.saved_state(driver.now_ns())
        return msgspec.json.encode(_StateFile(1, memory.members, memory.neighbours, memory.baselines))

    @staticmethod
    def _incidents_data(driver: Driver) -> bytes:
        saved = driver.node.agent.replica.saved()
        return msgspec.json.encode({"version": 1, "docket": saved.log, **saved.events._asdict()})

    @staticmethod
    def _write(path: Path, data: bytes) -> str | None:
        """Returns what went wrong, if anything did."""
        try:
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            replace(path, data)
        except OSError as error:
            return f"{path} cannot be written: {error.strerror}. Check `state_dir`; time is not affected"
        return None

    def save(self, driver: Driver) -> None:
        self._write(self._state, self._state_data(driver))
        self._write(self._incidents, self._incidents_data(driver))

    async def _save_aside(self, driver: Driver, path: Path, data: bytes) -> bool:
        if problem := await aside(functools.partial(self._write, path, data)):
            driver.problems[path.name] = problem
        else:
            driver.problems.pop(path.name, None)
        return not problem

    async def keep_state(self, driver: Driver) -> None:
        saved = None
        while True:
            outline = _outline(driver.node)
            if outline != saved and await self._save_aside(driver, self._state, self._state_data(driver)):
                saved = outline
            await asyncio.sleep(_SAVE_EVERY_S)

    async def keep_incidents(self, driver: Driver) -> None:
        """A cursor that was never saved expires with a crash, so each change is saved as soon as can be."""
        saved = None
        while True:
            if (mark := driver.mark) == saved:
                await driver.news(_SAVE_EVERY_S)
                continue
            data, started = self._incidents_data(driver), time.monotonic()
            if await self._save_aside(driver, self._incidents, data):
                saved = mark
            pause_s = min(len(data) / _BYTES_PER_S, 30) if saved == mark else _SAVE_EVERY_S
            await asyncio.sleep(pause_s - (time.monotonic() - started))
