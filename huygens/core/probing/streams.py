"""The probes to and from one peer, and the timestamps that the two hosts send each other."""

import numpy as np

from huygens.core.arrays import Ints
from huygens.core.probing.receiver import Receiver
from huygens.core.probing.sender import Sender
from huygens.core.probing.timestamp_buffer import Pairs, Probes, pack_column, unpack_column
from huygens.core.probing.timestamp_mode import TimestampMode
from huygens.core.protocol.messages import Column, Stamps

_NO_PROBES = Probes(*np.empty((3, 0), np.int64))


class ProbeStreams:
    def __init__(self, now_ns: int, stream: int) -> None:
        self.mode = TimestampMode()
        self.sender, self.receiver = Sender(stream, self.mode), Receiver(now_ns)

    @property
    def timestamping(self) -> str:
        return "hardware" if self.mode.by_nics else "user" if self.sender.user_stamps else "software"

    def arrive(self, now_ns: int, sequences: Ints, software_ns: Ints, nic_ns: Ints) -> int:
        """Takes authenticated probes, and returns how many of them were replays."""
        if self.mode.has_nic:
            self.mode.note_arrived(nic_ns)
        return self.receiver.arrive(now_ns, sequences, nic_ns if self.mode.by_nics else software_ns)

    def take_unreported(self) -> tuple[Column, Column]:
        """The send times and arrival times that the peer does not have yet."""
        columns = pack_column(self.sender.unreported), pack_column(self.receiver.unreported)
        self.sender.unreported, self.receiver.unreported = [], []
        return columns

    def receive(self, now_ns: int, stamps: Stamps, *, has_restarted: bool) -> None:
        if has_restarted:
            self.receiver.buffer = None
        self.receiver.stats.stride = stamps.stride
        self.receiver.announce(now_ns, stamps.next_sequence)
        if self.receiver.buffer:
            self.receiver.buffer.note_sent(*unpack_column(stamps.sent))
        self.sender.acknowledge(*unpack_column(stamps.arrived))

    def discard(self) -> None:
        self.sender.discard()
        if self.receiver.buffer:
            self.receiver.buffer.discard()

    def take_probes(self) -> tuple[Probes, Probes]:
        """The outbound and the inbound ones that have got both timestamps since the last call."""
        inbound = self.receiver.buffer
        return self.sender.buffer.take_probes(), inbound.take_probes() if inbound else _NO_PROBES

    def take_pairs(self) -> tuple[Pairs, Pairs] | None:
        inbound = self.receiver.buffer
        return (self.sender.buffer.take_pairs(), inbound.take_pairs()) if inbound else None
