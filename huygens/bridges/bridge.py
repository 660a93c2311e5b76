"""Marks a scheduler's unhealthy nodes, and clears the marks again. The marks are its only stored state."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from huygens._errors import HuygensError, NotPermitted, UnknownHost
from huygens._incidents import SILENT_KINDS, Event, Health, Kind, Snapshot, headline, health_from, most_severe
from huygens.client._blocking import Client

_LIST_EVERY_S = 15.0
_PASS_EVERY_S = 2.0
_MIN_PASS_GAP_S = 0.1
_UNHEALTHY = Health.DOWN, Health.DRAINING, Health.DEGRADED  # by priority under --max-nodes


class SchedulerError(HuygensError):
    """The scheduler cannot be read or changed."""


class NodeMark(NamedTuple):
    health: Health
    why: str


class NodeState(NamedTuple):
    is_marked: bool  # by a bridge, in any way
    marked_health: Health | None = None  # set if all its marks are in place
    is_held: bool = False  # by somebody else, whose mark ours would overwrite


class Scheduler(Protocol):
    removes_nodes: bool

    def nodes(self) -> dict[str, NodeState]: ...

    def node(self, name: str) -> NodeState | None: ...

    def set_mark(self, name: str, mark: NodeMark | None) -> None:
        """Called after `node`. None clears the bridge's marks, and no others."""

    def try_lead(self) -> bool:
        """Whether this bridge is the one that acts, for the next few seconds."""

    def resign(self) -> None: ...


class BridgeOptions(NamedTuple):
    apply: bool
    cap: float
    cap_is_percent: bool
    on_delay: bool  # off by default, since a job's own traffic causes delay
    forgets_unknown: bool


class Action(NamedTuple):
    action: str  # mark, clear, forget, hold or note. The fields are the keys of --json.
    node: str | None
    why: str


class Bridge:
    def __init__(
        self, client: Client, scheduler: Scheduler, options: BridgeOptions, log: Callable[[Action], None]
    ) -> None:
        self._client, self._scheduler, self._options, self._log = client, scheduler, options, log
        self._nodes: dict[str, NodeState] = {}
        self._listed_at: float | None = None
        self._known_nodes: set[str] = set()
        self._dry_run_nodes: dict[str, NodeState] = {}  # the changes that a dry run would have made
        self._logged_before: set[Action] = set()
        self._logged_now: set[Action] = set()
        self._snapshot: Snapshot | None = None
        self._was_leader = self._has_failed = False

    def close(self) -> None:
        if self._options.apply:
            with contextlib.suppress(SchedulerError):
                self._scheduler.resign()

    def run(self) -> None:
        while True:
            self.reconcile()
            time.sleep(_MIN_PASS_GAP_S if self._snapshot else _PASS_EVERY_S / 2)
            if self._snapshot:
                self._wait_for_change(self._snapshot.cursor, _PASS_EVERY_S)

    def _wait_for_change(self, cursor: str, timeout_s: float) -> None:
        """The snapshot is kept until something changes, since that of a large mesh is costly."""
        try:
            with contextlib.closing(self._client.watch(cursor, timeout_s)) as events:
                if next(events, None):
                    self._snapshot = None
        except HuygensError:
            self._snapshot = None

    def _log_once(self, action: str, node: str | None, why: str) -> None:
        """Logs an action, unless the previous pass logged it too."""
        self._logged_now.add(entry := Action(action, node, why))
        if entry not in self._logged_before:
            self._log(entry)

    def reconcile(self) -> bool:
        """One pass. False if something could not be read or changed."""
        self._has_failed = False
        try:
            self._pass()
        except HuygensError as error:
            self._snapshot, self._has_failed = None, True
            self._log_once("note", None, f"nothing is changed for now: {error}")
            if not isinstance(error, SchedulerError):
                self.close()
        self._logged_before, self._logged_now = self._logged_now, set()
        return not self._has_failed

    def _pass(self) -> None:
        if self._listed_at is None or time.monotonic() - self._listed_at >= _LIST_EVERY_S:
            self._nodes, self._listed_at, self._snapshot = self._scheduler.nodes(), time.monotonic(), None
            self._known_nodes |= self._nodes.keys()
        if self._snapshot:
            self._wait_for_change(self._snapshot.cursor, 0)
        snapshot = self._snapshot = self._snapshot or self._client.snapshot()
        members = {host.name for host in snapshot.hosts}
        self._known_nodes &= members | self._nodes.keys()
        if not (shared := len(members & self._nodes.keys())):
            self._log_once(
                "note", None, "no host of the mesh is a node here: give each the scheduler's `name` for it"
            )
            return
        if is_split := any(each.kind == Kind.PARTITION for each in snapshot.incidents):
            self._log_once("note", None, "the mesh is split, so no mark is set or cleared")
            if not any(host.health == Health.HEALTHY for host in snapshot.hosts):
                self.close()  # this is the smaller side, and a bridge on the other may do better
                return
        if not self._is_leader():
            return
        self._log_once("note", None, f"{shared} of the mesh's {len(members)} hosts are nodes here")
        if self._scheduler.removes_nodes:
            self._forget_removed(snapshot, is_split=is_split)
        if not is_split:
            self._mark(snapshot, shared)

    def _is_leader(self) -> bool:
        is_leader = not self._options.apply or self._scheduler.try_lead()
        if not is_leader:
            self._log_once("note", None, "standing by, while another bridge acts")
        elif not self._was_leader and self._logged_before:
            self._nodes = self._scheduler.nodes()  # the previous leader may have set marks since
        self._was_leader = is_leader
        return is_leader

    def _reread(self, name: str) -> NodeState | None:
        if node := self._scheduler.node(name):
            self._nodes[name] = node
        else:
            self._nodes.pop(name, None)
        return self._dry_run_nodes.get(name, node) if node else None

    def _forget_removed(self, snapshot: Snapshot, *, is_split: bool) -> None:
        silent = {each.host for each in snapshot.incidents if each.kind in SILENT_KINDS}
        for host in snapshot.hosts:
            name = host.name
            was_node = name in self._known_nodes or self._options.forgets_unknown
            is_silent = name in silent or (is_split and host.state is None)
            if name in self._nodes or not was_node or not is_silent:
                continue
            if self._reread(name) or not self._is_leader():
                continue
            try:
                if self._options.apply:
                    self._client.forget(name)
                    self._snapshot = None
                self._log_once("forget", name, "its node was removed")
            except UnknownHost:
                self._snapshot = None
            except NotPermitted as error:
                self._has_failed = True
                self._log_once("note", None, f"{name} cannot be forgotten: {error}")

    def _is_relevant(self, incident: Event) -> bool:
        return self._options.on_delay or incident.kind != Kind.HOST_DEGRADED or incident.causes != ("delay",)

    def _wanted(self, snapshot: Snapshot) -> Iterator[tuple[str, NodeMark | None]]:
        """Marks to clear come first, to make room under the cap. A host of unknown health stays as it is."""
        worst, marks = most_severe(filter(self._is_relevant, snapshot.incidents)), []
        for host in snapshot.hosts:
            incident = worst.get(host.name)
            health = health_from(incident, is_heard=host.health != Health.UNKNOWN)
            if health == Health.HEALTHY:
                yield host.name, None
            elif incident and health in _UNHEALTHY:
                marks.append((host.name, NodeMark(health, headline(incident))))
        yield from sorted(marks, key=lambda each: _UNHEALTHY.index(each[1].health))

    def _mark(self, snapshot: Snapshot, node_count: int) -> None:
        limit = self._options.cap
        cap = max(int(node_count * limit / 100), limit > 0) if self._options.cap_is_percent else int(limit)
        marked = {
            name
            for name, node in (self._nodes | self._dry_run_nodes).items()
            if node.is_marked and name in self._nodes
        }
        for name, mark in self._wanted(snapshot):
            node = self._dry_run_nodes.get(name) or self._nodes.get(name)
            if name not in self._nodes or not node or _matches(node, mark):
                continue
            if mark and name not in marked and len(marked) >= cap:
                self._log_once("hold", name, f"{mark.health}, but --max-nodes allows only {cap}")
            elif mark and node.is_held:
                self._log_once("hold", name, f"{mark.health}, but somebody else has taken it out of service")
            elif self._is_leader() and self._change(name, mark):
                (marked.add if mark else marked.discard)(name)

    def _change(self, name: str, mark: NodeMark | None) -> bool:
        try:
            node = self._reread(name)
            if not node or node.is_held or _matches(node, mark):
                return bool(node and _matches(node, mark))
            changed = NodeState(bool(mark), mark.health if mark else None)
            if self._options.apply:
                self._nodes[name] = NodeState(True)  # if it fails half way, it counts, and is retried
                self._scheduler.set_mark(name, mark)
            (self._nodes if self._options.apply else self._dry_run_nodes)[name] = changed
        except SchedulerError as error:
            self._has_failed = True
            self._log_once("note", None, f"{name} will be retried: {error}")
            return bool(mark)
        self._log(Action("mark", name, mark.why) if mark else Action("clear", name, "it is healthy"))
        return True


def _matches(node: NodeState, mark: NodeMark | None) -> bool:
    return node.marked_health == mark.health if mark else not node.is_marked
