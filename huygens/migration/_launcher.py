"""Keeps a host's training processes running: one that is dismissed or dies is started again as a spare."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NoReturn

from huygens.migration._errors import MigrationError

STATUS_VARIABLE, SPARE_VARIABLE, RESTARTED_VARIABLE = (
    "HUYGENS_STATUS_FILE",
    "HUYGENS_SPARE",
    "HUYGENS_RESTARTED",
)
_POLL_S, _RESTART_S = 0.05, 1.0
_MAX_FALSE_STARTS = 3  # in a row, that end before the process has a rank

Status = Literal["assigned", "finished", "failed"]


def tell(status: Status) -> None:
    """A worker calls it, so that its launcher knows whether the job goes on."""
    if (path := os.environ.get(STATUS_VARIABLE)) and Path(path).parent.exists():
        Path(path).write_text(status)


class _Slot:
    def __init__(self, command: Sequence[str], environment: dict[str, str], status_file: Path) -> None:
        self._command, self._status_file = command, status_file
        self._environment = os.environ | environment | {STATUS_VARIABLE: str(status_file)}
        self.process: subprocess.Popen[bytes] | None = None
        self.false_starts, self.start_at = 0, 0.0

    @property
    def status(self) -> str:
        return self._status_file.read_text()

    def start(self) -> None:
        self._status_file.write_text("")
        try:
            self.process = subprocess.Popen(self._command, env=self._environment)
        except OSError as error:
            raise MigrationError(f"{self._command[0]} cannot be run: {error.strerror}") from None

    def restart_soon(self) -> None:
        self.false_starts = 0 if self.status else self.false_starts + 1
        self._environment |= {SPARE_VARIABLE: "1", RESTARTED_VARIABLE: "1"} if self.status else {}
        self.process, self.start_at = None, time.monotonic() + _RESTART_S


class Launcher:
    def __init__(self, log: Callable[[str], None]) -> None:
        self._log, self._slots = log, list[_Slot]()
        self._is_stopping, self._exit_status = False, 0

    def run(self, command: Sequence[str], environments: Sequence[dict[str, str]]) -> int:
        """Runs one process for each environment until the job is over. Returns the exit status."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._pass_on)
        with tempfile.TemporaryDirectory(prefix="huygens-run-") as folder:
            self._slots = [
                _Slot(command, each, Path(folder, str(index))) for index, each in enumerate(environments)
            ]
            while self._slots:
                is_over = any(each.process and each.status in ("finished", "failed") for each in self._slots)
                if is_over and not self._is_stopping:
                    self._stop_idle()
                self._slots = [each for each in self._slots if self._goes_on(each)]
                time.sleep(_POLL_S)
        return self._exit_status

    def _pass_on(self, number: int, _: object) -> None:
        self._is_stopping = True
        for each in self._slots:
            if each.process:
                each.process.send_signal(number)

    def _stop_idle(self) -> None:
        """A process that is still starting would wait for a controller that has gone."""
        self._is_stopping = True
        for each in self._slots:
            if each.process and not each.status:
                each.process.terminate()

    def _goes_on(self, slot: _Slot) -> bool:
        if not slot.process:
            if not self._is_stopping and time.monotonic() >= slot.start_at:
                slot.start()
            return not self._is_stopping
        if (code := slot.process.poll()) is None:
            return True
        ending = f"was killed by signal {-code}" if code < 0 else f"exited with {code}"
        if self._is_stopping or slot.status in ("finished", "failed") or not (code or slot.status):
            is_idle = code == -signal.SIGTERM and not slot.status
            self._exit_status |= slot.status == "failed" or (code != 0 and not is_idle)
            return False
        pid = slot.process.pid
        slot.restart_soon()
        if slot.false_starts >= _MAX_FALSE_STARTS:
            self._log(
                f"process {pid} {ending} before it had a rank, {_MAX_FALSE_STARTS} times in a row: giving up"
            )
            self._exit_status = 1
            return False
        self._log(f"process {pid} {ending}, and is started again{' as a spare' * (not slot.false_starts)}")
        return True


def restart_under_launcher() -> NoReturn:
    """For torchrun, which ends all its processes when one dies. It now sees only the launcher."""
    sys.stdout.flush()
    sys.stderr.flush()
    os.execv(sys.executable, [sys.executable, "-m", __name__, sys.executable, *sys.orig_argv[1:]])


if __name__ == "__main__":
    sys.exit(Launcher(lambda message: print(f"huygens: {message}", file=sys.stderr)).run(sys.argv[1:], [{}]))
