"""Opens input files, gzipped or not, and writes output files atomically."""

import contextlib
import gzip
import io
import os
import secrets
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, cast

from huygens._errors import HuygensError

GZIP_ERRORS = EOFError, zlib.error, gzip.BadGzipFile  # what reading raises if a gzip stream is damaged


class InputError(HuygensError):
    """A file cannot be used. The message names it, the cause and the fix."""


@contextlib.contextmanager
def reading(path: Path) -> Iterator[tuple[io.BufferedReader, IO[bytes]]]:
    """Yields the content, and the underlying file, whose position shows progress."""
    try:
        with path.open("rb") as file:
            is_gzip = file.peek(2)[:2] == b"\x1f\x8b"
            yield (cast(io.BufferedReader, gzip.GzipFile(fileobj=file)) if is_gzip else file), file
    except GZIP_ERRORS:
        raise InputError(f"{path}: its gzip data is damaged") from None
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
