"""A job's checkpoint folder: it saves there, and offers what is there to a resume."""

import contextlib
import logging
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from huygens.migration import _archive
from huygens.migration._archive import Unusable
from huygens.migration._group import as_bytes, as_tensor
from huygens.migration._lease import Lease
from huygens.migration._protocol import NO_STEP, MigrationError
from huygens.migration._replica import Replica
from huygens.migration._series import Series

log = logging.getLogger("huygens.migration")

VERSION = 1
_RESCUE = "rescue"
_PARTIAL = r"\.(?P<job>[0-9a-f]{12})-(?P<step>[0-9]+)-[0-9a-f]{8}\.partial"


class Candidate(NamedTuple):
    """The greatest is tried first. Ranks that see the same file give equal ones."""

    step: int
    is_users: bool  # and no rescue
    copy: int
    name: str  # within the folder
    mtime_ns: int


@contextlib.contextmanager
def _failing(words: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, Unusable) as error:
        raise MigrationError(f"{words}: {_archive.reason(error)}") from None


class Checkpoints:
    def __init__(self, folder: Path, replica: Replica, keep: int | None, *, check_finite: bool) -> None:
        if keep is not None and (type(keep) is not int or keep < 1):
            raise MigrationError(f"keep must be a whole number from 1, or None for all, not {keep!r}")
        self.folder, self._replica, self._keep = folder.absolute(), replica, keep
        self._non_finite = replica.non_finite if check_finite else lambda _: None
        self._series: dict[Path, Series] = {}
        self._lease: Lease | None = None
        with _failing(f"checkpoints cannot be written in {folder}"):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()

    def claim(self, job: str, host: str, is_active: Callable[[], bool]) -> None:
        """Refuses the folder of another job that is alive."""
        lease = self._lease = Lease(self.folder, job, host, is_active)
        with _failing(f"checkpoints cannot be written in {self.folder}"):
            lease.acquire(lambda: self._remove_partials(lambda job, _: job != lease.job))

    def close(self) -> None:
        if self._lease:
            self._lease.close()

    def _in(self, folder: Path) -> Series:
        return self._series.setdefault(folder, Series(folder))

    def _remove_partials(self, is_abandoned: Callable[[str, int], bool]) -> None:
        for path in [*self.folder.glob(".*.partial"), *self.folder.glob(f"{_RESCUE}/.*.partial")]:
            if (name := re.fullmatch(_PARTIAL, path.name)) and is_abandoned(name["job"], int(name["step"])):
                with contextlib.suppress(OSError):
                    path.unlink()

    def _destination(self, lease: Lease, *, is_rescue: bool) -> Path:
        folder = self.folder
        for name in [f"displaced-{lease.job}"] * (not lease.is_held()) + [_RESCUE] * is_rescue:
            folder /= name
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
                with contextlib.suppress(OSError):  # not every file system has modes
                    shutil.copymode(self.folder, folder)  # another user may resume the job
        return folder

    def save(self, step: int, marks: list[bytes], *, is_rescue: bool = False) -> Path:
        """Removes no checkpoint until this one has been read back."""
        lease, state = self._lease, self._replica.state()
        assert lease
        fault = self._non_finite(state)
        header = {"version": VERSION, "digest": self._replica.digest, "step": step}
        with _failing(f"step {step} cannot be saved in {self.folder}, and no checkpoint was removed"):
            # Ranks are at most one step apart, so the writer of an earlier one is dead or replaced.
            self._remove_partials(lambda job, theirs: job == lease.job and theirs < step - 1)
            folder = self._destination(lease, is_rescue=is_rescue)
            partial = folder / f".{lease.job}-{step}-{secrets.token_hex(4)}.partial"
            try:
                _archive.write(partial, header | {"ranks": list(map(as_tensor, marks))} | state)
                series = self._in(self._destination(lease, is_rescue=is_rescue))  # it may have taken long
                path = series.add(partial, step, is_finite=not fault)
            finally:
                partial.unlink(missing_ok=True)
        if series.folder not in (self.folder, self.folder / _RESCUE):
            log.warning("huygens: another job has taken %s, so this one has saved %s", self.folder, path)
        if fault:
            log.warning("huygens: %s is not finite, and a resume will skip it: %s", path, fault)
        try:
            if self._keep:
                series.prune(step, self._keep)
        except OSError as error:
            log.warning("huygens: old checkpoints in %s cannot be removed: %s", series.folder, error)
        return path

    def candidates(self) -> list[Candidate]:
        found = []
        with _failing(f"the checkpoints in {self.folder} cannot be listed"):
            for folder in (self.folder, self.folder / _RESCUE):
                for step, copy, path in self._in(folder).entries():
                    with contextlib.suppress(FileNotFoundError):
                        name, mtime_ns = str(path.relative_to(self.folder)), os.lstat(path).st_mtime_ns
                        found.append(Candidate(step, folder == self.folder, copy, name, mtime_ns))
        return found

    def latest(self) -> int:
        return max((each.step for each in self.candidates()), default=NO_STEP)

    def load(self, candidate: Candidate, size: int) -> list[bytes]:
        """Into the replica, and gives the ranks' marks. The file is then never removed.

        Raises Unusable if an older checkpoint should be tried, and MigrationError if none should.
        """
        path = self.folder / candidate.name
        try:
            whole = _archive.read(path)
        except PermissionError as error:
            raise MigrationError(f"{path} cannot be read: {error.strerror}") from None
        self._check(path, whole, size)
        if whole["step"] != candidate.step:
            raise Unusable(f"it holds step {whole['step']}, which is not the step in its name")
        if fault := self._non_finite(whole):
            raise Unusable(f"{fault} (check_finite=False would accept that)")
        with _failing(f"{path} cannot be resumed"), contextlib.suppress(PermissionError):  # nor removed, then
            self._in(path.parent).pin(path)
        self._replica.load(whole)
        return list(map(as_bytes, whole["ranks"]))

    def _check(self, path: Path, whole: Any, size: int) -> None:
        if not isinstance(whole, dict) or not {"version", "digest"} <= whole.keys():
            raise Unusable("it was not saved by a job")
        if whole["version"] != VERSION:
            raise MigrationError(f"{path} has version {whole['version']}, which needs a later release")
        if missing := {"step", "ranks", "model", "others"} - whole.keys():
            raise Unusable(f"it lacks {', '.join(sorted(missing))}")
        if whole["digest"] != self._replica.digest:
            raise MigrationError(f"{path} is of another model: give this job a folder of its own")
        if (ranks := len(whole["ranks"])) != size:
            raise MigrationError(
                f"{path} is of a job of {ranks} ranks, not {size}: give this job a folder of its own"
            )
