"""Finds the transport header in a frame. A full dissection would take a hundred times as long."""

from typing import NamedTuple

ICMP, TCP, UDP, ICMPV6 = 1, 6, 17, 58
IPV4, IPV6, PTP = 0x0800, 0x86DD, 0x88F7
_TAGS = 0x8100, 0x88A8, 0x9100
# Where each type of link has its protocol number, if it has one, and where its header ends.
LINKS: dict[int, tuple[int | None, int]] = {
    1: (12, 14),
    113: (14, 16),
    276: (0, 20),
    0: (None, 4),
    108: (None, 4),
}
LINKS |= dict.fromkeys((12, 101, 228, 229), (None, 0))
_PACKET_TYPES, _OUTGOING = {113: 1, 276: 10}, 4
_EXTENSIONS, _FRAGMENT = (0, 43, 60), 44


class TransportHeader(NamedTuple):
    addresses: bytes  # the source, then the destination
    protocol: int
    start: int
    length: int  # on the wire
    identification: bytes


def network_layer(link: int, data: bytes) -> tuple[int, int]:
    """Its EtherType, and where it starts."""
    place, start = LINKS.get(link, (0, len(data)))
    if start >= len(data):
        return 0, start
    if place is None:
        return {4: IPV4, 6: IPV6}.get(data[start] >> 4, 0), start
    kind = int.from_bytes(data[place : place + 2])
    while kind in _TAGS:
        kind, start = int.from_bytes(data[start + 2 : start + 4]), start + 4
    return kind, start


def is_outgoing(link: int, data: bytes) -> bool | None:
    """Only `-i any` records whether the host itself sent a packet."""
    place = _PACKET_TYPES.get(link)
    return None if place is None else data[place] == _OUTGOING


def is_group(address: bytes) -> bool:
    """Multicast, or what is most likely a broadcast."""
    return address[0] == 0xFF if len(address) == 16 else address[0] >= 224 or address[3] == 0xFF


def transport(link: int, data: bytes, length: int) -> TransportHeader | None:
    """A packet that is yet to be segmented may give its length as 0. Only a first fragment has a header."""
    kind, at = network_layer(link, data)
    if kind == IPV4 and len(data) >= at + 20:
        if (data[at + 6] & 0x1F) or data[at + 7]:
            return None
        start, end = at + (data[at] & 15) * 4, at + (int.from_bytes(data[at + 2 : at + 4]) or length - at)
        return TransportHeader(
            data[at + 12 : at + 20], data[at + 9], start, end - start, data[at + 4 : at + 6]
        )
    if kind == IPV6 and len(data) >= at + 40:
        protocol, start = data[at + 6], at + 40
        end = start + (int.from_bytes(data[at + 4 : at + 6]) or length - start)
        while protocol in (*_EXTENSIONS, _FRAGMENT) and len(data) >= start + 8:
            if protocol == _FRAGMENT and int.from_bytes(data[start + 2 : start + 4]) >> 3:
                return None
            protocol, start = data[start], start + 8 + 8 * data[start + 1] * (protocol != _FRAGMENT)
        return TransportHeader(data[at + 8 : at + 40], protocol, start, end - start, b"")
    return None
