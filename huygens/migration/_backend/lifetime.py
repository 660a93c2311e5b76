"""Whether a generation still runs, and what in it this rank waits for."""

import re
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from huygens.migration._errors import Interrupted


class Lifetime:
    def __init__(self, on_failure: Callable[[str], None]) -> None:
        self.lock = threading.RLock()
        self.is_over = False
        self.has_interrupted = False  # so the trainer lacks some collective's result
        self.ignores_waits = False  # while torch's wrappers are cleaned up
        self.interruption: Callable[[], BaseException] = Interrupted
        self.on_end: list[Callable[[], None]] = []
        self._on_failure = on_failure
        self._pending: dict[object, tuple[str, float, Callable[[], None]]] = {}
        self._waited_s, self._marked_at = 0.0, 0.0

    def interrupt(self) -> NoReturn:
        self.has_interrupted = True
        raise self.interruption()

    def check(self) -> None:
        if self.is_over:
            self.interrupt()

    def begin(self, task: object, name: str, abandon: Callable[[], None]) -> None:
        with self.lock:
            self.check()
            self._marked_at = time.monotonic()
            self._pending[task] = name, self._marked_at, abandon

    def finish(self, task: object) -> bool:
        """False if it has been abandoned. Call it with the lock held, and write no result unless true."""
        before, self._marked_at = self._marked_at, time.monotonic()
        self._waited_s += self._marked_at - before
        return self._pending.pop(task, None) is not None

    def oldest(self) -> tuple[str, float] | None:
        """The name of the longest wait, and when it began."""
        with self.lock:
            return next(((name, since) for name, since, _ in self._pending.values()), None)

    def take_waited_s(self) -> float:
        """From the latest start to each end. So a collective that overlaps with compute counts little."""
        waited_s, self._waited_s = self._waited_s, 0.0
        return waited_s

    def fail(self, error: BaseException) -> None:
        if not self.is_over:
            self._on_failure(
                re.sub(r"^\[.*?\] |(\. This is typically|\n).*", "", str(error), flags=re.DOTALL)
            )
        self.end()

    def end(self) -> None:
        """Any thread may call it. It returns at once, and so does every wait."""
        with self.lock:
            if self.is_over:
                return
            self.is_over, pending, self._pending = True, self._pending, {}
            self.has_interrupted |= bool(pending)
        for each in [*self.on_end, *(abandon for _, _, abandon in pending.values())]:
            each()
