"""Finds hosts' histories, and reads those of their records that the hash chain bears out."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from huygens import _history
from huygens._history import MAX_LINE_BYTES, Header, Record
from huygens.analysis.files import CUT_SHORT, InputError, reading


class Volume(NamedTuple):
    """One file."""

    path: Path
    header: Header
    copies: tuple["Volume", ...] = ()  # other files with its chain and number


class Break(NamedTuple):
    file: str
    line: int
    why: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.why}"


def _paths(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        mend = ". Use sudo, or a copy" * isinstance(error, PermissionError)
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}{mend}")

    if os.path.isfile(root):
        yield root
        return
    for folder, _, names in os.walk(root, onerror=refuse):
        histories = sorted(each for each in names if each.endswith((".history", ".history.gz")))
        yield from (Path(folder, each) for each in histories)


def _present(path: Path) -> Path:
    """A running daemon may have compressed it since the folder was listed."""
    compressed = Path(f"{path}.gz")
    return compressed if not os.path.exists(path) and os.path.exists(compressed) else path


def find(roots: Iterable[Path], tell: Callable[[Break], None]) -> dict[str, list[Volume]]:
    """Each host's files in order."""
    found: dict[str, dict[tuple[str, int], Volume]] = defaultdict(dict)
    for root in roots:
        if not (paths := list(_paths(root))):
            raise InputError(f"{root} holds no history. A daemon writes one in STATE_DIR/history")
        for path in paths:
            with reading(_present(path)) as (file, _):
                first = file.readline(MAX_LINE_BYTES)
            header = _history.parse(first)[2]
            if not isinstance(header, Header):
                if path == root:
                    raise InputError(f"{path} is no history: it does not begin with a header")
                if first.strip(b"\0"):  # a crash can leave a new file empty
                    tell(Break(str(path), 1, "it does not begin with a header, so none of it is used"))
            elif header.version > _history.VERSION:
                raise InputError(
                    f"{path} has version {header.version}, which needs a later release of huygens"
                )
            else:
                volume, key = Volume(path, header), (header.chain, header.number)
                twin = found[header.host].get(key)
                found[header.host][key] = twin._replace(copies=(*twin.copies, volume)) if twin else volume
    if not found:
        raise InputError("none of those files is a history")
    return {host: _in_order(list(volumes.values())) for host, volumes in sorted(found.items())}


def _in_order(volumes: list[Volume]) -> list[Volume]:
    volumes.sort(key=lambda each: each.header.number)
    began = {each.header.chain: (each.header.date, each.header.number) for each in reversed(volumes)}
    return sorted(volumes, key=lambda each: (began[each.header.chain], each.header.chain))


def _completeness(volume: Volume) -> tuple[int, bool]:
    lines, is_whole = 0, False
    with reading(_present(volume.path)) as (file, _), contextlib.suppress(*CUT_SHORT):
        while chunk := file.read1(1 << 16):
            lines += chunk.count(b"\n")
        is_whole = True
    return lines, is_whole


def best_copy(volume: Volume) -> Volume:
    """The one with the most lines: a copy made during the day is larger than the whole day compressed."""
    return max((volume._replace(copies=()), *volume.copies), key=_completeness) if volume.copies else volume


def read(volume: Volume, tell: Callable[[Break], None]) -> Iterator[tuple[str, Record | None]]:
    """Each line's hash, and its record if that is sound.

    A last line without an end is what a crash leaves.
    """
    volume = best_copy(volume)
    previous, number = volume.header.previous, 0
    with reading(_present(volume.path)) as (file, _):
        try:
            while data := file.readline(MAX_LINE_BYTES):
                if not data.endswith(b"\n") and (len(data) < MAX_LINE_BYTES or b"\0" in data):
                    continue
                number += 1
                digest, body, record = _history.parse(data)
                is_linked = _history.link(previous, body) == digest
                if not is_linked:
                    edited = "this record was edited, or the one before it removed"
                    tell(Break(str(volume.path), number, edited if record else "this is not a record"))
                previous = digest if is_linked or data[64:65] == b" " else previous
                yield previous, record if is_linked else None
        except CUT_SHORT:
            tell(Break(str(volume.path), number + 1, "its gzip data is damaged from here on"))
