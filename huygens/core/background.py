"""What a large mesh's coordinator needs of its driver: a second thread, and its own load."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

_T = TypeVar("_T")


@dataclass(slots=True)
class Compute(Generic[_T]):
    """The driver calls `work` in another thread, and then `finish` with the time and the result.

    Until then the core leaves alone whatever the work uses.
    """

    work: Callable[[], _T]
    finish: Callable[[int, _T], None]


class Usage(NamedTuple):
    """Counts since the daemon's start, which only the driver knows."""

    cpu_ns: int = 0
    dropped: int = 0  # datagrams, by a full socket
