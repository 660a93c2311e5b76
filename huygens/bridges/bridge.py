"""Keeps a scheduler's marks in step with the mesh. It stores nothing: the marks themselves are its memory."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from huygens._errors import HuygensError, NotPermitted, UnknownHost
from huygens._incidents import SILENCES, Event, Health, Kind, Snapshot, gravest, headline, health_given
from huygens.client._blocking import Client

_LIST_EVERY_S = 15.0
_TURN_S = 2.0
_MIN_TURN_S = 0.1
_UNFIT = Health.DOWN, Health.DRAINING, Health.DEGRADED  # in the order in which the cap is spent


class SchedulerError(HuygensError):
    """The scheduler cannot be read or changed."""


class Mark(NamedTuple):
    health: Health
    why: str


class Node(NamedTuple):
    is_marked: bool  # by a bridge, in any way
    shows: Health | None = None  # if its marks are all in place
    is_held: bool = False  # by somebody else, whose mark ours would overwrite


class Scheduler(Protocol):
    removes_nodes: bool

    def nodes(self) -> dict[str, Node]: ...

    def node(self, name: str) -> Node | None: ...

    def set_mark(self, name: str, mark: Mark | None) -> None:
        """Follows `node`. None clears the bridge's marks, and no others."""

    def lead(self) -> bool:
        """Whether this bridge is the one that acts, for the next few seconds."""

    def yield_lead(self) -> None: ...


class Rules(NamedTuple):
    applies: bool
    cap: float
    cap_is_percent: bool
    on_delay: bool  # a job's own traffic queues
    forgets_unknown: bool


class Deed(NamedTuple):
    action: str  # mark, clear, forget, hold or note
    node: str | None
    why: str


class Bridge:
    def __init__(
        self, client: Client, scheduler: Scheduler, rules: Rules, tell: Callable[[Deed], None]
    ) -> None:
        self._client, self._scheduler, self._rules, self._tell = client, scheduler, rules, tell
        self._nodes: dict[str, Node] = {}
        self._listed: float | None = None
        self._ever_nodes: set[str] = set()
        self._pretended: dict[str, Node] = {}  # in a dry run
        self._said: set[Deed] = set()
        self._saying: set[Deed] = set()
        self._view: Snapshot | None = None
        self._has_led = self._has_failed = False

    def close(self) -> None:
        if self._rules.applies:
            with contextlib.suppress(SchedulerError):
                self._scheduler.yield_lead()

    def run(self) -> None:
        while True:
            self.reconcile()
            time.sleep(_MIN_TURN_S if self._view else _TURN_S / 2)
            if self._view:
                self._wait_for_change(self._view.cursor, _TURN_S)

    def _wait_for_change(self, cursor: str, timeout_s: float) -> None:
        """The snapshot is kept until something changes, since that of a large mesh is costly."""
        try:
            with contextlib.closing(self._client.watch(cursor, timeout_s)) as events:
                if next(events, None):
                    self._view = None
        except HuygensError:
            self._view = None

    def _say(self, action: str, node: str | None, why: str) -> None:
        """Once, for as long as it stays true."""
        self._saying.add(deed := Deed(action, node, why))
        if deed not in self._said:
            self._tell(deed)

    def reconcile(self) -> bool:
        """One pass. False if something could not be read or changed."""
        self._has_failed = False
        try:
            self._pass()
        except HuygensError as error:
            self._view, self._has_failed = None, True
            self._say("note", None, f"nothing is changed for now: {error}")
            if not isinstance(error, SchedulerError):
                self.close()
        self._said, self._saying = self._saying, set()
        return not self._has_failed

    def _pass(self) -> None:
        if self._listed is None or time.monotonic() - self._listed >= _LIST_EVERY_S:
            self._nodes, self._listed, self._view = self._scheduler.nodes(), time.monotonic(), None
            self._ever_nodes |= self._nodes.keys()
        if self._view:
            self._wait_for_change(self._view.cursor, 0)
        view = self._view = self._view or self._client.snapshot()
        members = {host.name for host in view.hosts}
        self._ever_nodes &= members | self._nodes.keys()
        if not (shared := len(members & self._nodes.keys())):
            self._say(
                "note", None, "no host of the mesh is a node here: give each the scheduler's `name` for it"
            )
            return
        if is_split := any(each.kind == Kind.PARTITION for each in view.incidents):
            self._say("note", None, "the mesh is split, so no mark is set or cleared")
            if not any(host.health == Health.HEALTHY for host in view.hosts):
                self.close()  # this is the smaller side, and a bridge on the other may do better
                return
        if not self._leads():
            return
        self._say("note", None, f"{shared} of the mesh's {len(members)} hosts are nodes here")
        if self._scheduler.removes_nodes:
            self._forget_removed(view, is_split=is_split)
        if not is_split:
            self._mark(view, shared)

    def _leads(self) -> bool:
        leads = not self._rules.applies or self._scheduler.lead()
        if not leads:
            self._say("note", None, "standing by, while another bridge acts")
        elif not self._has_led and self._said:
            self._nodes = self._scheduler.nodes()  # the last one may have set marks since
        self._has_led = leads
        return leads

    def _reread(self, name: str) -> Node | None:
        if node := self._scheduler.node(name):
            self._nodes[name] = node
        else:
            self._nodes.pop(name, None)
        return self._pretended.get(name, node) if node else None

    def _forget_removed(self, view: Snapshot, *, is_split: bool) -> None:
        silent = {each.host for each in view.incidents if each.kind in SILENCES}
        for host in view.hosts:
            name = host.name
            was_node = name in self._ever_nodes or self._rules.forgets_unknown
            if (
                name in self._nodes
                or not was_node
                or not (name in silent or (is_split and host.state is None))
            ):
                continue
            if self._reread(name) or not self._leads():
                continue
            try:
                if self._rules.applies:
                    self._client.forget(name)
                    self._view = None
                self._say("forget", name, "its node was removed")
            except UnknownHost:
                self._view = None
            except NotPermitted as error:
                self._has_failed = True
                self._say("note", None, f"{name} cannot be forgotten: {error}")

    def _counts(self, incident: Event) -> bool:
        return self._rules.on_delay or incident.kind != Kind.HOST_DEGRADED or incident.causes != ("delay",)

    def _wanted(self, view: Snapshot) -> Iterator[tuple[str, Mark | None]]:
        """Clearings first, which make room under the cap. A host of unknown health stays as it is."""
        worst, marks = gravest(filter(self._counts, view.incidents)), []
        for host in view.hosts:
            incident = worst.get(host.name)
            health = health_given(incident, is_heard=host.health != Health.UNKNOWN)
            if health == Health.HEALTHY:
                yield host.name, None
            elif incident and health in _UNFIT:
                marks.append((host.name, Mark(health, headline(incident))))
        yield from sorted(marks, key=lambda each: _UNFIT.index(each[1].health))

    def _mark(self, view: Snapshot, fleet: int) -> None:
        rules = self._rules
        cap = max(int(fleet * rules.cap / 100), rules.cap > 0) if rules.cap_is_percent else int(rules.cap)
        marked = {
            name
            for name, node in (self._nodes | self._pretended).items()
            if node.is_marked and name in self._nodes
        }
        for name, mark in self._wanted(view):
            node = self._pretended.get(name) or self._nodes.get(name)
            if name not in self._nodes or not node or _agrees(node, mark):
                continue
            if mark and name not in marked and len(marked) >= cap:
                self._say("hold", name, f"{mark.health}, but --max-nodes allows only {cap}")
            elif mark and node.is_held:
                self._say("hold", name, f"{mark.health}, but somebody else has taken it out of service")
            elif self._leads() and self._change(name, mark):
                (marked.add if mark else marked.discard)(name)

    def _change(self, name: str, mark: Mark | None) -> bool:
        try:
            node = self._reread(name)
            if not node or node.is_held or _agrees(node, mark):
                return bool(node and _agrees(node, mark))
            changed = Node(bool(mark), mark.health if mark else None)
            if self._rules.applies:
                self._nodes[name] = Node(True)  # if it fails half way, it counts, and is tried again
                self._scheduler.set_mark(name, mark)
            (self._nodes if self._rules.applies else self._pretended)[name] = changed
        except SchedulerError as error:
            self._has_failed = True
            self._say("note", None, f"{name} is tried again: {error}")
            return bool(mark)
        self._tell(Deed("mark", name, mark.why) if mark else Deed("clear", name, "it is healthy"))
        return True


def _agrees(node: Node, mark: Mark | None) -> bool:
    return node.shows == mark.health if mark else not node.is_marked
