"""Reads mesh time from the shared page, and turns failures into exceptions."""

import errno
import os

from huygens._errors import AmbiguousTime, HuygensError, NotPermitted, NotRunning, NotSynced, OutOfRange
from huygens._types import State, Time
from huygens.linux import _native
from huygens.linux.run_dir import PAGE, boot_id

_native.register_types(Time, State.SYNCED, State.HOLDOVER, State.UNSYNCED)


def not_running(run_dir: str) -> NotRunning:
    return NotRunning(
        f"no huygensd is running with run_dir {run_dir}. Start it, or set HUYGENS_RUN_DIR to its `run_dir`."
    )


class PageReader(_native.Reader):
    """The time calls are inherited from C, so that reading the time runs no Python code."""

    def __init__(self, run_dir: str) -> None:
        self._run_dir = run_dir
        super().__init__(os.fsencode(os.path.join(run_dir, PAGE)).replace(b"\0", b"?"), boot_id())

    def _error(self, outcome: int, cause: int) -> HuygensError:
        if outcome == _native.OUTCOME_NOT_SYNCED:
            return NotSynced("this host has no mesh time that can be trusted. `huygens status` says why.")
        if outcome == _native.OUTCOME_AMBIGUOUS:
            return AmbiguousTime("the system clock was stepped back, and showed that reading twice")
        if outcome != _native.OUTCOME_NOT_RUNNING:
            return OutOfRange("the system clock has not shown that reading in the last hour of mesh time")
        if cause == errno.EACCES:
            return NotPermitted(f"this user may not enter {self._run_dir} or read the page in it")
        if cause == errno.EPROTO:
            return NotRunning(f"{self._run_dir}/{PAGE} is not a page that this version of huygens can read")
        return not_running(self._run_dir)
