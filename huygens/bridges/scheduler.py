"""What a bridge needs from a scheduler."""

from collections.abc import Set
from typing import NamedTuple, Protocol

from huygens._errors import HuygensError
from huygens._incidents import Health


class SchedulerError(HuygensError):
    """The scheduler cannot be read or changed."""


class NodeMark(NamedTuple):
    health: Health
    why: str


class NodeState(NamedTuple):
    is_marked: bool  # by a bridge, in any way
    marked_health: Health | None = None  # set if its marks need no change
    is_held: bool = False  # by the scheduler or a person, so that it must not be changed now
    is_power_saved: bool = False  # the scheduler turned it off, and turns it on only if it has no mark

    def has(self, mark: NodeMark | None) -> bool:
        return self.marked_health == mark.health if mark else not self.is_marked


class NodeRecord(Protocol):
    """The hosts that have been nodes. It outlasts the bridge."""

    def read(self) -> set[str]: ...

    def write(self, names: Set[str]) -> None: ...


class Scheduler(Protocol):
    @property
    def record(self) -> NodeRecord | None:
        """None if the scheduler does not remove nodes."""

    @property
    def problem(self) -> str | None:
        """A failure that does not stop the bridge."""

    def nodes(self, hosts: Set[str]) -> dict[str, NodeState]:
        """Called in every pass, with the mesh's hosts. It may be old, but includes the bridge's changes."""

    def node(self, name: str) -> NodeState | None:
        """As it is now."""

    def set_mark(self, name: str, mark: NodeMark | None) -> NodeState | None:
        """Called after `node`, and returns the new state. None clears the bridge's marks, and no others."""

    def try_lead(self) -> bool:
        """Whether this bridge is the one that acts, for the next few seconds."""

    def resign(self) -> None: ...
