"""Gives a checkpoint folder to one job at a time.

A lock would not do: it belongs to one process, and on NFS a dead host may never release it. The folder
belongs to the job named in the `.lease-N` with the highest N, which its ranks keep rewriting. Another job
that sees no change for long enough creates N + 1. This needs only exclusive creation and close-to-open
consistency, and compares no clocks.
"""

import contextlib
import errno
import hashlib
import logging
import os
import re
import secrets
import threading
import time
from collections.abc import Callable
from pathlib import Path

from huygens.migration._errors import MigrationError
from huygens.migration._protocol import printable

log = logging.getLogger("huygens.migration")

RENEW_S = 1.0
_EXPIRY, _EXPIRY_IF_RELEASED = 10, 3  # in renewals. Other ranks may outlive the one that released it.
_POLLS = 4  # per renewal
_RECORD_BYTES = 256  # fixed, so that a rewrite needs no space, and never shows an empty file
_CLOSE_S = 2.0  # an unreachable file server must not block the exit
_HELD, _RELEASED = "held", "released"


def _state(record: str) -> str:
    """A record is the job, the state, a nonce and the writer. A lease that was just created has none."""
    return "".join(record.split()[1:2])


class FolderLease:
    def __init__(self, folder: Path, job: str, host: str, is_active: Callable[[], bool]) -> None:
        """This process renews it only while `is_active`."""
        self.job = hashlib.blake2b(job.encode(), digest_size=6).hexdigest()  # safe in a file's name
        self._folder, self._is_active = folder, is_active
        self._writer, self._number = f"process {os.getpid()} on {printable(host)}", 0
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._renew, name="huygens-lease", daemon=True)

    def _path(self, number: int) -> Path:
        return self._folder / f".lease-{number}"

    def _numbers(self) -> list[int]:
        names = (re.fullmatch(r"\.lease-([1-9][0-9]*)", each) for each in os.listdir(self._folder))
        return [int(each[1]) for each in names if each]

    def _read(self, number: int) -> str:
        try:
            return printable(self._path(number).read_bytes().decode(errors="replace")).strip()
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESTALE):
                raise
            return ""

    def _write(self, number: int, mode: str, state: str) -> str:
        record = f"{self.job} {state} {secrets.token_hex(4)} {self._writer}"[: _RECORD_BYTES - 1]
        with self._path(number).open(mode) as file:
            file.write(record.ljust(_RECORD_BYTES - 1) + "\n")
        return record.strip()

    def _newest(self) -> tuple[int, str]:
        number = max(self._numbers(), default=0)
        return number, self._read(number)

    def acquire(self, clean_up: Callable[[], None]) -> None:
        """Raises MigrationError if another job is alive. Calls `clean_up` once it is known that none is."""
        seen, polls = None, 0  # counted, not timed: while the server is down, nobody can renew
        while True:
            newest = number, record = self._newest()
            if record.startswith(self.job):
                break
            if seen and newest != seen and _state(record) == _HELD:
                raise MigrationError(
                    f"{self._folder} is in use by another job that is running "
                    f"({record.split(maxsplit=3)[-1]}): stop that job, or give this one a folder of its own"
                )
            seen, polls = newest, polls + 1 if newest == seen else 0
            expiry = _EXPIRY_IF_RELEASED if _state(record) == _RELEASED else _EXPIRY
            if not number or polls >= expiry * _POLLS:
                clean_up()
                with contextlib.suppress(FileExistsError):
                    self._write(number + 1, "x", _HELD)
                    continue
            elif polls == _EXPIRY_IF_RELEASED * _POLLS:
                log.warning(
                    "huygens: another job has left its lease on %s: waiting %.0f s to be sure it is gone",
                    self._folder,
                    (_EXPIRY - _EXPIRY_IF_RELEASED) * RENEW_S,
                )
            time.sleep(RENEW_S / _POLLS)
        self._number = number
        for older in (each for each in self._numbers() if each < number):
            with contextlib.suppress(OSError):
                self._path(older).unlink()
        self._thread.start()

    def is_held(self) -> bool:
        """False once another job has taken the folder. A lease that the user deleted is recreated."""
        if not self._numbers():
            with contextlib.suppress(FileExistsError):
                self._write(self._number, "x", _HELD)
        number, record = self._newest()
        if is_held := record.startswith(self.job):
            self._number = number
        return is_held

    def _renew(self) -> None:
        """A rank skips its write if another has written since its last read, to keep the writes few."""
        last = None
        while True:
            is_closed, number = self._closed.is_set(), self._number
            with contextlib.suppress(OSError):
                record = self._read(number)
                if record.startswith(self.job) and is_closed:
                    self._write(number, "r+", _RELEASED)
                elif record.startswith(self.job) and self._is_active():
                    is_due = last in (None, record) or _state(record) != _HELD
                    last = self._write(number, "r+", _HELD) if is_due else record
            if is_closed:
                return
            self._closed.wait(RENEW_S)

    def close(self) -> None:
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join(_CLOSE_S)
