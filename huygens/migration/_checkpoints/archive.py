"""Writes and checks the zip archive that `torch.save` makes. `torch.load` ignores its checksums."""

import contextlib
import functools
import hashlib
import operator
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.serialization import config

from huygens.migration._state.leaves import leaves, replaced

_CHUNK_BYTES = 1 << 20
# Version 1 could hold these.
_NUMPY: list[Any] = [np.ndarray, np.dtype, np.float64().__reduce__()[0], np.zeros(0).__reduce__()[0]]
_NUMPY += {type(np.dtype(each)) for each in "?bBhHiIlLefdFD"}


class UnusableCheckpoint(Exception):
    """A file that no job can resume from. The message says why."""


def reason(error: BaseException) -> str:
    """The underlying OS error, if any: torch wraps a failed write in an error of its own."""
    for each in (error, error.__context__):
        if isinstance(each, OSError) and each.strerror:
            return each.strerror
    return str(error).partition("\n")[0].partition(". ")[0]


@contextlib.contextmanager
def reading() -> Iterator[None]:
    try:
        yield
    except (PermissionError, MemoryError):  # which say nothing about the file
        raise
    except Exception as error:  # torch and zipfile raise many kinds
        raise UnusableCheckpoint(f"it is damaged ({reason(error)})") from None


def fingerprint(path: Path) -> str:
    """A hash of the contents, computed from the archive's index alone."""
    with reading(), zipfile.ZipFile(path) as archive:
        index = [(each.filename, each.file_size, each.CRC) for each in archive.infolist()]
    return hashlib.blake2b(repr(index).encode(), digest_size=8).hexdigest()


def verify(path: Path) -> None:
    """Checks every entry against its checksum, which is 0 if the writer had turned torch's checksums off."""
    with reading(), zipfile.ZipFile(path) as archive:
        for entry in (each for each in archive.infolist() if each.CRC):
            with archive.open(entry) as file:
                while file.read(_CHUNK_BYTES):
                    pass


def _without_numpy(contents: dict[str, Any]) -> dict[str, Any]:
    """`torch.load` refuses NumPy's types. So they become its own, and `numpy` says where they were."""
    found = [(path, each) for path, each in leaves(contents) if isinstance(each, np.ndarray | np.generic)]
    for path, each in found:
        replaced(contents, path, each.tolist())
    shapes = [
        (path, each.dtype.str, each.shape if isinstance(each, np.ndarray) else None) for path, each in found
    ]
    return contents | {"numpy": shapes}


def _with_numpy(contents: Any) -> Any:
    for path, dtype, shape in contents.pop("numpy", ()) if isinstance(contents, dict) else ():
        array = np.array(functools.reduce(operator.getitem, path, contents), dtype)
        replaced(contents, path, array[()] if shape is None else array.reshape(shape))
    return contents


def write(path: Path, contents: dict[str, Any]) -> None:
    """Writes the archive, then verifies it from the disk and not from the page cache."""
    with path.open("xb") as file, config.patch("save.compute_crc32", True):  # type: ignore[attr-defined]
        torch.save(_without_numpy(contents), file)
        file.flush()
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    verify(path)
    with reading():
        classes = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))
    if classes:
        raise UnusableCheckpoint(
            f"a state_dict holds more than tensors and plain values: {', '.join(classes)}"
        )


def read(path: Path) -> Any:
    verify(path)
    with reading(), torch.serialization.safe_globals(_NUMPY):
        return _with_numpy(torch.load(path, map_location="cpu", weights_only=True))
