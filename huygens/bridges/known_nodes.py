"""Remembers which hosts have been nodes, to tell a node that was removed from a host that never was one."""

import math
import time
from collections.abc import Set

from huygens.bridges import tuning
from huygens.bridges.scheduler import NodeRecord


class KnownNodes:
    def __init__(self, record: NodeRecord) -> None:
        self.names: set[str] = set()
        self._record = record
        self._recorded: set[str] | None = None
        self._written_at = -math.inf

    def observe(self, hosts: Set[str], nodes: Set[str]) -> None:
        self.names = {name for name in self.names if name in hosts or name in nodes} | set(hosts & nodes)

    def stand_by(self) -> None:
        """Another bridge writes the record now."""
        self._recorded = None

    def sync(self, *, may_write: bool) -> None:
        if self._recorded is None:
            self._recorded = self._record.read()
            self.names |= self._recorded
        is_due = time.monotonic() - self._written_at >= tuning.RECORD_EVERY_S
        if may_write and is_due and self.names != self._recorded:
            self._record.write(self.names)
            self._recorded, self._written_at = set(self.names), time.monotonic()
