"""Reads the small text files that people edit, and replaces files atomically."""

import os
import re
import stat
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import webencodings

from huygens._errors import ConfigError

MAX_TEXT_BYTES = 1 << 20


def read_text(path: Path, if_missing: str) -> str:
    """The file's text, in UTF-8 or UTF-16 with any line ending. Raises a ConfigError that names the cause."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
    except FileNotFoundError:
        raise ConfigError(f"{path}: no such file. {if_missing}") from None
    except PermissionError:
        raise ConfigError(f"{path}: permission denied. Let the daemon's user read it.") from None
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}.") from None
    if len(data) > MAX_TEXT_BYTES:
        raise ConfigError(f"{path}: larger than 1 MB. Check that this is the right file.")
    try:
        text: str = webencodings.decode(data, webencodings.UTF8, "strict")[0]
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}: line {line} is not UTF-8 text. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        hint = "Text values need straight double quotes, and each key appears once."
        line = re.search(r"at line (\d+)", str(error))
        shown = f"\n    {text.split(chr(10))[int(line[1]) - 1][:200]!r}" if line else ""
        raise ConfigError(f"{path}: not valid TOML: {error}. {hint}{shown}") from None


def replace(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Writes a file so that a crash leaves the old one or the new. An old one's owner and mode are kept."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            if path.exists():
                old = path.stat()
                mode = stat.S_IMODE(old.st_mode)
                if os.geteuid() == 0:
                    os.fchown(descriptor, old.st_uid, old.st_gid)
            os.fchmod(descriptor, mode)
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise
