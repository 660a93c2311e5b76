"""What `ethtool` shows of a network interface. Reading it needs no privilege."""

import ctypes
import fcntl
import socket
import struct
from typing import NamedTuple

_SIOCETHTOOL = 0x8946
_GDRVINFO, _GCOALESCE, _GSTRINGS, _GSSET_INFO, _GFEATURES, _GET_TS_INFO = 0x3, 0xE, 0x1B, 0x37, 0x3A, 0x41
_FEATURE_NAMES = 4  # ETH_SS_FEATURES


class StampInfo(NamedTuple):
    flags: int  # SOF_TIMESTAMPING_*
    clock: int  # negative if there is none
    transmit_types: int  # a bit for each
    receive_filters: int


class Moderation(NamedTuple):
    """Of receive interrupts."""

    microseconds: int
    is_adaptive: bool


def ioctl(name: str, request: int, data: bytes) -> bytes:
    buffer = ctypes.create_string_buffer(data, len(data))
    ifreq = struct.pack("16sP", name.encode(), ctypes.addressof(buffer)).ljust(40, b"\0")
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        fcntl.ioctl(sock, request, ifreq)
    return buffer.raw


def _ask(name: str, answer_layout: str, *question: int) -> tuple[int, ...]:
    data = struct.pack(f"={len(question)}I", *question).ljust(struct.calcsize(answer_layout), b"\0")
    return struct.unpack(answer_layout, ioctl(name, _SIOCETHTOOL, data))


def _strings(data: bytes) -> list[str]:
    return [each.partition(b"\0")[0].decode(errors="replace") for (each,) in struct.iter_unpack("32s", data)]


def stamp_info(name: str) -> StampInfo:
    return StampInfo._make(_ask(name, "=4xIiI12xI12x", _GET_TS_INFO))


def moderation(name: str) -> Moderation:
    microseconds, is_adaptive = _ask(name, "=4xI32xI48x", _GCOALESCE)
    return Moderation(microseconds, bool(is_adaptive))


def driver(name: str) -> str:
    return _strings(ioctl(name, _SIOCETHTOOL, struct.pack("=I192x", _GDRVINFO))[4:36])[0]


def active_features(name: str) -> set[str]:
    (count,) = _ask(
        name, "=16xI", _GSSET_INFO, 0, *struct.unpack("=II", struct.pack("=Q", 1 << _FEATURE_NAMES))
    )
    names = ioctl(name, _SIOCETHTOOL, struct.pack(f"=III{32 * count}x", _GSTRINGS, _FEATURE_NAMES, count))
    blocks = -(-count // 32)
    active = _ask(name, "=8x" + "8xI4x" * blocks, _GFEATURES, blocks)
    return {each for bit, each in enumerate(_strings(names[12:])) if active[bit // 32] >> bit % 32 & 1}
