"""Logs what a bridge does, without repeating in every pass what has not changed."""

from collections.abc import Callable
from typing import NamedTuple


class Action(NamedTuple):
    action: str  # mark, clear, forget, hold or note. The fields are the keys of --json.
    node: str | None
    why: str


class ActionLog:
    def __init__(self, write: Callable[[Action], None]) -> None:
        self._write = write
        self._before: set[Action] = set()
        self._now: set[Action] = set()
        self._has_failed = False

    def always(self, action: str, node: str, why: str) -> None:
        self._write(Action(action, node, why))

    def once(self, action: str, node: str | None, why: str) -> None:
        """Logs an action, unless this pass or the previous one has logged it."""
        entry = Action(action, node, why)
        if entry not in self._before and entry not in self._now:
            self._write(entry)
        self._now.add(entry)

    def note(self, text: str) -> None:
        self.once("note", None, text)

    def failure(self, text: str) -> None:
        self._has_failed = True
        self.note(text)

    def end_pass(self) -> bool:
        """Whether the pass had no failure."""
        has_failed, self._has_failed = self._has_failed, False
        self._before, self._now = self._now, set()
        return not has_failed
