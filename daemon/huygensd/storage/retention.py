"""Keeps a history within its retention and its share of the disk, and warns before the share costs a day."""

import contextlib
import itertools
import logging
import shutil
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec

from huygens import _files, _history
from huygens._history import MAX_LINE_BYTES, Header
from huygensd.storage import history_folder
from huygensd.storage.history_folder import GZIP_ERRORS, File
from huygensd.storage.tuning import STORAGE

log = logging.getLogger(__name__)


class Notice(msgspec.Struct, frozen=True):
    """That the share will force deletions. It is kept in a file, so that restarts do not renew it."""

    version: int
    number: int  # of the newest file when it was given
    limit_bytes: int
    has_deleted: bool = False


class RetentionResult(NamedTuple):
    problem: str | None = None
    note: str | None = None


def _size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def _follows_step(file: File) -> bool:
    with contextlib.suppress(*GZIP_ERRORS), file.open() as content:
        header = _history.parse(content.readline(MAX_LINE_BYTES))[2]
        return isinstance(header, Header) and header.why == "step"
    return False


class _Inventory:
    """The folder as it is now."""

    def __init__(self, folder: Path) -> None:
        found = [each for each in history_folder.listing(folder) if each.is_readable]
        self.sizes = {each: each.path.stat().st_size for each in found if each.is_own()}
        self.archives = [each for each in found if each not in self.sizes]
        files = list(self.sizes)
        self.today, self.newest = (files[-1].date, files[-1].number) if files else ("", 0)
        current = list(itertools.takewhile(lambda each: each.date == self.today, reversed(files)))
        self.finished = files[: -len(current)]
        self._current_bytes = sum(self.sizes[each] for each in current)
        self._date_bytes = Counter[str]()
        for each, size in self.sizes.items():
            self._date_bytes[each.date] += size
        firsts = {each.date: each for each in reversed(files)}
        # A date that the clock leapt to is a day only if the clock stayed there.
        self.days = {
            date: first.number
            for date, first in reversed(firsts.items())
            if self._date_bytes[date] >= STORAGE.hour_bytes or not _follows_step(first)
        }

    def older_than(self, days: int) -> list[File]:
        """Days are counted and not subtracted, so that a wrong clock cannot make the history look old."""
        kept = sorted(each for each in self.days if each <= self.today)[-days - 1 :]
        if len(kept) <= days:
            return []
        return list(itertools.takewhile(lambda each: not kept[0] <= each.date <= self.today, self.finished))

    @property
    def daily_bytes(self) -> int:
        latest = [self._date_bytes[each] for each in sorted(self.days, key=self.days.__getitem__)[-8:-1]]
        return max(latest, default=0)

    @property
    def needed_bytes(self) -> int:
        """At the end of today."""
        today_bytes = max(self._current_bytes, STORAGE.today_as_days * self.daily_bytes)
        return sum(self.sizes[each] for each in self.finished) + today_bytes

    def beyond(self, limit_bytes: int) -> list[File]:
        excess, files = self.needed_bytes - limit_bytes, []
        for each in self.finished:
            if excess <= 0:
                break
            excess -= self.sizes[each]
            files.append(each)
        return files


class Retention:
    def __init__(self, folder: Path, days: int, max_disk_percent: float | None) -> None:
        self._folder, self._days, self._percent = folder, days, max_disk_percent
        self._notice_path = folder.with_name("retention.json")

    def apply(self) -> RetentionResult:
        """It touches no file of the newest date, so it may run while the history is written."""
        if not self._folder.is_dir():
            return RetentionResult()
        try:
            history_folder.remove_drafts(self._folder)
            found = _Inventory(self._folder)
            blocked = self._delete(found, found.older_than(self._days), f"`retention` is {self._days} days")
            failure = self._compress(_Inventory(self._folder))
            problem, note = self._keep_share(_Inventory(self._folder))
        except FileNotFoundError:  # a user is moving files away
            return RetentionResult()
        except OSError as error:
            return RetentionResult(f"old history cannot be compressed or deleted: {self._reason(error)}")
        return RetentionResult(problem or blocked or failure, note)

    def _reason(self, error: OSError) -> str:
        return f"{error.filename or self._folder}: {error.strerror}"

    def _delete(self, found: _Inventory, files: Iterable[File], why: str) -> str | None:
        archived = {each.number for each in found.archives}
        for each in files:
            if archived and each.number > found.archives[0].number and each.number not in archived:
                return (
                    f"old history is due to be deleted, since {why}, but that would cut the hash chain after "
                    f"{found.archives[0].path}, which huygensd did not make. Move your archives elsewhere"
                )
            each.path.unlink()
            log.warning("history: deleted %s, since %s", each.path.name, why)
        return None

    def _compress(self, found: _Inventory) -> str | None:
        """One file that fails does not stop the rest."""
        failures = []
        for each in (each for each in found.finished if not each.suffix):
            try:
                if shutil.disk_usage(self._folder).free < found.sizes[each] + STORAGE.spare_bytes:
                    failures.append(f"the disk of {self._folder} is nearly full")
                else:
                    history_folder.compress(each)
            except OSError as error:
                failures.append(self._reason(error))
        return f"history is kept, but cannot be compressed: {failures[0]}" if failures else None

    def _read_notice(self) -> Notice | None:
        try:
            return msgspec.json.decode(self._notice_path.read_bytes(), type=Notice)
        except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
            return None

    def _write_notice(self, notice: Notice) -> Notice:
        _files.replace(self._notice_path, msgspec.json.encode(notice))
        return notice

    def _keep_share(self, found: _Inventory) -> RetentionResult:
        limit_bytes = int(shutil.disk_usage(self._folder).total * (self._percent or 0) / 100)
        notice, daily_bytes = self._read_notice(), max(found.daily_bytes, 1)
        days_left = (limit_bytes - found.needed_bytes) // daily_bytes + 1
        # A notice stands until there is twice the room, so that it does not come and go.
        ahead = min(STORAGE.warning_days * (2 if notice else 1), max(self._days + 1 - len(found.days), 0))
        if not limit_bytes or not found.finished or days_left > ahead:
            self._notice_path.unlink(missing_ok=True)
            return RetentionResult()
        if not notice or notice.number > found.newest or limit_bytes < 0.9 * notice.limit_bytes:
            notice = self._write_notice(Notice(1, found.newest, limit_bytes))
        share = f"{self._percent:g} % of the disk ({_size(limit_bytes)})"
        notice_left = STORAGE.min_notice_days - sum(each > notice.number for each in found.days.values())
        if (notice.has_deleted or notice_left <= 0) and (files := found.beyond(limit_bytes)):
            if blocked := self._delete(found, files, f"the history may take only {share}"):
                return RetentionResult(blocked)
            notice = self._write_notice(msgspec.structs.replace(notice, has_deleted=True))
        fitting = max(limit_bytes // daily_bytes - STORAGE.today_as_days, 0)
        if notice.has_deleted:
            return RetentionResult(
                note=f"the oldest history is deleted to stay within {share}: raise [history] "
                f"max_disk_percent to keep all {self._days} days"
            )
        return RetentionResult(
            f"the oldest history will be deleted in about {max(days_left, notice_left, 1)} day(s), since "
            f"{share} holds about {fitting} of the {self._days} days to be kept. Copy {self._folder} "
            "elsewhere, or raise [history] max_disk_percent, or set a shorter [history] retention"
        )
