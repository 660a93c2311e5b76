"""Gives programs the incidents: a snapshot, a history, and a stream that is never silent about a gap."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Callable

import msgspec

from huygens._errors import CursorExpired, HuygensError, StreamStale, Unavailable
from huygens._incidents import Event, Host, IncidentHistory, Snapshot, health_from, most_severe
from huygens._json import error_to_json, to_json
from huygens._types import State
from huygens.core.detector.reporter import HealthReporter
from huygens.core.queries.answers import MemberRow
from huygensd.api.query_client import QueryClient
from huygensd.api.tuning import API
from huygensd.incident_changes import IncidentChanges

_NO_VIEW = "the mesh has no leader, or this host cannot hear it. `huygens status` says why."


def _line(document: object) -> bytes:
    return msgspec.json.encode(document) + b"\n"


class Watch:
    def __init__(
        self,
        name: str,
        reporter: HealthReporter,
        queries: QueryClient,
        changes: IncidentChanges,
        flush: Callable[[], None],
        now_ns: Callable[[], int],
        to_mesh: Callable[[int], int],
    ) -> None:
        self._name, self._queries, self._reporter = name, queries, reporter
        self._log = reporter.replica.events
        self._changes, self._flush, self._now_ns, self._to_mesh = changes, flush, now_ns, to_mesh

    def _is_current(self) -> bool:
        now_ns = self._now_ns()
        self._reporter.watch(now_ns)
        self._flush()
        return self._reporter.is_current(now_ns)

    async def _wait_until(self, is_ready: Callable[[], bool] = lambda: True) -> bool:
        """Waits a little for a current view of which this is true."""
        deadline = time.monotonic() + API.current_timeout_s
        while not (self._is_current() and is_ready()):
            if time.monotonic() >= deadline:
                return False
            await self._changes.wait(0.05)
        return True

    async def cursor_after(self, serial: int) -> str:
        """Waits for a command's effect, so that the caller's next snapshot shows it."""
        self._reporter.catch_up(self._now_ns())
        await self._wait_until(lambda: self._reporter.replica.committed.serial >= serial)
        return self._log.cursor

    async def snapshot(self) -> Snapshot:
        if not await self._wait_until():
            raise Unavailable(_NO_VIEW)
        rows: list[MemberRow] = []
        if self._reporter.is_partitioned(self._now_ns()):
            with contextlib.suppress(HuygensError):
                rows = await self._queries.members(API.partitioned_timeout_s)
        else:
            rows = await self._queries.members()
        names = [] if rows else await self._queries.hosts() or [self._name]
        if not self._is_current():
            raise Unavailable(_NO_VIEW)
        # Nothing is awaited from here on, so health, incidents and cursor are of one instant.
        incidents, now_ns = self._log.open_incidents(), self._now_ns()
        worst, is_partitioned = most_severe(incidents), self._reporter.is_partitioned(now_ns)
        hosts = [
            Host(name, None, [], None, health_from(worst.get(name), is_heard=False), None) for name in names
        ]
        for member, age_ns, is_heard, clock_summary in rows:
            hosts.append(
                Host(
                    member.name,
                    member.boot_id,
                    [ip for _, ip in member.addresses],
                    (clock_summary.state if clock_summary else State.STARTING) if is_heard else None,
                    health_from(worst.get(member.name), is_heard=is_heard and not is_partitioned),
                    self._to_mesh(now_ns - age_ns),
                    member.rack,
                )
            )
        return Snapshot(hosts, incidents, self._log.cursor)

    async def history(self, seconds: float) -> IncidentHistory:
        """Without a leader it gives what is kept, since that is when people need it most."""
        await self._wait_until()
        return self._log.history(self._to_mesh(self._now_ns()), seconds)

    async def watch(self, after: str | None) -> AsyncGenerator[bytes, None]:
        """Raises what is wrong from the start. The stream's last line is any error after that."""
        if after is not None:
            self._log.after(after)
        if not await self._wait_until():
            raise StreamStale(_NO_VIEW)
        return self._lines(after)

    async def _lines(self, cursor: str | None) -> AsyncGenerator[bytes, None]:
        """Each reader goes at its own speed through the one log, so a slow one costs nothing."""
        beat = -API.heartbeat_s
        while True:
            try:
                events: list[Event] = (
                    self._log.open_incidents() if cursor is None else self._log.after(cursor)
                )
            except CursorExpired as error:
                yield _line(error_to_json(error))
                return
            cursor = self._log.cursor
            if events:
                yield b"".join(_line(to_json(each)) for each in events)
                continue
            if not self._is_current():
                yield _line(error_to_json(StreamStale(_NO_VIEW)))
                return
            if time.monotonic() - beat >= API.heartbeat_s:
                beat = time.monotonic()
                yield _line({"heartbeat": True, "cursor": cursor})
            if cursor == self._log.cursor:
                await self._changes.wait(API.stale_check_s)
            else:
                await asyncio.sleep(0)
