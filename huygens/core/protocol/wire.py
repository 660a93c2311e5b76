"""The layout of datagrams, and of the probe thread's records. See docs/internals/protocol.md."""

import struct
from enum import IntEnum, StrEnum

MAGIC = b"Hy"
VERSION = 1
TAG_BYTES = 16
NONCE_BYTES = 16
MAX_DATAGRAM = 1232  # fits IPv6's least MTU
MAX_PARTS = 64


class DatagramKind(IntEnum):
    PROBE = 0
    HELLO = 1
    WELCOME = 2
    NOTICE = 3
    SEALED = 4
    PADDED = 5


class Reject(StrEnum):
    """Why a datagram was dropped."""

    MALFORMED = "malformed"
    UNKNOWN_VERSION = "unknown_version"
    UNKNOWN_KEY = "unknown_key"
    UNKNOWN_SESSION = "unknown_session"
    BAD_TAG = "bad_tag"
    REPLAY = "replay"
    OVERLOAD = "overload"


class Rejected(Exception):
    def __init__(self, reason: Reject, detail: str = "") -> None:
        self.reason, self.detail = reason, detail


def header(kind: DatagramKind) -> bytes:
    return MAGIC + bytes((VERSION, kind))


def kind_of(datagram: bytes) -> int:
    if not 4 + TAG_BYTES <= len(datagram) <= MAX_DATAGRAM or datagram[:2] != MAGIC:
        raise Rejected(Reject.MALFORMED)
    if datagram[2] != VERSION:
        raise Rejected(Reject.UNKNOWN_VERSION, str(datagram[2]))
    return datagram[3]


def padded(datagram: bytes) -> bytes:
    """The driver adds the zeros, since it knows the MTU."""
    return PADDED.pack(header(DatagramKind.PADDED), len(datagram)) + datagram


def is_sealed(datagram: bytes) -> bool:
    return datagram[:4] == SEALED_HEADER and _SEALING_BYTES < len(datagram) <= MAX_DATAGRAM


def unpadded(datagram: bytes) -> bytes:
    if not datagram.startswith(_PADDED):
        return datagram
    return datagram[PADDED.size : PADDED.size + int.from_bytes(datagram[4 : PADDED.size])]


_PADDED = header(DatagramKind.PADDED)
SEALED_HEADER = header(DatagramKind.SEALED)
# Header, key id, the sender's session number, its nonce, and the nonce that it answers. A tag follows.
HANDSHAKE = struct.Struct(f"!4s4sI{NONCE_BYTES}s{NONCE_BYTES}s")
# In place of the nonce that a hello does not answer: the sender's own port, and the flow to answer on.
RETURN_PATH = struct.Struct(f"!HB{NONCE_BYTES - 3}x")
# Header, the receiver's session number, counter, part, parts. A part of a message and a tag follow.
SEALED = struct.Struct("!4sIQBB")
_SEALING_BYTES = SEALED.size + TAG_BYTES
PART_BYTES = MAX_DATAGRAM - _SEALING_BYTES
# Header, and the length of the sealed datagram that follows. Zeros after that fill the path's MTU.
PADDED = struct.Struct("!4sH")

TRAIN_LENGTH = 3  # one packet that warms the caches, then the coded pair
ROUND_NS = 20_000_000  # mean time between a stream's trains
PROBES_PER_SECOND = TRAIN_LENGTH * 10**9 // ROUND_NS
QUIET_ROUNDS = 6  # without a probe from a peer, before the thread raises its alarm; as in ext/host/silence.h
# Each stream of probes numbers them from a multiple of this, so a number also names its stream.
STREAM_SPAN = TRAIN_LENGTH << 36

# A flow is a source port. Flow 0 is the daemon's own port; these are the others. As in ext/probing/probe.h.
FLOWS = 16  # no multiple of a train's length, so that no flow always has the same place in one
EVERY_FLOW = -1  # a stream on this sends probe n on flow 1 + n % FLOWS
FIRST_FLOW_STREAM = 1 << 23  # the numbers of such streams begin here
MAX_HOPS = 8


class RecordKind(IntEnum):
    """What a record tells; the values are those of ext/probing/records.h."""

    SENT = 0
    STAMPED = 1
    ARRIVED = 2
    CLOCKS = 3
    NIC_STAMPED = 4
    NIC_ARRIVED = 5
