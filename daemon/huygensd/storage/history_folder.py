"""Lists the files of a history, and compresses those that are finished."""

import gzip
import io
import os
import stat
import struct
import tempfile
import time
import zlib
from pathlib import Path
from typing import NamedTuple

from huygens._history import FILE_NAME

# RFC 1952's header with a comment, which tells the daemon's compressed files from those of a user.
_GZIP_HEADER = b"\x1f\x8b\x08\x10\0\0\0\0\0\x03huygensd\0"
_DRAFT = ".compressing-"
GZIP_ERRORS = EOFError, zlib.error, gzip.BadGzipFile
CHUNK_BYTES = 1 << 16
_PAUSE_S = 0.02  # after each chunk, so that a backlog does not use up a container's CPU quota


class File(NamedTuple):
    number: int
    date: str
    suffix: str  # what follows ".history"
    path: Path

    @property
    def is_readable(self) -> bool:
        """By `huygens audit`."""
        return self.suffix in ("", ".gz")

    def open(self) -> io.BufferedIOBase:
        return gzip.open(self.path) if self.suffix else self.path.open("rb")

    def is_own(self) -> bool:
        """Only these are ever removed. Anything else is a user's archive, copy or link."""
        if not self.is_readable or not stat.S_ISREG(self.path.lstat().st_mode):
            return False
        try:
            with self.path.open("rb") as file:
                return not self.suffix or file.read(len(_GZIP_HEADER)) == _GZIP_HEADER
        except PermissionError:
            return False


def listing(folder: Path) -> list[File]:
    """Oldest first, with copies under any suffix."""
    matches = filter(None, map(FILE_NAME.fullmatch, os.listdir(folder)))
    return sorted(File(int(each[1]), each[2], each[3], folder / each[0]) for each in matches)


def remove_drafts(folder: Path) -> None:
    """A stop or a crash during compression leaves one."""
    for each in folder.glob(f"{_DRAFT}*"):
        each.unlink()


def _write_gzip(source: Path, target: Path) -> None:
    compressor, crc, size = zlib.compressobj(wbits=-zlib.MAX_WBITS), 0, 0
    with source.open("rb") as plain, target.open("wb") as file:
        file.write(_GZIP_HEADER)
        while chunk := plain.read(CHUNK_BYTES):
            file.write(compressor.compress(chunk))
            crc, size = zlib.crc32(chunk, crc), size + len(chunk)
            time.sleep(_PAUSE_S)
        file.write(compressor.flush() + struct.pack("<II", crc, size % 2**32))
        file.flush()
        old = source.stat()
        target.chmod(stat.S_IMODE(old.st_mode))
        os.utime(target, ns=(old.st_atime_ns, old.st_mtime_ns))
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # so that the check reads the disk


def _holds(compressed: Path, plain: Path) -> bool:
    """Whether it is sound, and begins with all of the plain file."""
    try:
        with gzip.open(compressed) as copy, plain.open("rb") as original:
            while chunk := original.read(CHUNK_BYTES):
                if copy.read(len(chunk)) != chunk:
                    return False
            copy.seek(0, os.SEEK_END)  # checks the CRC
    except GZIP_ERRORS:
        return False
    return True


def compress(plain: File) -> None:
    """The plain file goes only once a copy is on the disk, and has been read back. No file is overwritten."""
    folder, target = plain.path.parent, plain._replace(suffix=".gz", path=Path(f"{plain.path}.gz"))
    if not os.path.lexists(target.path):
        descriptor, name = tempfile.mkstemp(dir=folder, prefix=_DRAFT)
        os.close(descriptor)
        try:
            _write_gzip(plain.path, draft := Path(name))
            if not _holds(draft, plain.path):
                raise OSError(0, "its compressed copy read back wrong", str(plain.path))
            draft.rename(target.path)
        finally:
            Path(name).unlink(missing_ok=True)
    elif not (target.is_own() and _holds(target.path, plain.path)):
        return
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
    plain.path.unlink()
