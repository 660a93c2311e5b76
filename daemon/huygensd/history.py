"""Appends the host's history to its files. Trouble with the disk stops the history, and nothing else."""

import asyncio
import contextlib
import functools
import logging
import os
import secrets
import threading
from collections.abc import Sequence
from pathlib import Path

from huygens import _history
from huygens._config import Config
from huygens._history import FILE_NAME, MOST_LINE_BYTES, NO_HASH, Context, Header, Record, Stop, Stretch
from huygens._json import rfc3339
from huygens._units import DAY
from huygensd.driver import Driver
from huygensd.threads import aside

log = logging.getLogger(__name__)

_WRITE_EVERY_S, _STUCK_S, _LAST_WRITE_S = 2.0, 10.0, 1.0
_MOST_WAITING = 1000  # records, behind a disk that hangs


def _ends(path: Path) -> tuple[Header | None, str]:
    """A file's header, and the hash of its last whole line."""
    with path.open("rb") as file:
        header = _history.parse(first := file.readline(MOST_LINE_BYTES))[2]
        file.seek(max(file.seek(0, os.SEEK_END) - (1 << 16), 0))
        lines = [first, *file.read().split(b"\n")[1:-1]]
    hashes = [
        digest
        for digest, _, record in map(_history.parse, lines)
        if record and set(digest) <= set("0123456789abcdef")
    ]
    return (
        (header, hashes[-1])
        if isinstance(header, Header) and first.endswith(b"\n") and hashes
        else (None, NO_HASH)
    )


class Files:
    """No file is ever opened again: each start, day and failure begins another, which names the last hash."""

    def __init__(self, folder: Path, host: str, boot_id: str, days: int) -> None:
        self.folder, self._host, self._boot_id, self._days = folder, host, boot_id, days
        self._descriptor: int | None = None
        self._hash, self._date, self._why = NO_HASH, "", "start"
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
        for record in records:
            if isinstance(record, Context):
                self._context = record
            elif isinstance(record, Stretch) and (date := rfc3339(record.system_ns)[:10]) != self._date:
                self._begin(date)
            if self._descriptor is not None:
                self._write(record)
        if self._descriptor is not None:
            os.fdatasync(self._descriptor)

    def _write(self, record: Record) -> None:
        assert self._descriptor is not None
        self._hash, data = _history.line(self._hash, record)
        while data:
            data = data[os.write(self._descriptor, data) :]

    def _close(self, why: str) -> None:
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(self._descriptor)
            self._why = why
        self._descriptor, self._date = None, ""

    def _begin(self, date: str) -> None:
        if self._descriptor is not None:
            os.fdatasync(self._descriptor)
        self._close("day")
        self.folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.folder.mkdir(exist_ok=True)
        found = sorted(
            (int(m[1]), m[2], each) for each in self.folder.iterdir() if (m := FILE_NAME.fullmatch(each.name))
        )
        plain = (path for _, _, path in reversed(found) if path.suffix != ".gz")
        last, self._hash = next((each for each in map(_ends, plain) if each[0]), (None, NO_HASH))
        number, chain = found[-1][0] + 1 if found else 1, last.chain if last else secrets.token_hex(8)
        header = Header(
            _history.VERSION, self._host, self._boot_id, chain, number, date, self._hash, self._why
        )
        path = self.folder / f"{number:08}-{date}.history"
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND | os.O_CLOEXEC, 0o644)
        try:
            self._descriptor, self._date = descriptor, date
            self._write(header)
        except OSError:
            path.unlink()
            raise
        self._write(self._context)
        log.info("history: %s follows hash %s", path.name, header.previous)
        # By count and not by age, so that a clock that leaps ahead cannot wipe the evidence.
        kept = list(dict.fromkeys([date, *(each[1] for each in reversed(found))]))[: self._days + 1]
        for _, old_date, old in found:
            if old_date in kept:
                break
            old.unlink()


class History:
    def __init__(self, config: Config, driver: Driver) -> None:
        self._driver, self._chronicle, days = driver, driver.chronicle, -(-config.retention_ns // DAY)
        self._files = Files(config.state_dir / "history", config.name, driver.node.settings.boot_id, days)

    def _take(self) -> list[Record]:
        assert self._chronicle
        records: list[Record] = list(self._chronicle.records)
        self._chronicle.records.clear()
        return records

    def _report(self, why: str | None) -> None:
        self._driver.troubles.pop("history", None)
        if why:
            self._driver.troubles["history"] = (
                f"no history is being kept, since {self._files.folder} cannot be written: {why}. "
                "An audit will show a gap; time is not affected"
            )

    async def run(self) -> None:
        while self._chronicle:
            await asyncio.sleep(_WRITE_EVERY_S)
            if not (records := self._take()):
                continue
            writing = aside(functools.partial(self._files.append, records))
            while not (await asyncio.wait([writing], timeout=_STUCK_S))[0]:
                self._report("the disk does not answer")
                self._chronicle.keep_last(_MOST_WAITING)
            self._report(writing.result())

    async def stop(self) -> None:
        if self._chronicle:
            self._chronicle.close()
            writing = aside(functools.partial(self._files.append, [*self._take(), Stop()]))
            await asyncio.wait([writing], timeout=_LAST_WRITE_S)
