"""The header that users put in their own messages. See docs/reference/formats.md."""

import math
import struct

from huygens._types import Elapsed, State, Time

_LAYOUT = struct.Struct("!2sBBIQqQ")  # magic, version, usable, error, timescale, instant, bound
_MAGIC, _VERSION = b"Hs", 1
STAMP_SIZE = _LAYOUT.size


def pack(now: Time | None) -> bytes:
    if now is None or now.state == State.UNSYNCED:
        return _LAYOUT.pack(_MAGIC, _VERSION, False, 0, 0, 0, 0)
    error_ns = min(now.error_ns, 0xFFFFFFFF)
    return _LAYOUT.pack(_MAGIC, _VERSION, True, error_ns, int(now.timescale, 16), now.ns, now.bound_ns)


def elapsed(header: bytes | bytearray | memoryview, now: Time | None) -> Elapsed | None:
    if memoryview(header).nbytes != STAMP_SIZE or now is None or now.state == State.UNSYNCED:
        return None
    magic, version, usable, error_ns, timescale, ns, bound_ns = _LAYOUT.unpack(header)
    if (magic, version, usable, timescale) != (_MAGIC, _VERSION, True, int(now.timescale, 16)):
        return None
    return Elapsed(now.ns - ns, round(math.hypot(error_ns, now.error_ns)), bound_ns + now.bound_ns)
