"""What the core asks its driver to do. The daemon and the simulator carry out the same list."""

from dataclasses import dataclass

from huygens.core.address import Route
from huygens.core.messages import Answer
from huygens.core.piece import Piece
from huygens.core.system_clock import Knot


@dataclass(slots=True)
class Send:
    route: Route
    datagram: bytes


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
class Publish:
    """If the piece's start has passed, the driver calls `Timekeeper.republish` instead of publishing it."""

    piece: Piece


Action = Send | Feed | EndStream | Publish | Knot | Answer
