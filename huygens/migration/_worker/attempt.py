"""The block that a trainer leaves early when a rank is lost."""

import _thread
import signal
from collections.abc import Callable
from types import FrameType

from huygens.migration._backend.process_group import Collectives, Phase
from huygens.migration._errors import Interrupted, MigrationError
from huygens.migration._worker.session import Session

_SIGNAL = signal.Signals.SIGRTMAX  # it is only simulated


class Attempt:
    def __init__(self, session: Session, collectives: Collectives, on_success: Callable[[], None]) -> None:
        self.has_failed = False
        self._session, self._collectives, self._on_success = session, collectives, on_success
        if session.uses_gpu:
            signal.signal(_SIGNAL, self._interrupt)
            session.generations.before_abort = lambda: _thread.interrupt_main(_SIGNAL)

    def _interrupt(self, _: int, frame: FrameType | None) -> None:
        """A trainer that waits for the GPU gets a wrong value from an aborted collective. Python runs this
        before the trainer can use that."""
        if self.is_open and frame and frame.f_code.co_filename != __file__:
            raise Interrupted

    @property
    def is_open(self) -> bool:
        return self._collectives.phase == Phase.ATTEMPT

    def __enter__(self) -> None:
        if self._collectives.phase != Phase.BETWEEN:
            raise MigrationError("use `job.attempt()` inside the loop over `batches`, and not inside another")
        self._collectives.phase = Phase.ATTEMPT

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        """Torch turns an interruption into other errors. The trainer's own come again in the repeat."""
        self._collectives.phase, generation = Phase.BETWEEN, self._session.generation
        if error is None:
            try:
                generation.confirm()
            except Interrupted:
                self.has_failed = True
        self.has_failed |= generation.lifetime.has_interrupted or isinstance(error, Interrupted)
        if error is None and not self.has_failed:
            self._on_success()
        return self.has_failed and isinstance(error, Exception | Interrupted)
