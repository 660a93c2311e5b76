"""Units of time, and the parsing and formatting of durations and of lists of names."""

import re
from collections.abc import Iterable
from decimal import Decimal

US = 1_000
MS = 1_000_000
SECOND = 1_000_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
TOLERANCE = 500e-6  # the kernel's limit on how far a clock's rate is from the truth

_SUFFIXES = {"ns": 1, "us": US, "\u00b5s": US, "\u03bcs": US, "ms": MS, "s": SECOND, "m": MINUTE}
_SUFFIXES |= {"min": MINUTE, "h": HOUR, "d": DAY}
_SHOWN = [("ns", 1, 999.5), ("us", US, 999.5), ("ms", MS, 999.5), ("s", SECOND, 120), ("min", MINUTE, 120)]


def parse_duration_ns(text: str) -> int | None:
    """Reads "2us" or "1.5 h"; None if the text is no duration."""
    match = re.fullmatch(r"\s*([0-9]{1,18}(?:\.[0-9]{1,18})?)\s*(\S+)\s*", text)
    if not match or match[2] not in _SUFFIXES:
        return None
    return int(Decimal(match[1]) * _SUFFIXES[match[2]])


def format_duration(ns: float | None, *, signed: bool = False) -> str:
    """Three significant digits, in a suitable unit."""
    if ns is None:
        return "-"
    name, size = next(((n, s) for n, s, limit in _SHOWN if abs(ns) < s * limit), ("h", HOUR))
    value = ns / size
    digits = 0 if size == 1 or abs(value) >= 99.95 else 1 if abs(value) >= 9.995 else 2
    return f"{value:{'+' if signed else ''}.{digits}f} {name}"


def some(names: Iterable[str], limit: int = 4) -> str:
    unique = sorted(set(names))
    return ", ".join(unique[:limit]) + (f" and {len(unique) - limit} more" if len(unique) > limit else "")
