"""Watches the mesh for a controller: the open incidents, and which hosts are known to be healthy."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from huygens import AsyncClient, Event, Health, HuygensError, Kind, Phase, Snapshot

_LIST_EVERY_S, _LIST_EXPIRES_S = 2.0, 10.0
_RETRY_S = 0.2
_PROBE_EVERY_S = 30.0  # a pair stays probed for a minute
_HARMLESS = Kind.CLOCK_UNSYNCED, Kind.HOST_RESTARTED, Kind.PATH_DOWN, Kind.PATH_DEGRADED


def is_congestion(incident: Event) -> bool:
    """A leader of an older release reports it as `host_degraded`, by delay alone."""
    is_delay_alone = incident.kind == Kind.HOST_DEGRADED and tuple(incident.causes) == ("delay",)
    return incident.kind == Kind.HOST_CONGESTED or is_delay_alone


def _is_harmless(incident: Event) -> bool:
    return incident.kind in _HARMLESS or is_congestion(incident)


def _healthy_hosts(snapshot: Snapshot) -> frozenset[str]:
    """A host that is degraded only by congestion counts as healthy."""
    harmed = {each.host for each in snapshot.incidents if not _is_harmless(each)}
    return frozenset(
        each.name
        for each in snapshot.hosts
        if each.health == Health.HEALTHY
        or (each.health == Health.DEGRADED and each.state and each.name not in harmed)
    )


class MeshView(NamedTuple):
    incidents: Sequence[Event] = ()
    healthy: frozenset[str] = frozenset()
    unknown_reason: str = ""  # set if the mesh's state is unknown
    racks: Mapping[str, str] = MappingProxyType({})


class MeshMonitor:
    def __init__(self, client: AsyncClient, on_change: Callable[[], None]) -> None:
        self._client, self._on_change = client, on_change
        self._open: dict[str, Event] = {}
        self._healthy, self._listed_at = frozenset[str](), 0.0
        self._racks: dict[str, str] = {}
        self._unknown_reason = "the mesh has not answered yet"

    def view(self) -> MeshView:
        incidents = list(self._open.values())
        if self._unknown_reason:
            return MeshView(unknown_reason=self._unknown_reason)
        if any(each.kind == Kind.PARTITION for each in incidents):
            return MeshView(unknown_reason="the mesh is split")
        healthy = self._healthy if time.monotonic() - self._listed_at < _LIST_EXPIRES_S else frozenset()
        harmed = {each.host for each in incidents if not _is_harmless(each)}
        return MeshView(incidents, healthy - harmed, racks=self._racks)

    async def watch_incidents(self) -> None:
        while True:
            try:
                snapshot = await self._client.snapshot()
                self._open, self._unknown_reason = {each.incident: each for each in snapshot.incidents}, ""
                self._on_change()
                async for event in self._client.watch(snapshot.cursor):
                    self._open[event.incident] = event
                    if event.phase == Phase.RESOLVED:
                        del self._open[event.incident]
                        self._healthy -= set() if _is_harmless(event) else {event.host}
                    self._on_change()
            except HuygensError as error:
                self._unknown_reason = str(error)
            await asyncio.sleep(_RETRY_S)

    async def list_hosts(self) -> None:
        """A separate task, so that a slow snapshot never delays an event."""
        while True:
            with contextlib.suppress(HuygensError):
                snapshot = await self._client.snapshot()
                self._healthy = _healthy_hosts(snapshot)
                self._racks = {each.name: each.rack for each in snapshot.hosts if each.rack}
                self._listed_at = time.monotonic()
                self._on_change()
            await asyncio.sleep(_LIST_EVERY_S if self._healthy else _RETRY_S)

    async def probe_ring(self, hosts: Callable[[], list[str]]) -> None:
        """Keeps the paths of the all-reduce's ring probed: in a large mesh few hosts are neighbours."""
        probed: dict[tuple[str, str], float] = {}
        while True:
            ring = hosts()
            pairs = [(src, dst) for src, dst in itertools.pairwise([*ring, *ring[:1]]) if src != dst]
            probed = {pair: probed.get(pair, 0.0) for pair in pairs}
            for pair, due in probed.items():
                if time.monotonic() >= due:
                    probed[pair] = time.monotonic() + _PROBE_EVERY_S
                    with contextlib.suppress(HuygensError):
                        await self._client.delay(*pair, timeout=0.1)
            await asyncio.sleep(1)
