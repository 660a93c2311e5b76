"""What a worker tells its controller of its steps, by which hangs and stragglers are found."""

import sys
import sysconfig
import threading
import time
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType

import torch

from huygens.migration._protocol import Progress, printable

_WEIGHT = 0.2  # of the latest step, in the means
_LIBRARIES = (
    sysconfig.get_path("stdlib"),
    *(str(Path(each).parents[depth]) + "/" for each, depth in ((torch.__file__, 1), (__file__, 1))),
    "<",
)
_passes = 0


def count_pass(*_: object) -> None:
    """A hook for the model. It holds no state of the job's, so the model can still be copied and pickled."""
    global _passes
    if not torch.compiler.is_compiling():
        _passes += 1


def trainers_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The first of the frames that is not a library's, or else the first."""
    lines = [f"{frame.f_code.co_filename}:{line}" for frame, line in frames]
    return printable(next((each for each in lines if not each.startswith(_LIBRARIES)), "".join(lines[:1])))


class ProgressMeter:
    def __init__(self) -> None:
        self.is_saving = False
        self._thread, self._saves = threading.get_ident(), 0
        self._step_s = self._longest_s = self._waited_s = self._lost_s = 0.0
        self._last: tuple[int, float] | None = None
        self._furthest = 0, 0.0

    def begin_step(self, step: int, waited_s: float) -> None:
        now, (furthest, furthest_at) = time.monotonic(), self._furthest
        if self._last:
            step_s = now - self._last[1]
            weight = _WEIGHT if self._step_s else 1.0
            self._step_s += weight * (step_s - self._step_s)
            self._waited_s += weight * (waited_s - self._waited_s)
            self._longest_s = max(self._longest_s, step_s)
        if step == furthest and furthest_at:
            self._lost_s = now - furthest_at
        if step >= furthest:
            self._furthest = step, now
        self._last = step, now

    def interrupt(self) -> None:
        """The time until the same step begins again is lost."""
        self._last, self._lost_s = None, 0.0

    def progress(self, wait: tuple[str, float] | None) -> Progress:
        self._saves += self.is_saving or not self._last  # or it is setting up, or recovering
        frame = None if wait else sys._current_frames().get(self._thread)
        where = trainers_line(traceback.walk_stack(frame)) if frame else ""
        figures = self._step_s, self._longest_s, self._waited_s, self._lost_s
        return Progress(*figures, *(wait or ("", 0.0)), _passes + self._saves, where)
