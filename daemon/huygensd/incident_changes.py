"""Wakes the tasks that wait for the incidents to change."""

import asyncio

from huygens.core.incidents.replica import Replica
from huygens.core.protocol.messages import Position


class IncidentChanges:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._notified = self.version
        self._changed: asyncio.Future[None] | None = None

    @property
    def version(self) -> tuple[str, Position]:
        return self._replica.events.cursor, self._replica.committed

    def notify(self) -> None:
        if self._notified != (version := self.version):
            self._notified, changed, self._changed = version, self._changed, None
            if changed:
                changed.set_result(None)

    async def wait(self, timeout_s: float) -> None:
        self._changed = self._changed or asyncio.get_running_loop().create_future()
        await asyncio.wait([self._changed], timeout=timeout_s)
