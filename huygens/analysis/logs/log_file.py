"""A log that the user named, with the options that apply to it."""

import glob
import os
import re
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path

from huygens.analysis.files import COMPRESSED_SUFFIX, InputError
from huygens.analysis.logs.pattern import UserPattern


@dataclass
class LogFile:
    host: str
    path: Path
    given: str  # the name on the command line, which is the same for all files of a rotated set
    zone: tzinfo | None = None
    kind: str | None = None
    pattern: UserPattern | None = None
    field: str | None = None
    date_order: str | None = None
    year: int | None = None
    repeated: str | None = None


def _oldest_first(path: str) -> tuple[bool, int, str]:
    """logrotate counts up from the newest, as in app.log.2.gz, or appends a date."""
    name = COMPRESSED_SUFFIX.sub("", path)
    number = re.search(r"\.(\d{1,4})$", name)
    return not name[-1].isdigit(), -int(number[1]) if number else 0, name


def expand(host: str, given: str) -> list[LogFile]:
    """The shell does not expand a wildcard that follows `HOST=`."""
    name = os.path.expanduser(given)
    paths = [name] if os.path.lexists(name) else sorted(glob.glob(name), key=_oldest_first) or [name]
    for each in paths:
        if (plain := COMPRESSED_SUFFIX.sub("", each)) != each and plain in paths:
            raise InputError(
                f"{plain} and {each} may hold the same entries. Remove one, or name each file apart"
            )
    return [LogFile(host, Path(each), given) for each in paths]
