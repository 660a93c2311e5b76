"""What the core asks its driver to do. The daemon and the simulator carry out the same list."""

from dataclasses import dataclass
from enum import Enum, auto

from huygens.core.clock.segment import Segment
from huygens.core.clock.system_clock import Knot
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import Answer


@dataclass(slots=True)
class Send:
    route: Route
    datagram: bytes
    fills_mtu: bool = False


@dataclass(slots=True)
class QueueTrains:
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
class TcpProbe:
    """Begins a TCP connection. The driver passes what comes of it, if anything does, to `Node.tick`."""

    number: int
    route: Route


class TcpResult(Enum):
    OPENED = auto()
    REFUSED = auto()
    UNABLE = auto()  # this host could not even try


@dataclass(slots=True)
class Publish:
    """If the piece's start has passed, the driver calls `MeshClock.republish` instead of publishing it."""

    segment: Segment


Action = Send | QueueTrains | EndStream | Expect | TcpProbe | Publish | Knot | Answer
