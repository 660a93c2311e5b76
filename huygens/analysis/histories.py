"""Finds hosts' histories, and reads the records that the hash chain verifies."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from huygens import _history
from huygens._history import MAX_LINE_BYTES, Header, Record
from huygens.analysis.files import GZIP_ERRORS, InputError, reading


class HistoryFile(NamedTuple):
    path: Path
    header: Header
    copies: tuple["HistoryFile", ...] = ()  # other files with its chain and number


class ChainBreak(NamedTuple):
    file: str
    line: int
    why: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.why}"


def _paths(root: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        fix = ". Use sudo, or a copy" * isinstance(error, PermissionError)
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}{fix}")

    if os.path.isfile(root):
        yield root
        return
    for folder, _, names in os.walk(root, onerror=fail):
        histories = sorted(each for each in names if each.endswith((".history", ".history.gz")))
        yield from (Path(folder, each) for each in histories)


def _present(path: Path) -> Path:
    """A running daemon may have compressed it since the folder was listed."""
    compressed = Path(f"{path}.gz")
    return compressed if not os.path.exists(path) and os.path.exists(compressed) else path


def find(roots: Iterable[Path], on_break: Callable[[ChainBreak], None]) -> dict[str, list[HistoryFile]]:
    """Each host's files in order."""
    found: dict[str, dict[tuple[str, int], HistoryFile]] = defaultdict(dict)
    for root in roots:
        if not (paths := list(_paths(root))):
            raise InputError(f"{root} holds no history. A daemon writes one in STATE_DIR/history")
        for path in paths:
            with reading(_present(path)) as (file, _):
                first = file.readline(MAX_LINE_BYTES)
            header = _history.parse(first)[2]
            if not isinstance(header, Header):
                if path == root:
                    raise InputError(f"{path} is not a history file: it does not begin with a header")
                if first.strip(b"\0"):  # a crash can leave a new file empty
                    on_break(
                        ChainBreak(str(path), 1, "it does not begin with a header, so none of it is used")
                    )
            elif header.version > _history.VERSION:
                raise InputError(
                    f"{path} has version {header.version}, which needs a later release of huygens"
                )
            else:
                history, key = HistoryFile(path, header), (header.chain, header.number)
                original = found[header.host].get(key)
                found[header.host][key] = (
                    original._replace(copies=(*original.copies, history)) if original else history
                )
    if not found:
        raise InputError("none of those files is a history")
    return {host: _in_order(list(files.values())) for host, files in sorted(found.items())}


def _in_order(files: list[HistoryFile]) -> list[HistoryFile]:
    files.sort(key=lambda each: each.header.number)
    began = {each.header.chain: (each.header.date, each.header.number) for each in reversed(files)}
    return sorted(files, key=lambda each: (began[each.header.chain], each.header.chain))


def _completeness(history: HistoryFile) -> tuple[int, bool]:
    lines, is_whole = 0, False
    with reading(_present(history.path)) as (file, _), contextlib.suppress(*GZIP_ERRORS):
        while chunk := file.read1(1 << 16):
            lines += chunk.count(b"\n")
        is_whole = True
    return lines, is_whole


def best_copy(history: HistoryFile) -> HistoryFile:
    """The one with the most lines: a copy made during the day is larger than the whole day compressed."""
    return (
        max((history._replace(copies=()), *history.copies), key=_completeness) if history.copies else history
    )


def read(history: HistoryFile, on_break: Callable[[ChainBreak], None]) -> Iterator[tuple[str, Record | None]]:
    """Each line's hash, and its record if that is valid.

    A last line without a newline is what a crash leaves.
    """
    history = best_copy(history)
    previous, number = history.header.previous, 0
    with reading(_present(history.path)) as (file, _):
        try:
            while data := file.readline(MAX_LINE_BYTES):
                if not data.endswith(b"\n") and (len(data) < MAX_LINE_BYTES or b"\0" in data):
                    continue
                number += 1
                digest, body, record = _history.parse(data)
                is_linked = _history.link(previous, body) == digest
                if not is_linked:
                    edited = "this record was edited, or the one before it removed"
                    on_break(
                        ChainBreak(str(history.path), number, edited if record else "this is not a record")
                    )
                previous = digest if is_linked or data[64:65] == b" " else previous
                yield previous, record if is_linked else None
        except GZIP_ERRORS:
            on_break(ChainBreak(str(history.path), number + 1, "its gzip data is damaged from here on"))
