"""Opens input files, compressed or not, and writes output files atomically."""

import contextlib
import io
import os
import re
import secrets
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from xopen import xopen

from huygens._errors import HuygensError

STANDARD_INPUT = Path("-")
COMPRESSED_SUFFIX = re.compile(r"\.(gz|bz2|xz|zst)$")
_CHUNK_BYTES = 1 << 13  # small, since a chunk with damage in it is lost


class InputError(HuygensError):
    """A file cannot be used. The message names it, the cause and the fix."""


class Damaged(Exception):
    """A file is corrupt or truncated from here on."""


class _Content(io.RawIOBase):
    """Gives the decompressors' errors one type."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = xopen(file, "rb", threads=0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        try:
            data: bytes = self._file.read1(min(len(buffer), _CHUNK_BYTES))  # type: ignore[attr-defined]
        except Exception as error:
            raise error if isinstance(error, OSError) and error.errno else Damaged from None
        buffer[: len(data)] = data
        return len(data)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[tuple[io.BufferedReader, IO[bytes]]]:
    """Yields the content, and the underlying file, whose position shows progress."""
    try:
        # By descriptor, so that the content and not the name says how it is compressed.
        descriptor = os.dup(sys.stdin.fileno()) if path == STANDARD_INPUT else os.open(path, os.O_RDONLY)
        with open(descriptor, "rb") as file:
            yield io.BufferedReader(_Content(file)), file
    except Damaged:
        raise InputError(f"{path}: its compressed data is damaged") from None
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None


@contextlib.contextmanager
def writing(path: Path, inputs: Iterable[Path]) -> Iterator[IO[bytes]]:
    if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
        raise InputError(f"{path} is one of the inputs: write to another file")
    is_special = path.exists() and not path.is_file()
    temporary = path if is_special else path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with temporary.open("wb") as file:
            yield file
        if not is_special:
            os.replace(temporary, path)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None
    finally:
        if not is_special:
            with contextlib.suppress(OSError):
                temporary.unlink()
