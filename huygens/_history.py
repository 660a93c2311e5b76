"""The records of a host's history, and the hash chain over them. See docs/reference/formats.md."""

import hashlib
import re
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from huygens._types import NAME_PATTERN

VERSION = 1
NO_HASH = "0" * 64
MAX_LINE_BYTES = 4096
FILE_NAME = re.compile(r"([0-9]{8,12})-([0-9]{4}-[0-9]{2}-[0-9]{2})\.history(.*)")

_Name = Annotated[str, Meta(pattern=NAME_PATTERN)]
_Word = Annotated[str, Meta(pattern=r"\A[a-z0-9_-]{0,64}\Z")]
_Signed = Annotated[int, Meta(ge=-(1 << 62), le=1 << 62)]
_Whole = Annotated[int, Meta(ge=0, le=1 << 62)]


class Header(msgspec.Struct, frozen=True, tag="header"):
    """The first record of every file."""

    version: int
    host: _Name
    boot_id: _Word
    chain: _Word  # chosen at random when a history begins
    number: _Whole
    date: Annotated[str, Meta(pattern=r"\A[0-9]{4}-[0-9]{2}-[0-9]{2}\Z")]  # by the system clock
    previous: Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    why: _Word  # "start", "day", "step" of the clock to another date, or "resume" after a failure to write


class Context(msgspec.Struct, frozen=True, tag="context"):
    """Applies to the records after it."""

    timescale: _Word | None = None
    reference: _Name | None = None
    mode: _Word = ""


class Stop(msgspec.Struct, frozen=True, tag="stop"):
    pass


class Stretch(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """An interval of the system clock in which the offset changed linearly, within the bound."""

    system_ns: _Whole
    span_ns: _Whole
    state: Literal["synced", "holdover", "unsynced", "starting"]
    offset_ns: _Signed = 0
    gain_ns: _Signed = 0
    bound_ns: _Whole = 0  # of mesh time, at its widest
    uncertainty_ns: _Whole = 0  # how far the offset deviated from the straight line
    utc_bound_ns: _Whole | None = None  # of mesh time
    step_ns: _Signed = 0  # by which the system clock jumped

    @property
    def mesh_span(self) -> tuple[int, int]:
        start_ns = self.system_ns + self.offset_ns
        return start_ns, start_ns + max(self.span_ns + self.gain_ns, 0)


Record = Header | Context | Stop | Stretch
_decode_array = msgspec.json.Decoder(Stretch).decode
_decode_object = msgspec.json.Decoder(Header | Context | Stop).decode


def link(previous: str, body: bytes) -> str:
    return hashlib.sha256(previous.encode() + body).hexdigest()


def line(previous: str, record: Record) -> tuple[str, bytes]:
    """The record's hash, and its line."""
    digest = link(previous, body := msgspec.json.encode(record))
    return digest, b"%b %b\n" % (digest.encode(), body)


def parse(data: bytes) -> tuple[str, bytes, Record | None]:
    """A line's hash and body, unchecked, and its record if it has one."""
    digest, body = data[:64].decode("latin-1"), data[65:].rstrip(b"\r\n")
    try:
        decode = _decode_array if body.startswith(b"[") else _decode_object
        record: Record | None = decode(body) if data[64:65] == b" " else None
    except (msgspec.DecodeError, ValueError, RecursionError):
        record = None
    return digest, body, record
