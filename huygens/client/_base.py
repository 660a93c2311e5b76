"""What both clients share: the calls that only read the shared page."""

import math
import os
import time
from collections.abc import Iterator
from typing import SupportsIndex

from huygens._errors import HuygensError, NotPermitted, NotSynced, Timeout
from huygens._types import Elapsed, State, Time
from huygens._units import SECOND
from huygens.client import _stamp
from huygens.linux import run_dir as run_directory
from huygens.linux.page_reader import PageReader

_POLL_S = 0.02


def _deadline(timeout: float | None) -> float:
    if timeout is not None and math.isnan(timeout):
        raise ValueError("timeout must be a number of seconds, or None")
    return time.monotonic() + (math.inf if timeout is None else timeout)


class BaseClient(PageReader):
    def __init__(self, run_dir: str | os.PathLike[str] | None = None) -> None:
        """Uses `run_dir`, else $HUYGENS_RUN_DIR, else /run/huygens. No daemon has to be running yet."""
        chosen = os.fspath(run_dir or os.environ.get("HUYGENS_RUN_DIR") or run_directory.DEFAULT)
        super().__init__(os.path.abspath(chosen))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._run_dir!r})"

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return type(self), (self._run_dir,)

    def close(self) -> None:
        """Unmaps the page. A later call maps it again."""
        self._release()

    def stamp(self) -> bytes:
        """STAMP_SIZE bytes that say when now is, to put in a message of your own."""
        return _stamp.pack(self._now_or_none())

    def since(self, header: bytes | bytearray | memoryview) -> Elapsed | None:
        """The time since any host made this stamp; None if the two clocks cannot be compared."""
        return _stamp.elapsed(header, self._now_or_none())

    def _now_or_none(self) -> Time | None:
        try:
            return self.now()
        except HuygensError:
            return None

    def _pauses_until_past(self, instant: int | Time, timeout: float | None) -> Iterator[float]:
        deadline, now = _deadline(timeout), self.now()
        if isinstance(instant, Time):
            if instant.state == State.UNSYNCED:
                raise NotSynced("that time was read while the host was unsynced")
            instant_ns, timescale = instant.latest_ns, instant.timescale
        elif isinstance(instant, SupportsIndex):
            instant_ns, timescale = int(instant), now.timescale
        else:
            raise ValueError("the instant must be a Time, or mesh time in nanoseconds as an int")
        while now.state != State.UNSYNCED and now.timescale == timescale:
            if now.earliest_ns > instant_ns:
                return
            if (left := deadline - time.monotonic()) <= 0:
                raise Timeout(f"the instant has not surely passed after {timeout:g} s")
            yield min(min(instant_ns - now.earliest_ns + 1, SECOND) / SECOND, _POLL_S, left)
            now = self.now()
        if now.state == State.UNSYNCED:
            raise NotSynced("this host has no mesh time that can be trusted. `huygens status` says why.")
        raise NotSynced(f"the instant is on timescale {timescale}, and this host is on {now.timescale}")

    def _pauses_until_synced(self, timeout: float | None) -> Iterator[float]:
        deadline = _deadline(timeout)
        while True:
            try:
                if (state := self.now().state) == State.SYNCED:
                    return
                why = f"this host's state is {state}. `huygens status` says why."
            except NotPermitted:
                raise
            except HuygensError as error:
                why = str(error)
            if (left := deadline - time.monotonic()) <= 0:
                raise Timeout(f"not synced after {timeout:g} s: {why}")
            yield min(_POLL_S, left)
