"""The checkpoints in one directory: their names, and which of them may be removed.

Each that Huygens wrote has an empty marker file, whose name holds the checkpoint's name and fingerprint. A
file without one is the user's, and is never changed or removed.
"""

import itertools
import logging
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from huygens.migration._checkpoints import archive, sharded
from huygens.migration._checkpoints.archive import UnusableCheckpoint

log = logging.getLogger("huygens.migration")

_NAME = r"step-(?P<step>[0-9]{9,18})(?:-(?P<copy>[0-9]{1,9}))?\.(?:pt|dcp)"
_MARKER = rf"\.(?P<name>{_NAME})\.(?P<fingerprint>[0-9a-f]{{16}})\.(?P<kind>finite|nonfinite)"


class _MarkerFile(NamedTuple):
    step: int
    path: Path
    checkpoint: Path
    fingerprint: str
    is_finite: bool

    def matches(self) -> bool:
        return _has_fingerprint(self.checkpoint, self.fingerprint)


def _fingerprint(path: Path) -> str:
    return sharded.fingerprint(path) if path.is_dir() else archive.fingerprint(path)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)  # another rank may be removing it too
    else:
        path.unlink(missing_ok=True)


def file_name(step: int, copy: int = 1, *, is_sharded: bool) -> str:
    return f"step-{step:09}{f'-{copy}' * (copy > 1)}.{'dcp' if is_sharded else 'pt'}"


def _has_fingerprint(path: Path, fingerprint: str) -> bool:
    try:
        return _fingerprint(path) == fingerprint
    except (UnusableCheckpoint, PermissionError):
        return False


class CheckpointDirectory:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._verified: dict[Path, tuple[int, int]] = {}  # the size and mtime that each then had

    def _matching(self, pattern: str) -> list[re.Match[str]]:
        try:
            names = os.listdir(self.folder)
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [match for each in names if (match := re.fullmatch(pattern, each))]

    def entries(self) -> Iterator[tuple[int, int, Path]]:
        """Each checkpoint's step, copy and path. The copy is above 1 if the step's plain name was taken."""
        for each in self._matching(_NAME):
            yield int(each["step"]), int(each["copy"] or 1), self.folder / each[0]

    def _markers(self) -> list[_MarkerFile]:
        return [
            _MarkerFile(
                int(each["step"]),
                self.folder / each[0],
                self.folder / each["name"],
                each["fingerprint"],
                each["kind"] == "finite",
            )
            for each in self._matching(_MARKER)
        ]

    def pin(self, path: Path) -> None:
        """Removes the file's markers, so that it is never pruned."""
        for each in self._markers():
            if each.checkpoint == path:
                each.path.unlink(missing_ok=True)

    def _is_intact(self, path: Path) -> bool:
        """Verifies the file, unless this process has done so since it last changed."""
        status = path.stat()
        if path.is_dir() or self._verified.get(path) != (status.st_size, status.st_mtime_ns):
            try:
                (sharded if path.is_dir() else archive).verify(path)
            except UnusableCheckpoint as error:
                log.warning("huygens: %s is left where it is, and no longer counts: %s", path, error)
                self.pin(path)
                return False
            self._verified[path] = status.st_size, status.st_mtime_ns
        return True

    def add(self, partial: Path, step: int, *, is_finite: bool) -> Path:
        """Renames a verified file into place. It replaces only ours, and never finite with non-finite."""
        fingerprint, status = _fingerprint(partial), partial.stat()
        for copy in itertools.count(1):
            path = self.folder / file_name(step, copy, is_sharded=partial.is_dir())
            if not os.path.lexists(path):
                break
            if _has_fingerprint(path, fingerprint) and self._is_intact(path):
                return path  # the same state, saved again
            own = [each for each in self._markers() if each.checkpoint == path and each.matches()]
            if own and (is_finite or not own[0].is_finite):
                break
        path.with_name(f".{path.name}.{fingerprint}.{'finite' if is_finite else 'nonfinite'}").touch()
        if partial.is_dir():  # a rename replaces only a file
            remove(path)
        partial.replace(path)
        self._verified[path] = status.st_size, status.st_mtime_ns
        folder = os.open(self.folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
        return path

    def prune(self, step: int, keep: int) -> None:
        """Keeps ours of the last `keep` steps up to `step`, and of the last `keep` that are finite."""
        last: set[int] = set()
        finite: set[int] = set()
        for each in sorted((each for each in self._markers() if each.step <= step), reverse=True):
            quotas = [last, finite] if each.is_finite else [last]
            quotas = [steps for steps in quotas if len(steps) < keep or each.step in steps]
            if quotas:
                if each.checkpoint.exists() and self._is_intact(each.checkpoint) and each.matches():
                    for steps in quotas:
                        steps.add(each.step)
                    continue
            elif each.matches():
                remove(each.checkpoint)
                self._verified.pop(each.checkpoint, None)
            if each.step < step:  # or else another rank may be about to rename its file to this
                each.path.unlink(missing_ok=True)
