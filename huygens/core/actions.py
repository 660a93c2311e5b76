"""What the core asks its driver to do. The daemon and the simulator carry out the same list."""

from dataclasses import dataclass
from enum import Enum, auto

from huygens.core.address import Route
from huygens.core.messages import Answer
from huygens.core.piece import Piece
from huygens.core.system_clock import Knot


@dataclass(slots=True)
class Send:
    route: Route
    datagram: bytes
    fills_mtu: bool = False


@dataclass(slots=True)
class Feed:
    """Queues trains in place of any from `first_train` on. One leaves every `stride` rounds."""

    stream: int
    route: Route
    stride: int
    first_train: int
    trains: bytes
    asks_nic: bool = False  # for transmit stamps


@dataclass(slots=True)
class EndStream:
    stream: int


@dataclass(slots=True)
class Expect:
    """The driver calls `Node.alarm` when the probes of one of these sessions stop."""

    sessions: tuple[int, ...]


@dataclass(slots=True)
class Knock:
    """Begins a TCP connection. The driver passes what comes of it, if anything does, to `Node.tick`."""

    number: int
    route: Route


class Knocked(Enum):
    OPENED = auto()
    REFUSED = auto()
    UNABLE = auto()  # this host could not even try


@dataclass(slots=True)
class Publish:
    """If the piece's start has passed, the driver calls `Timekeeper.republish` instead of publishing it."""

    piece: Piece


Action = Send | Feed | EndStream | Expect | Knock | Publish | Knot | Answer
