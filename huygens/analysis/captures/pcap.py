"""Reads pcap and pcapng, and writes pcapng.

scapy's readers would serve, but they truncate packets at 64 kB, ignore an interface's offset in time, and do
not report a truncated file.
"""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from huygens._units import SECOND
from huygens.analysis.files import Damaged, InputError, reading

_SECTION = b"\n\r\r\n"
_PCAP = {b"\xd4\xc3\xb2\xa1": ("<", 1000), b"\xa1\xb2\xc3\xd4": (">", 1000)}
_PCAP |= {b"\x4d\x3c\xb2\xa1": ("<", 1), b"\xa1\xb2\x3c\x4d": (">", 1)}
_ORDERS = {b"\x4d\x3c\x2b\x1a": "<", b"\x1a\x2b\x3c\x4d": ">"}
_INTERFACE, _PACKET, _UNTIMED = 1, 6, 3
_NAME, _RESOLUTION, _TIME_OFFSET = 2, 9, 14
_MAX_BLOCK_BYTES = 16 << 20
_LATEST_NS = 1 << 62


class Frame(NamedTuple):
    ns: int
    link: int  # the type of its first header
    length: int  # on the wire
    data: bytes


def _exactly(file: IO[bytes], count: int) -> bytes:
    if not 0 <= count <= _MAX_BLOCK_BYTES or len(data := file.read(count)) < count:
        raise Damaged
    return data


class CaptureFile:
    def __init__(self, path: Path) -> None:
        self.path, self.resolution_ns, self.is_truncated, self.position = path, 1, False, 0

    def frames(self) -> Iterator[Frame]:
        with reading(self.path) as (file, raw_file):
            magic = file.read(4)
            if not magic:
                raise InputError(f"{self.path}: it is empty")
            if magic != _SECTION and magic not in _PCAP:
                raise InputError(f"{self.path}: it is neither pcap nor pcapng. Capture with tcpdump -w FILE")
            frames = self._pcapng(file) if magic == _SECTION else self._pcap(file, *_PCAP[magic])
            try:
                for count, frame in enumerate(frames):
                    if not 0 <= frame.ns < _LATEST_NS:
                        raise Damaged
                    if count % 10_000 == 0 and raw_file.seekable():
                        self.position = raw_file.tell()
                    yield frame
            except (Damaged, struct.error, LookupError):
                self.is_truncated = True

    def _pcap(self, file: IO[bytes], order: str, unit_ns: int) -> Iterator[Frame]:
        link = struct.unpack(f"{order}16xI", _exactly(file, 20))[0] & 0xFFFF
        unpack = struct.Struct(f"{order}4I").unpack
        self.resolution_ns = unit_ns
        while head := file.read(16):
            seconds, units, kept, length = unpack(head)
            yield Frame(seconds * SECOND + units * unit_ns, link, length, _exactly(file, kept))

    def _pcapng(self, file: IO[bytes]) -> Iterator[Frame]:
        order, kind = "<", _SECTION
        interfaces: list[tuple[int, int, int]] = []
        while kind:
            head = _exactly(file, 8)
            if kind == _SECTION:
                order, interfaces = _ORDERS[head[4:]], []
            number, size, first = struct.unpack(f"{order}3I", kind + head)
            body = _exactly(file, size - 12)
            if number == _PACKET:
                link, per_second, offset_ns = interfaces[first]
                high, low, kept, length = struct.unpack_from(f"{order}4I", body)
                ns = (high << 32 | low) * SECOND // per_second + offset_ns
                yield Frame(ns, link, length, body[16 : 16 + kept])
            elif number == _INTERFACE:
                interfaces.append(self._interface(order, head[4:] + body[:-4]))
            elif number == _UNTIMED:
                raise InputError(f"{self.path}: its packets have no timestamps")
            kind = file.read(4)

    def _interface(self, order: str, body: bytes) -> tuple[int, int, int]:
        per_second, offset_s, place = 10**6, 0, 8
        while place + 4 <= len(body):
            code, size = struct.unpack_from(f"{order}HH", body, place)
            if code == _RESOLUTION:
                per_second = (2 if body[place + 4] & 128 else 10) ** (body[place + 4] & 127)
            elif code == _TIME_OFFSET:
                (offset_s,) = struct.unpack_from(f"{order}q", body, place + 4)
            place += 4 + size + -size % 4
        self.resolution_ns = max(self.resolution_ns, -(-SECOND // per_second))
        return struct.unpack_from(f"{order}H", body)[0], per_second, offset_s * SECOND


class Writer:
    """Gives each host an interface of its name, for each type of link, with nanosecond stamps."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._interfaces: dict[tuple[str, int], int] = {}
        self._block(int.from_bytes(_SECTION), struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1))

    def _block(self, kind: int, body: bytes) -> None:
        size = struct.pack("<I", 12 + len(body) + -len(body) % 4)
        self._file.write(struct.pack("<I", kind) + size + body + bytes(-len(body) % 4) + size)

    def declare(self, host: str, link: int) -> None:
        self._interfaces[host, link], name = len(self._interfaces), host.encode(errors="replace")[:1000]
        options = struct.pack("<HH", _NAME, len(name)) + name + bytes(-len(name) % 4)
        options += struct.pack("<HHB7x", _RESOLUTION, 1, 9)
        self._block(_INTERFACE, struct.pack("<HHI", link, 0, 0) + options)

    def write(self, host: str, frame: Frame) -> None:
        high, low = divmod(max(frame.ns, 0), 1 << 32)
        head = self._interfaces[host, frame.link], high, low, len(frame.data), frame.length
        self._block(_PACKET, struct.pack("<5I", *head) + frame.data)
