"""A job's checkpoint folder: saves checkpoints, and lists and loads them for a resume."""

import contextlib
import logging
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import torch

from huygens.migration._checkpoints import archive, sharded
from huygens.migration._checkpoints.archive import UnusableCheckpoint
from huygens.migration._checkpoints.directory import CheckpointDirectory, file_name, remove
from huygens.migration._checkpoints.finite import FiniteCheck
from huygens.migration._checkpoints.lease import FolderLease
from huygens.migration._errors import MigrationError
from huygens.migration._state import votes as rank_states
from huygens.migration._state.packing import pack, unpack
from huygens.migration._state.shards import Meshes
from huygens.migration._state.snapshot import Header, Snapshot
from huygens.migration._state.training_state import TrainingState
from huygens.migration._state.votes import Votes

log = logging.getLogger("huygens.migration")

VERSION = 2
_PARTIAL = r"\.(?P<job>[0-9a-f]{12})-(?P<step>[0-9]+)-[0-9a-f]{8}\.partial"


class Kind(StrEnum):
    """Each has its subfolder, and is counted separately."""

    REQUESTED = ""
    PERIODIC = "periodic"
    RESCUE = "rescue"


class ResumeCandidate(NamedTuple):
    """The greatest is tried first. Ranks that see the same file produce equal candidates."""

    step: int
    is_regular: bool  # from `job.save()`
    copy: int
    name: str  # within the folder
    mtime_ns: int

    @property
    def is_sharded(self) -> bool:
        return self.name.endswith(".dcp")


@contextlib.contextmanager
def _reporting_errors(message: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, UnusableCheckpoint) as error:
        raise MigrationError(f"{message}: {archive.reason(error)}") from None


class Checkpoints:
    def __init__(self, folder: Path, state: TrainingState, keep: int | None, *, check_finite: bool) -> None:
        if keep is not None and (type(keep) is not int or keep < 1):
            raise MigrationError(f"keep must be a whole number from 1, or None for all, not {keep!r}")
        self.folder, self._digest, self._keep = folder.absolute(), state.digest, keep
        Header.of(packed := state.capture().packed, state.meshes)  # raises for what cannot be saved
        self._non_finite = FiniteCheck(state.model, unpack(*packed)) if check_finite else lambda _: None
        self._mark: Path | None = None
        self._directories: dict[Path, CheckpointDirectory] = {}
        self._lease: FolderLease | None = None
        with _reporting_errors(f"checkpoints cannot be written in {folder}"):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()

    def claim(self, job: str, host: str, is_active: Callable[[], bool]) -> None:
        """Takes the folder's lease. Raises MigrationError if another running job holds it."""
        lease = self._lease = FolderLease(self.folder, job, host, is_active)
        with _reporting_errors(f"checkpoints cannot be written in {self.folder}"):
            lease.acquire(lambda: self._remove_partials(Kind, lambda job, _: job != lease.job))

    def close(self) -> None:
        if self._mark:
            self._mark.unlink(missing_ok=True)
        if self._lease:
            self._lease.close()

    def leave_mark(self) -> str:
        """Makes a file, by which other ranks can tell that they share this folder."""
        assert self._lease
        with _reporting_errors(f"checkpoints cannot be written in {self.folder}"):
            self._mark = (
                self._mark or self.folder / f".{self._lease.job}-{1 << 60}-{secrets.token_hex(4)}.partial"
            )
            self._mark.touch()
        return self._mark.name

    def check_mark(self, name: str) -> None:
        if not (self.folder / name).exists():
            raise MigrationError(
                f"a sharded job needs a folder that all its hosts share, and {self.folder} is not"
            )

    def path(self, step: int, *, is_sharded: bool) -> Path:
        """That a checkpoint will have, unless the user's own file has its name."""
        return self.folder / file_name(step, is_sharded=is_sharded)

    def _directory(self, folder: Path) -> CheckpointDirectory:
        return self._directories.setdefault(folder, CheckpointDirectory(folder))

    def _remove_partials(self, kinds: Iterable[Kind], is_abandoned: Callable[[str, int], bool]) -> None:
        for path in [path for kind in kinds for path in (self.folder / kind).glob(".*.partial")]:
            if (name := re.fullmatch(_PARTIAL, path.name)) and is_abandoned(name["job"], int(name["step"])):
                with contextlib.suppress(OSError):
                    remove(path)

    def _destination(self, kind: Kind) -> Path:
        folder, lease = self.folder, self._lease
        assert lease
        for name in filter(None, (f"displaced-{lease.job}" * (not lease.is_held()), kind)):
            folder /= name
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
                with contextlib.suppress(OSError):  # not every file system has modes
                    shutil.copymode(self.folder, folder)  # another user may resume the job
        return folder

    def _partial(self, step: int, kind: Kind, tag: str) -> Path:
        """Ranks are at most one step apart, so the writer of an earlier one is dead or replaced.

        That does not hold for a rescue, whose remains are left to the next job.
        """
        lease = self._lease
        assert lease
        self._remove_partials(
            {kind} - {Kind.RESCUE}, lambda job, theirs: job == lease.job and theirs < step - 1
        )
        return self._destination(kind) / f".{lease.job}-{step}-{tag}.partial"

    def _failure(self, step: int) -> contextlib.AbstractContextManager[None]:
        return _reporting_errors(
            f"step {step} cannot be saved in {self.folder}, and no checkpoint was removed"
        )

    def save(self, step: int, state: dict[str, Any], ranks: list[bytes], kind: Kind) -> Path:
        """Removes no checkpoint until this one has been read back."""
        problem, header = self._non_finite(state), {"version": VERSION, "digest": self._digest, "step": step}
        entries = [torch.frombuffer(bytearray(each), dtype=torch.uint8) for each in ranks]
        with self._failure(step):
            partial = self._partial(step, kind, secrets.token_hex(4))
            try:
                archive.write(partial, header | {"ranks": entries} | state)
                return self._add(partial, step, kind, problem)
            finally:
                partial.unlink(missing_ok=True)

    def save_parts(self, votes: Votes, parts: dict[int, Snapshot], kind: Kind) -> Path | None:
        """Returns the path if these were the last parts."""
        replicas = votes.agreement.replicas
        with self._failure(votes.step):
            (partial := self._partial(votes.step, kind, f"{votes.generation:08x}")).mkdir(exist_ok=True)
            for owner, each in parts.items():
                sharded.write_part(partial, replicas[owner], each, self._non_finite(each.local_state()) or "")
            manifest = sharded.Manifest(VERSION, votes.step, votes.ranks, replicas)
            with contextlib.suppress(FileNotFoundError):  # another process has finished it
                if sharded.finish(partial, manifest):
                    sharded.remove_claims(path := self._add(partial, votes.step, kind, manifest.problem))
                    remove(partial)  # it is still there if this state had been saved before
                    return path
        return None

    def _add(self, partial: Path, step: int, kind: Kind, problem: str | None) -> Path:
        directory = self._directory(
            self._destination(kind)
        )  # another job may have taken the folder meanwhile
        path = directory.add(partial, step, is_finite=not problem)
        if directory.folder != self.folder / kind:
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
            for folder in (self.folder / kind for kind in Kind):
                for step, copy, path in self._directory(folder).entries():
                    with contextlib.suppress(FileNotFoundError):
                        name, mtime_ns = str(path.relative_to(self.folder)), os.lstat(path).st_mtime_ns
                        found.append(ResumeCandidate(step, folder == self.folder, copy, name, mtime_ns))
        return found

    def load(self, candidate: ResumeCandidate, rank: int, size: int) -> tuple[list[bytes], Snapshot]:
        """Returns each rank's own state, and this rank's of the rest.

        Raises UnusableCheckpoint if an older one should be tried, and MigrationError if none should.
        """
        path = self.folder / candidate.name
        try:
            step, ranks, snapshot = (
                self._read_part(path, rank, size) if candidate.is_sharded else self._read(path, size)
            )
        except PermissionError as error:
            raise MigrationError(f"{path} cannot be read: {error.strerror}") from None
        if step != candidate.step:
            raise UnusableCheckpoint(f"it holds step {step}, which is not the step in its name")
        if problem := self._non_finite(snapshot.local_state()):
            raise UnusableCheckpoint(f"{problem} (check_finite=False would accept that)")
        return ranks, snapshot

    def pin(self, candidate: ResumeCandidate) -> None:
        """It is then never removed. One that this user cannot pin, it cannot remove either."""
        path = self.folder / candidate.name
        with _reporting_errors(f"{path} cannot be resumed"), contextlib.suppress(PermissionError):
            self._directory(path.parent).pin(path)

    def _read(self, path: Path, size: int) -> tuple[int, list[bytes], Snapshot]:
        contents = archive.read(path)
        if not isinstance(contents, dict) or not {"version", "digest"} <= contents.keys():
            raise UnusableCheckpoint("it was not saved by a job")
        _check_version(path, contents["version"])
        if missing := {"step", "ranks", "model", "others"} - contents.keys():
            raise UnusableCheckpoint(f"it lacks {', '.join(sorted(missing))}")
        self._check_job(path, contents["digest"], len(contents["ranks"]), size)
        ranks = [each.numpy().tobytes() for each in contents["ranks"]]
        packed = pack({key: contents[key] for key in ("model", "others", "extras") if key in contents})
        return contents["step"], ranks, Snapshot(Header.of(packed, Meshes())).fill(packed)

    def _read_part(self, path: Path, rank: int, size: int) -> tuple[int, list[bytes], Snapshot]:
        _check_version(path, sharded.read_version(path))
        manifest = sharded.read_manifest(path)
        with archive.reading():
            digest = (
                rank_states.decode(manifest.ranks[rank]).digest
                if len(manifest.ranks) == size
                else self._digest
            )
        self._check_job(path, digest, len(manifest.ranks), size)
        return manifest.step, manifest.ranks, sharded.read_part(path, manifest, rank)

    def _check_job(self, path: Path, digest: str, ranks: int, size: int) -> None:
        if digest != self._digest:
            raise MigrationError(f"{path} is from another model: give this job a folder of its own")
        if ranks != size:
            raise MigrationError(
                f"{path} is from a job of {ranks} ranks, not {size}: give this job a folder of its own"
            )


def _check_version(path: Path, version: object) -> None:
    if version not in (1, VERSION):
        raise MigrationError(f"{path} has version {version}, which needs a later release")
