"""Reads lines of JSON, and the journal's JSON."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from huygens.analysis.logs import fields
from huygens.analysis.logs.formats import LABELS
from huygens.analysis.logs.stamps import Stamp, StampReader

Record = dict[str, Any]
_JOURNAL_TIMES = "_SOURCE_REALTIME_TIMESTAMP", "__REALTIME_TIMESTAMP"
_OPENING = re.compile(LABELS + r"[\x1e \t]*(?=\{)", re.ASCII)
_NANOSECONDS = {"epochSecond": "nanoOfSecond", "seconds": "nanos"}  # beside the seconds: Log4j, and protobuf
_MAX_DEPTH = 4
_decode_exactly = json.JSONDecoder(parse_float=str, parse_int=str).raw_decode  # a float would round the stamp


def parse(line: str) -> Record | None:
    if not (opening := _OPENING.match(line)):
        return None
    try:
        record: Record
        record, end = _decode_exactly(line, opening.end())
    except (ValueError, RecursionError):
        return None
    return None if line[end:].strip(" \t,") else record


def _flat(record: Record, depth: int = _MAX_DEPTH) -> dict[str, str]:
    found = {name: value for name, value in record.items() if isinstance(value, str)}
    for outer, value in record.items():
        if isinstance(value, dict) and depth:
            found |= {f"{outer}.{name}": inner for name, inner in _flat(value, depth - 1).items()}
    return found


def _dig(record: Record, name: str) -> Any:
    """Dots lead into nested objects."""
    if name in record:
        return record[name]
    outer, _, inner = name.partition(".")
    return _dig(record[outer], inner) if isinstance(record.get(outer), dict) else None


def _own_fields(record: Record) -> dict[str, str]:
    return {name: value for name, value in _flat(record).items() if fields.is_own_time(name)}


def names_its_time(record: Record) -> bool:
    return _JOURNAL_TIMES[1] in record or any(map(fields.looks_timed, _own_fields(record).values()))


class RecordReader:
    def __init__(self, reader: StampReader, field: str | None) -> None:
        self._reader, self._given = reader, field
        self._zone = fields.zone_in_name(field or "")
        self.field, self.name = field, "json"

    def choose(self, sample: Iterable[Record]) -> None:
        """By the first record that names its own time, or else by them all."""
        records = [each for each in sample if _JOURNAL_TIMES[1] not in each]
        named = list(filter(names_its_time, records))
        flat = list(map(_flat, named[:1] or records))
        self.field = self._given or fields.choose(flat, is_table=False)
        self._zone = fields.zone_in_name(self.field or "")
        self.name = (
            f"json, field {self.field!r}" if self.field else "json" if records else "json of the journal"
        )

    def quick_reader(self) -> Callable[[str], Stamp | None] | None:
        """Decodes only the time of a plain record. What it gives no stamp for needs `read`."""
        if not self.field or not re.fullmatch(r"@?[a-zA-Z]\w*", self.field):
            return None
        names = {"time": self.field, "journal": _JOURNAL_TIMES[1]}
        kind = msgspec.defstruct("Timed", [("time", Any), ("journal", None, None)], rename=names, gc=False)
        decode, read, zone = msgspec.json.Decoder(kind, float_hook=str).decode, self._reader.read, self._zone

        def quick(line: str) -> Stamp | None:
            try:
                return read(str(decode(line).time), zone)  # type: ignore[attr-defined]
            except (ValueError, RecursionError):
                return None

        return quick

    def read(self, record: Record, line: str) -> tuple[Stamp | None, str]:
        """Its time, and its text."""
        if _JOURNAL_TIMES[1] in record:
            name = next((each for each in (self._given, *_JOURNAL_TIMES) if each and each in record), "")
            stamp = self._reader.read(str(record[name]))
            return stamp, _journal_text(record) if stamp else line
        name, value = self.field or "", _dig(record, self.field) if self.field else None
        if value is None and not self._given:  # from another logger in the same file
            own = {name: each for name, each in _own_fields(record).items() if fields.looks_timed(each)}
            name = fields.choose([own], is_table=False) or ""
            value = own.get(name)
        if value is None:
            return None, line
        outer, _, inner = name.rpartition(".")
        if (
            inner in _NANOSECONDS
            and str(nanoseconds := _dig(record, f"{outer}.{_NANOSECONDS[inner]}")).isdecimal()
        ):
            value = f"{value}.{nanoseconds:0>9}"
        return fields.read(self._reader, name, str(value), self._zone), line


def _journal_text(record: dict[str, Any]) -> str:
    message = record.get("MESSAGE")
    if isinstance(message, list):  # the bytes of what is not UTF-8, or several values
        is_bytes = all(
            isinstance(each, str) and re.fullmatch(r"1?\d?\d|2[0-4]\d|25[0-5]", each, re.ASCII)
            for each in message
        )
        message = (
            bytes(map(int, message)).decode(errors="backslashreplace")
            if is_bytes
            else "\n".join(map(str, message))
        )
    who, pid = record.get("SYSLOG_IDENTIFIER") or record.get("_COMM"), record.get("_PID")
    prefix = f"{who}[{pid}]: " if who and pid else f"{who}: " if who else ""
    return prefix + ("(no message; export with journalctl --all)" if message is None else str(message))
