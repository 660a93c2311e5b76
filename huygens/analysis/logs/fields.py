"""Finds which of a record's fields holds its time."""

import re
from typing import Any

from huygens.analysis.logs.stamps import Ambiguous, Stamp, StampReader

_NAMES = re.compile(
    r"[@_]?(t|ts|(event_?|log_?)?(date_?)?time(_?stamp)?|asctime|date|created(_at)?|epoch)(_?([mun]?s|utc))?"
)
_PLAIN = StampReader(None, None)


def is_time_name(name: str) -> bool:
    return bool(_NAMES.fullmatch(name.partition("(")[0].strip().lower().replace(" ", "_")))


def looks_timed(value: str) -> bool:
    try:
        return bool(_PLAIN.read(value))
    except Ambiguous:
        return True


def choose(values: dict[str, Any]) -> str | None:
    timed = [name for name, value in values.items() if isinstance(value, str) and looks_timed(value)]
    named = [name for name in timed if is_time_name(name)] or timed
    if len(named) > 1:
        raise Ambiguous(f"both {named[0]!r} and {named[1]!r} hold a time. Choose with --time-field")
    return named[0] if named else None


def read(reader: StampReader, name: str, value: str) -> Stamp | None:
    """None only if the field is blank."""
    if not (stamp := reader.read(value)) and value.strip():
        raise Ambiguous(
            f"{name!r} holds {value[:60]!r}, which is not a calendar or epoch time. Check --time-field"
        )
    return stamp
