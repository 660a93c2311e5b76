"""Appends the host's history to its files. A disk error stops the history, and nothing else."""

import asyncio
import contextlib
import functools
import itertools
import logging
import os
import secrets
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from huygens import _history
from huygens._config import Config
from huygens._history import MAX_LINE_BYTES, NO_HASH, Context, Header, Record, Stop, Stretch
from huygens._json import rfc3339
from huygens._units import DAY, HOUR
from huygens.core.clock.history_recorder import HistoryRecorder
from huygensd.notices import Notices
from huygensd.storage.history_folder import CHUNK_BYTES, GZIP_ERRORS, File, listing
from huygensd.storage.retention import Retention
from huygensd.storage.tuning import STORAGE
from huygensd.threads import in_thread

log = logging.getLogger(__name__)


class _End(NamedTuple):
    """Where a file leaves its chain."""

    lines: int
    chain: str
    hash: str


def _end_of(file: File) -> _End | None:
    """By its last whole line that can be read. None if it has no header, as after a crash."""
    first, tail, lines = b"", b"", 0
    with contextlib.suppress(*GZIP_ERRORS), file.open() as content:
        first = content.readline(MAX_LINE_BYTES)
        while chunk := content.read1(CHUNK_BYTES):
            tail, lines = (tail + chunk)[-CHUNK_BYTES:], lines + chunk.count(b"\n")
    header = _history.parse(first)[2]
    if not isinstance(header, Header) or not first.endswith(b"\n"):
        return None
    for digest, _, record in map(_history.parse, reversed([first, *tail.split(b"\n")[:-1]])):
        if record and set(digest) <= set("0123456789abcdef"):
            return _End(lines, header.chain, digest)
    return None


class Files:
    """No file is ever opened again: each start, day and failure begins another, which names the last hash."""

    def __init__(self, folder: Path, host: str, boot_id: str) -> None:
        self.folder, self._host, self._boot_id = folder, host, boot_id
        self._descriptor: int | None = None
        self._chain, self._number, self._hash = secrets.token_hex(8), 0, NO_HASH
        self._date, self._why, self._step_ns = "", "start", 0
        self._context = Context()
        self._lock = threading.Lock()

    def append(self, records: Sequence[Record]) -> str | None:
        """Returns what went wrong, if anything did."""
        with self._lock:
            try:
                self._append(records)
            except OSError as error:
                self._context = next(
                    (each for each in records[::-1] if isinstance(each, Context)), self._context
                )
                self._close("resume")
                return error.strerror
        return None

    def _append(self, records: Sequence[Record]) -> None:
        if self._descriptor is not None and not os.fstat(self._descriptor).st_nlink:
            self._close("resume")  # a user gzipped or removed it, and what is written there would be lost
        for record in records:
            if isinstance(record, Context):
                self._context = record
            elif isinstance(record, Stretch):
                # A step is recorded with the last stretch of the old date, or with the first of the new.
                has_leapt, self._step_ns = abs(self._step_ns + record.step_ns) > HOUR, record.step_ns
                if (date := rfc3339(record.system_ns)[:10]) != self._date:
                    self._begin(date, "step" if has_leapt else "day")
            if self._descriptor is not None:
                self._write(record)
        if self._descriptor is not None:
            os.fdatasync(self._descriptor)

    def _write(self, record: Record) -> None:
        assert self._descriptor is not None
        digest, data = _history.line(self._hash, record)
        while data:
            data = data[os.write(self._descriptor, data) :]
        self._hash = digest

    def _close(self, why: str) -> None:
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(self._descriptor)
            self._why = why
        self._descriptor, self._date = None, ""

    def _follow(self, found: list[File]) -> None:
        """Takes up the chain from the newest file, unless that was this daemon's and has been moved away."""
        for number, group in itertools.groupby(reversed(found), lambda each: each.number):
            if number < self._number:
                return
            copies = [each for each in group if each.is_readable and os.access(each.path, os.R_OK)]
            if end := max(filter(None, map(_end_of, copies)), default=None):
                self._chain, self._hash = end.chain, end.hash
                return
            if not copies:  # to link past it would fork the chain
                if number > self._number:
                    log.warning("history: file %08d cannot be read as it is, so a new chain begins", number)
                    self._chain, self._hash = secrets.token_hex(8), NO_HASH
                return

    def _begin(self, date: str, why: str) -> None:
        if self._descriptor is not None:
            os.fdatasync(self._descriptor)
        self._close(why)
        self.folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.folder.mkdir(exist_ok=True)
        self._follow(found := listing(self.folder))
        number = max(found[-1].number if found else 0, self._number) + 1
        header = Header(
            _history.VERSION, self._host, self._boot_id, self._chain, number, date, self._hash, self._why
        )
        path = self.folder / f"{number:08}-{date}.history"
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND | os.O_CLOEXEC, 0o644)
        try:
            self._descriptor, self._date = descriptor, date
            self._write(header)
        except OSError:
            path.unlink()
            raise
        self._number = number
        self._write(self._context)
        log.info("history: %s follows hash %s", path.name, header.previous)


class History:
    def __init__(
        self, config: Config, boot_id: str, recorder: HistoryRecorder | None, notices: Notices
    ) -> None:
        self._notices, self._recorder, days = notices, recorder, -(-config.retention_ns // DAY)
        self._files = Files(config.state_dir / "history", config.name, boot_id)
        self._retention = Retention(self._files.folder, days, config.max_disk_percent)
        self._has_written = asyncio.Event()

    def _take(self) -> list[Record]:
        assert self._recorder
        records: list[Record] = list(self._recorder.records)
        self._recorder.records.clear()
        return records

    def _report(self, why: str | None) -> None:
        problem = (
            f"no history is being kept, since {self._files.folder} cannot be written: {why}. "
            "An audit will show a gap; time is not affected"
        )
        self._notices.set("history", why and problem)

    async def run(self) -> None:
        if self._recorder:
            await asyncio.gather(self._keep_writing(), self._keep_retention())

    async def _keep_retention(self) -> None:
        await self._has_written.wait()  # or tried to; until then the newest file is an earlier run's
        while True:
            self._notices.set("retention", *await in_thread(self._retention.apply))
            await asyncio.sleep(STORAGE.retention_every_s)

    async def _keep_writing(self) -> None:
        while self._recorder:
            await asyncio.sleep(STORAGE.write_every_s)
            if not (records := self._take()):
                continue
            writing = in_thread(functools.partial(self._files.append, records))
            while not (await asyncio.wait([writing], timeout=STORAGE.stuck_s))[0]:
                self._report("the disk does not answer")
                self._recorder.keep_last(STORAGE.max_waiting_records)
            self._report(writing.result())
            self._has_written.set()

    async def stop(self) -> None:
        if self._recorder:
            self._recorder.close()
            writing = in_thread(functools.partial(self._files.append, [*self._take(), Stop()]))
            await asyncio.wait([writing], timeout=STORAGE.last_write_s)
