"""Follows the mesh's incidents, and decides in each pass whether it is safe to act on them."""

import contextlib
import time
from collections.abc import Callable, Set
from typing import NamedTuple

from huygens._errors import HuygensError, NotPermitted, UnknownHost
from huygens._incidents import SILENT_KINDS, Health, Kind, Snapshot
from huygens.bridges import tuning
from huygens.bridges.action_log import Action, ActionLog
from huygens.bridges.goals import goals_for
from huygens.bridges.known_nodes import KnownNodes
from huygens.bridges.marker import Marker
from huygens.bridges.scheduler import Scheduler, SchedulerError
from huygens.client._blocking import Client


class BridgeOptions(NamedTuple):
    apply: bool
    cap: float
    cap_is_percent: bool
    on_delay: bool  # off by default, since a job's own traffic causes delay
    forgets_unknown: bool

    def max_nodes(self, node_count: int) -> int:
        return max(int(node_count * self.cap / 100), self.cap > 0) if self.cap_is_percent else int(self.cap)


class Bridge:
    def __init__(
        self, client: Client, scheduler: Scheduler, options: BridgeOptions, log: Callable[[Action], None]
    ) -> None:
        self._client, self._scheduler, self._options, self._log = client, scheduler, options, ActionLog(log)
        self._marker = Marker(scheduler, self._log, self._is_leader, apply=options.apply)
        self._known = KnownNodes(scheduler.record) if scheduler.record else None
        self._snapshot: Snapshot | None = None
        self._snapshot_at = 0.0

    def close(self) -> None:
        if self._options.apply:
            with contextlib.suppress(SchedulerError):
                self._scheduler.resign()

    def run(self) -> None:
        while True:
            self.reconcile()
            time.sleep(tuning.MIN_PASS_GAP_S if self._snapshot else tuning.PASS_EVERY_S / 2)
            if self._snapshot:
                self._wait_for_change(self._snapshot.cursor, tuning.PASS_EVERY_S)

    def _wait_for_change(self, cursor: str, timeout_s: float) -> None:
        """The snapshot is kept until something changes, since that of a large mesh is costly."""
        try:
            with contextlib.closing(self._client.watch(cursor, timeout_s)) as events:
                if next(events, None):
                    self._snapshot = None
        except HuygensError:
            self._snapshot = None

    def _current_snapshot(self) -> Snapshot:
        if self._snapshot:
            self._wait_for_change(self._snapshot.cursor, 0)
        if not self._snapshot or time.monotonic() - self._snapshot_at >= tuning.SNAPSHOT_EVERY_S:
            self._snapshot, self._snapshot_at = self._client.snapshot(), time.monotonic()
        return self._snapshot

    def reconcile(self) -> bool:
        """One pass. False if something could not be read or changed."""
        try:
            self._pass()
        except HuygensError as error:
            self._snapshot = None
            self._log.failure(f"nothing is changed for now: {error}")
            if not isinstance(error, SchedulerError):
                self.close()
        return self._log.end_pass()

    def _pass(self) -> None:
        members = {host.name for host in self._current_snapshot().hosts}
        nodes = self._scheduler.nodes(members)
        snapshot = self._current_snapshot()  # a list of nodes can take long
        if self._scheduler.problem:
            self._log.note(self._scheduler.problem)
        if self._known:
            self._known.observe(members, nodes.keys())
        if not (shared := len(members & nodes.keys())):
            self._log.note("no host of the mesh is a node here: give each the scheduler's `name` for it")
            return
        if is_split := any(each.kind == Kind.PARTITION for each in snapshot.incidents):
            self._log.note("the mesh is split, so no mark is set or cleared")
            if not any(host.health == Health.HEALTHY for host in snapshot.hosts):
                self.close()  # this is the smaller side, and a bridge on the other may do better
                return
        if not self._is_leader():
            return
        self._log.note(f"{shared} of the mesh's {len(members)} hosts are nodes here")
        if self._known:
            self._forget_removed(snapshot, nodes.keys(), self._known, is_split=is_split)
        if not is_split:
            goals = goals_for(snapshot, nodes, on_delay=self._options.on_delay)
            self._marker.update(nodes, goals, self._options.max_nodes(shared))

    def _is_leader(self) -> bool:
        if not self._options.apply or self._scheduler.try_lead():
            return True
        self._log.note("standing by, while another bridge acts")
        if self._known:
            self._known.stand_by()
        return False

    def _forget_removed(
        self, snapshot: Snapshot, nodes: Set[str], known: KnownNodes, *, is_split: bool
    ) -> None:
        try:
            known.sync(may_write=self._options.apply)
        except SchedulerError as error:
            self._log.failure(f"nodes that are deleted while no bridge runs will be missed: {error}")
        silent = {each.host for each in snapshot.incidents if each.kind in SILENT_KINDS}
        for host in snapshot.hosts:
            name = host.name
            was_node = name in known.names or self._options.forgets_unknown
            is_silent = name in silent or (is_split and host.state is None)
            if name in nodes or not was_node or not is_silent:
                continue
            if not self._scheduler.node(name) and self._is_leader():
                self._forget(name)

    def _forget(self, name: str) -> None:
        try:
            if self._options.apply:
                self._client.forget(name)
                self._snapshot = None
            self._log.once("forget", name, "its node was removed")
        except UnknownHost:
            self._snapshot = None
        except NotPermitted as error:
            self._log.failure(f"{name} cannot be forgotten: {error}")
