"""What one of the doctor's checks found."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    check: str
    level: Literal["ok", "warning", "problem", "unknown"]
    detail: str
    fix: str | None = None

    def to_json(self) -> dict[str, str | None]:
        return {"check": self.check, "level": self.level, "detail": self.detail, "mend": self.fix}


def from_line(check: str, level: Literal["warning", "problem"], line: str) -> Finding:
    """The daemon words a problem as its cause, a colon, and its mend."""
    detail, colon, mend = line.rpartition(": ")
    if not colon:
        return Finding(check, level, line, "see docs/configuration.md")
    return Finding(check, level, detail, mend)
