"""Finds which of a record's fields holds its time, and in which zone."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC

from huygens.analysis.logs.dates import DateReader
from huygens.analysis.logs.errors import Ambiguous
from huygens.analysis.logs.stamps import Stamp, StampReader
from huygens.analysis.logs.zones import ZONE

_UNIT = r"(_?([mun]?s|utc|local|millis|micros|nanos?|unix|epoch|iso))*"
_OWN = re.compile(rf"[@_]?(t|ts|(event_?|log_?)?(date_?)?time(_?stamp)?|asctime|date|epoch|instant){_UNIT}")
_CREATED = re.compile(rf"created(_at)?{_UNIT}")
_OTHER = re.compile(rf".*(time|timestamp|_ts|_at|_date|epoch){_UNIT}")
_NOT_OF_THE_RECORD = re.compile(r"expir|deadline|due|valid|next|until")
_ZONE_NAME = re.compile(r"tz|time_?zone|(utc|tz|zone)_?offset")
_WHOLE_NUMBER = re.compile(r"\s*\d+([.,]0+)?\s*")
_ZONE = re.compile(ZONE, re.ASCII)
_PLAIN = StampReader(UTC, DateReader())


def _plain(name: str) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", re.split(r"[(\[]|(?<=UTC)[-+]", name)[0].strip())
    return re.sub(r"[ -]", "_", words.lower())


def is_own_time(name: str) -> bool:
    """Whether it says that this is the record's own time, as `ts` and MongoDB's `t.$date` do."""
    return bool(_OWN.fullmatch(_plain(name.partition(".")[0])))


def is_time_name(name: str) -> bool:
    return is_own_time(name) or any(each.fullmatch(_plain(name)) for each in (_CREATED, _OTHER))


def looks_timed(value: str) -> bool:
    try:
        return bool(_PLAIN.read(value))
    except Ambiguous:
        return True


def choose(records: Iterable[Mapping[str, str]], *, is_table: bool) -> str | None:
    """A logger names its own stamp. The columns of a table are equals, so there any other time is a rival."""
    cells = [(name, value) for each in records for name, value in each.items() if value.strip()]
    timed = {name: value for name, value in cells if looks_timed(value)}
    if not (own := [each for each in timed if is_own_time(each)]):
        for name, value in cells:
            if is_own_time(name) and timed:
                raise Ambiguous(
                    f"{name!r} holds {value[:60]!r}, which is not a date and time. Choose with --time-field"
                )
    # A whole number may be an id or a size, unless its name says otherwise.
    likely = [
        name for name, value in timed.items() if is_time_name(name) or not _WHOLE_NUMBER.fullmatch(value)
    ]
    rivals = [
        each
        for each in likely
        if each in own
        or _CREATED.fullmatch(_plain(each))
        or (is_table and is_time_name(each) and not _NOT_OF_THE_RECORD.search(_plain(each)))
    ]
    candidates = rivals if own else likely or list(timed)
    if len(candidates) > 1:
        raise Ambiguous(f"both {candidates[0]!r} and {candidates[1]!r} hold a time. Choose with --time-field")
    if candidates and (not likely or _NOT_OF_THE_RECORD.search(_plain(candidates[0]))):
        raise Ambiguous(
            f"only {candidates[0]!r} may hold a time, but its name does not say so. Choose with --time-field"
        )
    return candidates[0] if candidates else None


def zone_field(record: Mapping[str, str]) -> str | None:
    """A field that gives the zone apart from the time."""
    for name, value in record.items():
        if _ZONE_NAME.fullmatch(plain := _plain(name)) or (
            plain in ("zone", "offset") and _ZONE.fullmatch(value)
        ):
            return name
    return None


def zone_in_name(name: str) -> str:
    """As in `Time (EDT)` and `time_utc`."""
    match = re.search(r"[(\[]([^])]+)[])]$|[_ ]([A-Za-z]+(?:[-+][\d:]+)?)$|[a-z](UTC|Utc)$", name)
    text = next(filter(None, match.groups())) if match else ""
    return next((each for each in (text, text.upper()) if _ZONE.fullmatch(each)), "")


def read(reader: StampReader, name: str, value: str, zone: str) -> Stamp | None:
    """None only if the field is blank."""
    if not (stamp := reader.read(value, zone)) and value.strip():
        raise Ambiguous(
            f"{name!r} holds {value[:60]!r}, which is not a calendar or epoch time. Check --time-field"
        )
    return stamp
