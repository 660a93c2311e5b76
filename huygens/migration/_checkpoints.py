"""A folder of checkpoints, named by step so that a stale rank's never replaces a later one."""

import os
import re
import secrets
import tempfile
from pathlib import Path
from typing import Any

import torch

from huygens.migration._group import as_bytes, as_tensor
from huygens.migration._protocol import NO_STEP, MigrationError

VERSION = 1


class Checkpoints:
    def __init__(self, folder: Path, digest: str) -> None:
        self._folder, self._digest = folder, digest
        self._written: Path | None = None
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise MigrationError(f"checkpoints cannot be written in {folder}: {error.strerror}") from None

    def path(self, step: int) -> Path:
        return self._folder / f"step-{step:09}.pt"

    def latest(self) -> int:
        names = (re.fullmatch(r"step-([0-9]{9})\.pt", each.name) for each in self._folder.glob("step-*.pt"))
        return max((int(each[1]) for each in names if each), default=NO_STEP)

    def save(self, step: int, state: dict[str, Any], marks: list[bytes]) -> Path:
        """Then removes the one that this process wrote before."""
        path, partial = self.path(step), self._folder / f".{secrets.token_hex(4)}.partial"
        whole = {
            "version": VERSION,
            "digest": self._digest,
            "step": step,
            "ranks": list(map(as_tensor, marks)),
        }
        try:
            with partial.open("wb") as file:
                torch.save(whole | state, file)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
            folder = os.open(self._folder, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
            if self._written and self._written != path:
                self._written.unlink(missing_ok=True)
        except (OSError, RuntimeError) as error:
            partial.unlink(missing_ok=True)
            raise MigrationError(f"{path} cannot be written: {error}") from None
        self._written = path
        return path

    def load(self, step: int, size: int) -> tuple[dict[str, Any], list[bytes]]:
        path = self.path(step)
        try:
            whole = torch.load(path, map_location="cpu", weights_only=True)
            version, digest, marks = whole["version"], whole["digest"], list(map(as_bytes, whole["ranks"]))
        except Exception as error:  # torch raises many kinds for a damaged file
            why = str(error).partition("\n")[0]
            raise MigrationError(
                f"{path} is no checkpoint that can be read, so move it away: {why}"
            ) from None
        if version != VERSION:
            raise MigrationError(f"{path} has version {version}, which needs a later release")
        if digest != self._digest or len(marks) != size:
            what = "another model" if digest != self._digest else f"a job of {len(marks)} ranks, not {size}"
            raise MigrationError(f"{path} is of {what}: give this job a folder of its own")
        return whole, marks
