"""Decodes replies to delay and membership queries."""

import dataclasses
import zlib
from typing import Literal, NamedTuple, TypeVar

import msgspec

from huygens._errors import Unavailable
from huygens._types import Delay, HostClock, State
from huygens.core.protocol.messages import ClockSummary, Member, Name, Path, Span, Whole

MAX_BYTES = 256 << 20
_T = TypeVar("_T")


def _decode(data: bytes, kind: type[_T], *, compressed: bool = False) -> _T:
    try:
        return msgspec.msgpack.decode(
            zlib.decompressobj().decompress(data, MAX_BYTES) if compressed else data, type=kind
        )
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, zlib.error):
        raise Unavailable("another host sent an answer that cannot be read") from None


def read_path(data: bytes) -> Delay:
    return _decode(data, Path).as_delay()


def read_hosts(data: bytes) -> tuple[int, list[str]]:
    """The members' digest, and their names."""
    return _decode(data, tuple[Whole, list[Name]], compressed=True)


class MemberRow(NamedTuple):
    member: Member
    age_ns: Span  # of its last report
    is_heard: bool
    clock_summary: ClockSummary | None


def read_members(data: bytes) -> list[MemberRow]:
    return _decode(data, list[MemberRow], compressed=True)


def read_clocks(data: bytes) -> list[HostClock]:
    rows = _decode(
        data,
        list[tuple[Name, Span, Literal["", "silent", "stopped"], ClockSummary | None, Span]],
        compressed=True,
    )
    return [
        HostClock(
            name, clock_summary.state, clock_summary.offset_ns, clock_summary.error_ns, bound_ns, age_ns
        )
        if clock_summary and not absence
        else HostClock(name, absence or State.STARTING, None, None, None, age_ns)
        for name, age_ns, absence, clock_summary, bound_ns in rows
    ]


def read_paths(data: bytes) -> list[Delay]:
    """A path's figures are its receiver's. Its sender's are used only if the receiver is not reporting."""
    reports = _decode(data, list[tuple[Name, Span, bytes]], compressed=True)
    reporting = {name for name, _, _ in reports}
    delays = [
        dataclasses.replace(path.as_delay(), age_ns=path.age_ns + age_ns)
        for name, age_ns, paths in reports
        for path in _decode(paths, list[Path])
        if path.dst == name or path.dst not in reporting
    ]
    return sorted(delays, key=lambda delay: (delay.src, delay.dst, delay.network))
