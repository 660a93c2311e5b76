"""Sets and clears the marks on a scheduler's nodes, within the cap."""

from collections.abc import Callable, Mapping

from huygens._incidents import Health
from huygens.bridges.action_log import ActionLog
from huygens.bridges.goals import Goals
from huygens.bridges.scheduler import NodeMark, NodeState, Scheduler, SchedulerError

_GONE = NodeState(False, is_held=True)


class Marker:
    def __init__(
        self, scheduler: Scheduler, log: ActionLog, is_leader: Callable[[], bool], *, apply: bool
    ) -> None:
        self._scheduler, self._log, self._is_leader, self._apply = scheduler, log, is_leader, apply
        self._nodes: dict[str, NodeState] = {}
        self._counted: set[str] = set()  # against the cap
        self._dry_run_marks: dict[str, Health | None] = {}  # the changes that a dry run would have made

    def update(self, nodes: Mapping[str, NodeState], goals: Goals, cap: int) -> None:
        self._nodes, self._counted = {}, set()
        for name in (*goals.clears, *goals.marks, *goals.unknown):
            self._note_state(name, nodes[name])
        for name, why in goals.clears.items():
            self._change(name, None, why)
        for name, mark in goals.marks.items():
            node = self._nodes[name]
            if node.is_held and not node.is_marked:
                self._log.once("hold", name, f"{mark.health}, but somebody else has taken it out of service")
            elif node.is_marked or len(self._counted) < cap or self._make_room(name, mark, goals, cap):
                self._change(name, mark, mark.why)
            else:
                self._log.once("hold", name, f"{mark.health}, but --max-nodes allows only {cap}")

    def _note_state(self, name: str, node: NodeState | None) -> NodeState:
        """A held node would take no work without our mark either, so it is outside the cap."""
        node = node or _GONE
        if name in self._dry_run_marks:
            health = self._dry_run_marks[name]
            node = node._replace(is_marked=bool(health), marked_health=health)
        self._nodes[name] = node
        (self._counted.add if node.is_marked and not node.is_held else self._counted.discard)(name)
        return node

    def _make_room(self, name: str, mark: NodeMark, goals: Goals, cap: int) -> bool:
        """Clears one less severe mark, if this node can take its place."""
        others = [each for each in goals.displaced_by(mark) if each in self._counted]
        if len(self._counted) - len(others) >= cap or not self._still_needs(name, mark):
            return False
        for other in others:
            self._change(other, None, f"--max-nodes allows only {cap}, and {name} is {mark.health}")
            if other not in self._counted:
                return True
        return False

    def _change(self, name: str, mark: NodeMark | None, why: str) -> None:
        if not self._needs(name, mark) or not self._is_leader():
            return
        try:
            if not self._still_needs(name, mark):
                return
            if self._apply:
                node = self._note_state(name, self._scheduler.set_mark(name, mark))
            else:
                self._dry_run_marks[name] = mark.health if mark else None
                node = self._note_state(name, self._nodes[name])
        except SchedulerError as error:
            self._counted.add(name)  # it may have been done in part
            self._log.failure(f"{name} will be retried: {error}")
            return
        if node.is_held and not node.is_marked:
            self._log.always("clear", name, "the scheduler has its own reason to keep it out of service")
        else:
            self._log.always("mark" if mark else "clear", name, why)

    def _needs(self, name: str, mark: NodeMark | None) -> bool:
        return not self._nodes[name].is_held and not self._nodes[name].has(mark)

    def _still_needs(self, name: str, mark: NodeMark | None) -> bool:
        """Reads the node again. If it was powered down or up since the list, the next pass decides anew."""
        was_power_saved = self._nodes[name].is_power_saved
        node = self._note_state(name, self._scheduler.node(name))
        return node.is_power_saved == was_power_saved and self._needs(name, mark)
