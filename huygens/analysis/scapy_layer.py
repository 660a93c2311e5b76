"""Teaches scapy the datagrams of docs/internals/protocol.md. Importing it binds them to UDP port 4890."""

from scapy.fields import (
    ByteEnumField,
    ByteField,
    LongField,
    ShortField,
    StrFixedLenField,
    XIntField,
    XStrFixedLenField,
    XStrLenField,
)
from scapy.layers.inet import UDP
from scapy.packet import Packet, bind_bottom_up, bind_layers

from huygens._config import DEFAULT_PORT
from huygens.core.protocol import messages, wire
from huygens.core.protocol.wire import NONCE_BYTES, TAG_BYTES, DatagramKind

__all__ = ["Huygens", "HuygensGreeting", "HuygensPadded", "HuygensProbe", "HuygensSealed"]


def _bytes(name: str, count: int) -> XStrFixedLenField:
    return XStrFixedLenField(name, bytes(count), count)


class Huygens(Packet):
    name = "Huygens"
    fields_desc = [  # noqa: RUF012 (scapy's way)
        StrFixedLenField("magic", wire.MAGIC, len(wire.MAGIC)),
        ByteField("version", wire.VERSION),
        ByteEnumField(
            "kind", DatagramKind.PROBE.value, {each.value: each.name.lower() for each in DatagramKind}
        ),
    ]


class HuygensProbe(Packet):
    name = "Huygens probe"
    fields_desc = [XIntField("session", 0), LongField("sequence", 0), _bytes("tag", TAG_BYTES)]  # noqa: RUF012

    def mysummary(self) -> str:
        if self.sequence // wire.STREAM_SPAN >= wire.FIRST_FLOW_STREAM:
            return f"Huygens probe: flow {1 + self.sequence % wire.FLOWS}"
        train, place = divmod(self.sequence % wire.STREAM_SPAN, wire.TRAIN_LENGTH)
        return (
            f"Huygens probe: train {train}, {('warm-up', 'first of the pair', 'second of the pair')[place]}"
        )


class HuygensGreeting(Packet):
    """A hello, a welcome or a notice."""

    name = "Huygens greeting"
    fields_desc = [  # noqa: RUF012
        _bytes("key_id", 4),
        XIntField("session", 0),
        _bytes("nonce", NONCE_BYTES),
        _bytes("echo", NONCE_BYTES),
        _bytes("tag", TAG_BYTES),
    ]


class HuygensSealed(Packet):
    name = "Huygens sealed"
    fields_desc = [  # noqa: RUF012
        XIntField("session", 0),
        LongField("counter", 0),
        ByteField("part", 0),
        ByteField("parts", 1),
        XStrLenField(
            "piece",
            b"",
            length_from=lambda each: max(len(each.original) + 4 - wire.SEALED.size - TAG_BYTES, 0),
        ),
        _bytes("tag", TAG_BYTES),
    ]

    def mysummary(self) -> str:
        """No tag is checked, since that takes the key."""
        if self.parts != 1:
            return f"Huygens message: part {self.part + 1} of {self.parts}"
        try:
            return f"Huygens message: {type(messages.decode(self.piece)).__name__}"
        except wire.Rejected:
            return "Huygens message: unknown"


class HuygensPadded(Packet):
    name = "Huygens padded"
    fields_desc = [ShortField("length", 0)]  # noqa: RUF012

    def extract_padding(self, s: bytes) -> tuple[bytes, bytes]:
        return s[: self.length], s[self.length :]


for _port in ("sport", "dport"):
    bind_bottom_up(UDP, Huygens, **{_port: DEFAULT_PORT})
bind_layers(UDP, Huygens, sport=DEFAULT_PORT, dport=DEFAULT_PORT)
for _kind, _layer in (
    (DatagramKind.PROBE, HuygensProbe),
    (DatagramKind.NOTICE, HuygensGreeting),
    (DatagramKind.WELCOME, HuygensGreeting),
    (DatagramKind.HELLO, HuygensGreeting),
    (DatagramKind.SEALED, HuygensSealed),
    (DatagramKind.PADDED, HuygensPadded),
):
    bind_layers(Huygens, _layer, magic=wire.MAGIC, version=wire.VERSION, kind=_kind.value)
bind_layers(HuygensPadded, Huygens)
