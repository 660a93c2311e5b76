"""Sets up a log that suits the journal or a terminal, and that can neither flood nor block."""

import atexit
import logging
import os
import signal
import sys
import time

from huygensd.host.log_queue import LogQueue
from huygensd.host.tuning import HOST

_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}  # syslog's
# Steps of the clock, jumps of mesh time and deletions of history must never be missing from the log.
_NEVER_LIMITED = "huygensd.clock.steer", "huygensd.clock.publisher", "huygensd.storage.retention"


def _is_essential(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR or record.name in _NEVER_LIMITED


class RateLimit(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._allowed, self._counted, self._left_out = float(HOST.log_burst_lines), time.monotonic(), 0

    def filter(self, record: logging.LogRecord) -> bool:
        now = time.monotonic()
        regained, self._counted = (now - self._counted) * HOST.log_lines_per_s, now
        self._allowed = min(self._allowed + regained, HOST.log_burst_lines)
        if not _is_essential(record):
            if self._allowed < 1:
                self._left_out += 1
                return False
            self._allowed -= 1
        if self._left_out:
            record.msg = f"{record.getMessage()} ({self._left_out} earlier lines were left out)"
            record.args = None
            self._left_out = 0
        return True


class _ForJournal(logging.Formatter):
    """The journal adds its own times, and reads a priority from the start of each line."""

    def format(self, record: logging.LogRecord) -> str:
        priority = _PRIORITIES.get(record.levelno, 2)
        return "\n".join(f"<{priority}>{line}" for line in super().format(record).splitlines())


class _Handler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.queue = LogQueue(2, self._describe_loss)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.queue.put(self.format(record) + "\n", is_essential=_is_essential(record))
        except Exception:
            self.handleError(record)

    def _describe_loss(self, count: int) -> str:
        words = "%d lines were lost here, because the log was full or closed"
        return self.format(logging.LogRecord(__name__, logging.WARNING, "", 0, words, (count,), None)) + "\n"


def _goes_to_journal() -> bool:
    """The variable is inherited by programs whose output goes elsewhere, so it names the stream."""
    stream = os.fstat(2)
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"


def _open_standard_streams() -> None:
    """If one is closed, the next file or socket would get its number, and the log would be written there."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def set_up() -> None:
    _open_standard_streams()
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # `stty tostop` would suspend a daemon in the background
    handler = _Handler()
    handler.setFormatter(
        _ForJournal() if _goes_to_journal() else logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    )
    handler.addFilter(RateLimit())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    sys.stderr = handler.queue  # for start-up errors, warnings and tracebacks
    atexit.register(handler.queue.drain, HOST.log_exit_wait_s)
