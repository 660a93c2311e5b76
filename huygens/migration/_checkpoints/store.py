"""A job's checkpoint folder: saves checkpoints, and lists and loads them for a resume."""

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

from huygens.migration._checkpoints import archive
from huygens.migration._checkpoints.archive import UnusableCheckpoint
from huygens.migration._checkpoints.directory import CheckpointDirectory
from huygens.migration._checkpoints.lease import FolderLease
from huygens.migration._group import as_bytes, as_tensor
from huygens.migration._protocol import NO_STEP, MigrationError
from huygens.migration._replicated_state import ReplicatedState

log = logging.getLogger("huygens.migration")

VERSION = 1
_RESCUE = "rescue"
_PARTIAL = r"\.(?P<job>[0-9a-f]{12})-(?P<step>[0-9]+)-[0-9a-f]{8}\.partial"


class ResumeCandidate(NamedTuple):
    """The greatest is tried first. Ranks that see the same file produce equal candidates."""

    step: int
    is_regular: bool  # from `job.save()`, and not a rescue checkpoint
    copy: int
    name: str  # within the folder
    mtime_ns: int


@contextlib.contextmanager
def _reporting_errors(message: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, UnusableCheckpoint) as error:
        raise MigrationError(f"{message}: {archive.reason(error)}") from None


class Checkpoints:
    def __init__(
        self, folder: Path, replica: ReplicatedState, keep: int | None, *, check_finite: bool
    ) -> None:
        if keep is not None and (type(keep) is not int or keep < 1):
            raise MigrationError(f"keep must be a whole number from 1, or None for all, not {keep!r}")
        self.folder, self._replica, self._keep = folder.absolute(), replica, keep
        self._non_finite = replica.non_finite if check_finite else lambda _: None
        self._directories: dict[Path, CheckpointDirectory] = {}
        self._lease: FolderLease | None = None
        with _reporting_errors(f"checkpoints cannot be written in {folder}"):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()

    def claim(self, job: str, host: str, is_active: Callable[[], bool]) -> None:
        """Takes the folder's lease. Raises MigrationError if another running job holds it."""
        lease = self._lease = FolderLease(self.folder, job, host, is_active)
        with _reporting_errors(f"checkpoints cannot be written in {self.folder}"):
            lease.acquire(lambda: self._remove_partials(lambda job, _: job != lease.job))

    def close(self) -> None:
        if self._lease:
            self._lease.close()

    def _directory(self, folder: Path) -> CheckpointDirectory:
        return self._directories.setdefault(folder, CheckpointDirectory(folder))

    def _remove_partials(self, is_abandoned: Callable[[str, int], bool]) -> None:
        for path in [*self.folder.glob(".*.partial"), *self.folder.glob(f"{_RESCUE}/.*.partial")]:
            if (name := re.fullmatch(_PARTIAL, path.name)) and is_abandoned(name["job"], int(name["step"])):
                with contextlib.suppress(OSError):
                    path.unlink()

    def _destination(self, lease: FolderLease, *, is_rescue: bool) -> Path:
        folder = self.folder
        for name in [f"displaced-{lease.job}"] * (not lease.is_held()) + [_RESCUE] * is_rescue:
            folder /= name
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
                with contextlib.suppress(OSError):  # not every file system has modes
                    shutil.copymode(self.folder, folder)  # another user may resume the job
        return folder

    def save(self, step: int, rank_snapshots: list[bytes], *, is_rescue: bool = False) -> Path:
        """Removes no checkpoint until this one has been read back."""
        lease, state = self._lease, self._replica.state()
        assert lease
        problem = self._non_finite(state)
        header = {"version": VERSION, "digest": self._replica.digest, "step": step}
        with _reporting_errors(
            f"step {step} cannot be saved in {self.folder}, and no checkpoint was removed"
        ):
            # Ranks are at most one step apart, so the writer of an earlier one is dead or replaced.
            self._remove_partials(lambda job, theirs: job == lease.job and theirs < step - 1)
            folder = self._destination(lease, is_rescue=is_rescue)
            partial = folder / f".{lease.job}-{step}-{secrets.token_hex(4)}.partial"
            try:
                archive.write(partial, header | {"ranks": list(map(as_tensor, rank_snapshots))} | state)
                # Again, since another job may have taken the folder during the write.
                directory = self._directory(self._destination(lease, is_rescue=is_rescue))
                path = directory.add(partial, step, is_finite=not problem)
            finally:
                partial.unlink(missing_ok=True)
        if directory.folder not in (self.folder, self.folder / _RESCUE):
            log.warning("huygens: another job has taken %s, so this one has saved %s", self.folder, path)
        if problem:
            log.warning("huygens: %s is not finite, and a resume will skip it: %s", path, problem)
        try:
            if self._keep:
                directory.prune(step, self._keep)
        except OSError as error:
            log.warning("huygens: old checkpoints in %s cannot be removed: %s", directory.folder, error)
        return path

    def candidates(self) -> list[ResumeCandidate]:
        found = []
        with _reporting_errors(f"the checkpoints in {self.folder} cannot be listed"):
            for folder in (self.folder, self.folder / _RESCUE):
                for step, copy, path in self._directory(folder).entries():
                    with contextlib.suppress(FileNotFoundError):
                        name, mtime_ns = str(path.relative_to(self.folder)), os.lstat(path).st_mtime_ns
                        found.append(ResumeCandidate(step, folder == self.folder, copy, name, mtime_ns))
        return found

    def latest(self) -> int:
        return max((each.step for each in self.candidates()), default=NO_STEP)

    def load(self, candidate: ResumeCandidate, size: int) -> list[bytes]:
        """Loads the replicated state, and returns each rank's own state. The file is then never removed.

        Raises UnusableCheckpoint if an older one should be tried, and MigrationError if none should.
        """
        path = self.folder / candidate.name
        try:
            contents = archive.read(path)
        except PermissionError as error:
            raise MigrationError(f"{path} cannot be read: {error.strerror}") from None
        self._check(path, contents, size)
        if contents["step"] != candidate.step:
            raise UnusableCheckpoint(f"it holds step {contents['step']}, which is not the step in its name")
        if problem := self._non_finite(contents):
            raise UnusableCheckpoint(f"{problem} (check_finite=False would accept that)")
        # A file that this user cannot pin, it cannot remove either.
        with _reporting_errors(f"{path} cannot be resumed"), contextlib.suppress(PermissionError):
            self._directory(path.parent).pin(path)
        self._replica.load(contents)
        return list(map(as_bytes, contents["ranks"]))

    def _check(self, path: Path, contents: Any, size: int) -> None:
        if not isinstance(contents, dict) or not {"version", "digest"} <= contents.keys():
            raise UnusableCheckpoint("it was not saved by a job")
        if contents["version"] != VERSION:
            raise MigrationError(f"{path} has version {contents['version']}, which needs a later release")
        if missing := {"step", "ranks", "model", "others"} - contents.keys():
            raise UnusableCheckpoint(f"it lacks {', '.join(sorted(missing))}")
        if contents["digest"] != self._replica.digest:
            raise MigrationError(f"{path} is from another model: give this job a folder of its own")
        if (ranks := len(contents["ranks"])) != size:
            raise MigrationError(
                f"{path} is from a job of {ranks} ranks, not {size}: give this job a folder of its own"
            )
