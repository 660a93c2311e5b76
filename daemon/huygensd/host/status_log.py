"""Logs what changes, and nothing while all is well."""

import asyncio
import logging
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from huygens._errors import CursorExpired
from huygens._incidents import Event, Phase, headline
from huygens._types import State
from huygens._units import format_duration
from huygens.core.agent import Agent
from huygensd.host.tuning import HOST
from huygensd.status import StatusSource

log = logging.getLogger(__name__)


def log_events(changes: list[Event], incidents: Mapping[str, Event]) -> None:
    """A symptom names its cause if that is among the open `incidents`, and is the first to be left out."""
    kept = sorted(range(len(changes)), key=lambda index: bool(changes[index].parent))[: HOST.events_per_check]
    for event in (changes[index] for index in sorted(kept)):
        is_resolved, parent = event.phase == Phase.RESOLVED, incidents.get(event.parent or "")
        cause = f" (caused by {headline(replace(parent, evidence={}))})" if parent and not is_resolved else ""
        level = logging.INFO if is_resolved or parent else logging.WARNING
        log.log(level, "%s %s%s", event.resolution or event.phase, headline(event), cause)
    if len(changes) > len(kept):
        log.warning("and %d more events: see `huygens watch`", len(changes) - len(kept))


class StatusLog:
    def __init__(self, agent: Agent, now_ns: Callable[[], int], source: StatusSource) -> None:
        self._agent, self._now_ns, self._source = agent, now_ns, source
        self._shown: tuple[State, int | None, str | None] = State.STARTING, None, None
        self._steps = self._changed_checks = 0
        self._reference: str | None = None
        self._logged: dict[str, float] = {}
        self._notes: list[str] = []
        self._cursor = agent.replica.events.cursor

    async def run(self) -> None:
        while True:
            self._log_state()
            self._log_reference()
            self._log_problems()
            self._log_notes()
            self._log_incidents()
            await asyncio.sleep(HOST.status_check_s)

    def _log_state(self) -> None:
        agent, now_ns = self._agent, self._now_ns()
        segment, state = agent.mesh_clock.segment, agent.mesh_clock.state(now_ns)
        reply = agent.client.latest(now_ns)
        leader = reply.coordinator if reply and reply.target else self._shown[2]
        current = state, segment.timescale if segment else None, leader
        if segment and current != self._shown:
            log.log(
                logging.INFO if state == State.SYNCED else logging.WARNING,
                "%s on timescale %016x, bound %s%s",
                state,
                segment.timescale,
                format_duration(segment.bound_at(now_ns)),
                f", led by {current[2]}" if state == State.SYNCED and current[2] else "",
            )
        self._shown = current
        if agent.system_clock.steps != self._steps:
            self._steps = agent.system_clock.steps
            log.info("another program stepped the system clock; mesh time is not affected")

    def _log_reference(self) -> None:
        """A change that lasts, and not the one that each restart of a reference makes."""
        reference = self._agent.mesh_clock.reference
        self._changed_checks = 0 if reference in (None, self._reference) else self._changed_checks + 1
        if self._reference and self._changed_checks >= HOST.lasting_checks:
            log.warning("mesh time now follows reference %s, and no longer %s", reference, self._reference)
        if not self._reference or self._changed_checks >= HOST.lasting_checks:
            self._reference = reference

    def _log_problems(self) -> None:
        now = time.monotonic()
        self._logged = {
            kind: when for kind, when in self._logged.items() if now - when < HOST.problem_repeat_s
        }
        for problem in self._source.problems():
            kind = re.sub(r" [-+]?[0-9.]+ (ns|us|ms|s|min|h)\b", "", problem)
            if kind not in self._logged and len(self._logged) < HOST.max_problems:
                self._logged[kind] = now
                log.warning(problem)

    def _log_incidents(self) -> None:
        """A coordinator logs them all, and any other host those that concern it."""
        agent, events = self._agent, self._agent.replica.events
        try:
            changes = events.after(self._cursor)
        except CursorExpired:
            changes = events.open_incidents()
        self._cursor, name = events.cursor, agent.settings.name
        is_coordinator = agent.role.reported_ns is not None
        changes = [
            each
            for each in changes
            if is_coordinator or name in (each.hosts or (each.host or name, each.peer))
        ]
        log_events(changes, events.open)

    def _log_notes(self) -> None:
        notes = self._source.notes()
        for note in notes:
            if note not in self._notes:
                log.info(note)
        self._notes = notes
