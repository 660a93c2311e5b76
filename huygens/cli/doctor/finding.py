"""What one of the doctor's checks found."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    check: str
    level: Literal["ok", "warning", "problem", "unknown"]
    detail: str
    mend: str | None = None


def from_line(check: str, level: Literal["warning", "problem"], line: str) -> Finding:
    """The daemon words a problem as its cause, a colon, and its mend."""
    detail, colon, mend = line.rpartition(": ")
    return (
        Finding(check, level, detail, mend)
        if colon
        else Finding(check, level, line, "see docs/configuration.md")
    )
