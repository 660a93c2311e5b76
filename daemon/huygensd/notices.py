"""What the daemon's own parts have to tell the operator. The core keeps its own."""


class Notices:
    def __init__(self, mode: str) -> None:
        self.mode = mode  # the one in force: a reference observes, whatever is configured
        self.problems: dict[str, str] = {}
        self.notes: dict[str, str] = {}

    def set(self, subject: str, problem: str | None = None, note: str | None = None) -> None:
        """Replaces all that was said of the subject."""
        for lines, line in ((self.problems, problem), (self.notes, note)):
            if line:
                lines[subject] = line
            else:
                lines.pop(subject, None)
