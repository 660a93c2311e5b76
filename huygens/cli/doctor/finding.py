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
        """The fix has the key "mend", which scripts rely on."""
        return {"check": self.check, "level": self.level, "detail": self.detail, "mend": self.fix}


def from_line(check: str, level: Literal["warning", "problem"], line: str) -> Finding:
    """The daemon writes a problem as its cause, a colon, and its fix."""
    detail, colon, fix = line.rpartition(": ")
    if not colon:
        return Finding(check, level, line, "see docs/reference/configuration.md")
    return Finding(check, level, detail, fix)
