"""Puts the HUYG refclock into chronyd's configuration, and takes it out."""

import glob
import os
import re
from pathlib import Path

from huygens._config import Config
from huygens._errors import ConfigError
from huygens._files import replace

_MAIN_FILES = Path("/etc/chrony/chrony.conf"), Path("/etc/chrony.conf")  # Debian's, Red Hat's
_OWN_NAME = "huygens.conf"
_COMMENT = "# From `huygens install`. To change the delay, set `chrony_allowance` and run that again.\n"
_OURS = re.compile(r"\s*(?i:refclock)\s+SOCK\s+\S+(?P<options>.*\s(?i:refid)\s+HUYG(\s.*)?)", re.S)
_DELAY = re.compile(r"\s+delay\s+\S+", re.I)


def main_file() -> Path | None:
    return next(filter(Path.is_file, _MAIN_FILES), None)


def check(config: Config) -> None:
    """chronyd would not start with a line that it cannot parse, or a socket that it cannot make."""
    path = config.refclock_socket
    if re.search(r"[\s:]", str(path)) or len(os.fsencode(path)) > 107:
        raise ConfigError(
            f"{config.path}: `chrony_socket`: chronyd cannot use {path}. "
            "Choose a short path with no space or colon."
        )


def _lines(path: Path) -> list[str]:
    return [os.fsdecode(line) for line in path.read_bytes().splitlines(keepends=True)]


def _write(path: Path, lines: list[str]) -> None:
    replace(path.resolve(), os.fsencode("".join(lines)), 0o644)


def _arguments(path: Path, directive: str) -> list[str]:
    lines = map(str.split, _lines(path))
    return [each for words in lines if words and words[0].lower() == directive for each in words[1:]]


def _files(main: Path) -> list[Path]:
    """Every configuration file that chronyd reads."""
    found = [main.resolve()]
    for path in found:
        patterns = [f"{glob.escape(folder)}/*.conf" for folder in _arguments(path, "confdir")]
        for pattern in patterns + _arguments(path, "include"):
            named = {Path(each).resolve() for each in glob.glob(pattern)}
            found += sorted(each for each in named if each.is_file() and each not in found)
    return found


def _updated(line: str, config: Config) -> str:
    """Keeps the options that the user chose."""
    if not (match := _OURS.fullmatch(line)):
        return line
    options = _DELAY.sub("", match["options"]).split()
    # With no delay it won every selection that it took part in.
    is_preferred = "prefer" in options or not _DELAY.search(line)
    words = [each for each in options if each != "prefer"] + ["delay", config.refclock_delay]
    words += ["prefer"] * is_preferred
    return f"refclock SOCK {config.refclock_socket} {' '.join(words)}\n"


def add(main: Path, config: Config) -> list[Path]:
    """Returns the files that changed. A line that is there already is brought up to date in place."""
    texts = {path: _lines(path) for path in _files(main)}
    if any(_OURS.fullmatch(line) for lines in texts.values() for line in lines):
        updated = {path: [_updated(line, config) for line in lines] for path, lines in texts.items()}
    else:
        folders = [each for each in map(Path, _arguments(main, "confdir")) if each.is_dir()]
        path = (folders[0] / _OWN_NAME if folders else main).resolve()
        lines = texts.get(path, [])
        unended = ["\n"] if lines and not lines[-1].endswith("\n") else []
        updated = {path: [*lines, *unended, _COMMENT, f"{config.refclock_line}\n"]}
    changed = [path for path, lines in updated.items() if lines != texts.get(path)]
    for path in changed:
        _write(path, updated[path])
    return changed


def remove(main: Path) -> list[Path]:
    """Returns the files that changed."""
    changed = []
    for path in _files(main):
        lines = _lines(path)
        kept = [line for line in lines if line != _COMMENT and not _OURS.fullmatch(line)]
        if kept == lines:
            continue
        changed.append(path)
        if not kept and lines[0] == _COMMENT and path.name == _OWN_NAME:
            path.unlink()
        else:
            _write(path, kept)
    return changed
