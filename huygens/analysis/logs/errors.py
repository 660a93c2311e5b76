"""The error for what could be read in two ways."""


class Ambiguous(Exception):
    """Why a time cannot be read, and how to fix that. The caller adds the file."""

    def __init__(self, why: str, line: int = 0) -> None:
        super().__init__(why)
        self.line = line
