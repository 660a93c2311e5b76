"""The probes to and from one peer, and the timestamps that the two hosts send each other."""

from huygens.core import _native
from huygens.core.probing.receiver import Receiver
from huygens.core.probing.sender import Sender
from huygens.core.probing.timestamp_mode import TimestampMode
from huygens.core.protocol.messages import Column, Stamps


class ProbeStreams:
    def __init__(self, now_ns: int, stream: int) -> None:
        self.mode = TimestampMode()
        self.sender, self.receiver = Sender(stream, self.mode), Receiver(now_ns, self.mode)

    @property
    def timestamping(self) -> str:
        return "hardware" if self.mode.by_nics else "user" if self.sender.user_stamps else "software"

    def take_unreported(self) -> tuple[Column, Column]:
        """The send times and arrival times that the peer does not have yet."""
        sent, inbound = Column(*self.sender.buffer.take_unreported()), self.receiver.buffer
        return sent, Column(*inbound.take_unreported()) if inbound else Column()

    def receive(self, now_ns: int, stamps: Stamps, *, has_restarted: bool) -> None:
        if has_restarted:
            self.receiver.buffer = None
        self.receiver.stats.stride = stamps.stride * (1 + stamps.is_halved)
        self.receiver.announce(now_ns, stamps.next_sequence)
        if self.receiver.buffer:
            self.receiver.buffer.note_column(stamps.sent)
        self.sender.acknowledge(stamps.arrived)

    def discard(self) -> None:
        self.sender.discard()
        if self.receiver.buffer:
            self.receiver.buffer.discard()

    def take_probes(self) -> tuple[_native.Probes, _native.Probes]:
        """The outbound and the inbound ones that have got both timestamps since the last call."""
        inbound = self.receiver.buffer
        return self.sender.buffer.take_probes(), inbound.take_probes() if inbound else _native.Probes(b"")
