"""Sets up a log that suits the journal or a terminal, and that cannot flood either."""

import logging
import os
import sys
import time

BURST = 100
_LINES_PER_S = 0.2  # once the burst is spent
_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}  # syslog's


class RateLimit(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._allowed, self._counted, self._left_out = float(BURST), time.monotonic(), 0

    def filter(self, record: logging.LogRecord) -> bool:
        now = time.monotonic()
        self._allowed, self._counted = min(self._allowed + (now - self._counted) * _LINES_PER_S, BURST), now
        # What was done to the clock is rare, and must never be missing from the record.
        if self._allowed < 1 and record.levelno < logging.ERROR and record.name != "huygensd.helm":
            self._left_out += 1
            return False
        self._allowed = max(self._allowed - 1, 0)
        if self._left_out:
            record.msg, record.args = (
                f"{record.getMessage()} ({self._left_out} earlier lines were left out)",
                None,
            )
            self._left_out = 0
        return True


class _ForJournal(logging.Formatter):
    """The journal adds its own times, and reads a priority from the start of each line."""

    def format(self, record: logging.LogRecord) -> str:
        priority = _PRIORITIES.get(record.levelno, 2)
        return "\n".join(f"<{priority}>{line}" for line in super().format(record).splitlines())


def _goes_to_journal() -> bool:
    """The variable is inherited by programs whose output goes elsewhere, so it names the stream."""
    try:
        stream = os.fstat(2)
    except OSError:
        return False
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"


def set_up() -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        _ForJournal() if _goes_to_journal() else logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    )
    handler.addFilter(RateLimit())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
