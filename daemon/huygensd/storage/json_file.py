"""Reads and writes the daemon's JSON files. Time does not depend on them, so no error here is fatal."""

import logging
from pathlib import Path
from typing import TypeVar

import msgspec

from huygens._files import replace

log = logging.getLogger(__name__)

_MAX_BYTES = 64 << 20
_T = TypeVar("_T")


def read(path: Path, kind: type[_T], otherwise: str) -> _T | None:
    """`otherwise` tells the operator what follows if the file is damaged."""
    try:
        with path.open("rb") as file:
            return msgspec.json.decode(file.read(_MAX_BYTES), type=kind)
    except FileNotFoundError:
        pass
    except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
        log.warning("%s cannot be used, %s: %s", path, otherwise, error)
    return None


def write(path: Path, data: bytes) -> str | None:
    """Returns what went wrong, if anything did."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        replace(path, data)
    except OSError as error:
        return f"{path} cannot be written: {error.strerror}. Check `state_dir`; time is not affected"
    return None
