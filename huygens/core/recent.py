"""Keeps a table from growing past a limit."""

from typing import TypeVar

_K = TypeVar("_K")
_V = TypeVar("_V")


def remember(table: dict[_K, _V], key: _K, value: _V, limit: int) -> None:
    """The entry that was set longest ago makes room."""
    table.pop(key, None)
    table[key] = value
    if len(table) > limit:
        del table[next(iter(table))]
