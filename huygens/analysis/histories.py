"""Finds hosts' histories, and reads the records that the hash chain verifies."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from huygens import _history
from huygens._history import MAX_LINE_BYTES, Header, Record
from huygens.analysis.files import Damaged, InputError, reading

_NAMED_AS_HISTORY = re.compile(r"\.history(?!.*\.(sha\d*|md5|sig|asc)(sum)?$)", re.IGNORECASE)
_ARCHIVE = re.compile(r".*\.(tar(\.\w+)?|t[gbx]z2?|zip|7z|rar)", re.IGNORECASE)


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


class Unused(NamedTuple):
    """A file or folder that may stand for a host, and is not read."""

    path: str
    why: str


def _walk(root: Path) -> tuple[list[Path], list[Path]]:
    """The files and the folders beneath it, through links."""

    def fail(error: OSError) -> None:
        fix = ". Use sudo, or a copy" * isinstance(error, PermissionError)
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}{fix}")

    if os.path.isfile(root):
        return [root], []
    files, folders = list[Path](), list[Path]()
    for folder, inner, names in os.walk(root, onerror=fail, followlinks=True):
        here = Path(folder).resolve()
        visible = (each for each in sorted(inner) if not each.startswith(".") and each != "lost+found")
        above = {each.resolve() for each in Path(folder).parents} | {here}
        inner[:] = [each for each in visible if (here / each).resolve() not in above]
        files += [Path(folder, each) for each in sorted(names) if not each.startswith(".")]
        folders += [Path(folder, each) for each in inner]
    return files, folders


def _present(path: Path) -> Path:
    """A running daemon may have compressed it since the folder was listed."""
    compressed = Path(f"{path}.gz")
    return compressed if not os.path.exists(path) and os.path.exists(compressed) else path


class _Unusable(Exception):
    """Why a file that should be a history is not used."""


def _header(path: Path) -> Header | None:
    """None for a file that has nothing to do with histories."""
    path, is_named = _present(path), _NAMED_AS_HISTORY.search(path.name)
    if path.is_symlink() and not path.exists():
        raise _Unusable("it is a link to nothing")
    if _ARCHIVE.fullmatch(path.name):
        raise _Unusable("it is an archive. Unpack it")
    if not path.is_file():
        return None
    try:
        with reading(path) as (file, _):
            first = file.readline(MAX_LINE_BYTES)
    except InputError as error:
        if is_named:
            raise _Unusable(str(error).removeprefix(f"{path}: ")) from None
        return None
    header = _history.parse(first)[2]
    if isinstance(header, Header):
        if header.version > _history.VERSION:
            raise InputError(f"{path} has version {header.version}, which needs a later release of huygens")
        return header
    is_daemons = (name := _history.FILE_NAME.fullmatch(path.name)) and not name[3]
    if not is_named or (is_daemons and not first.strip(b"\0")):  # a crash can leave a new file empty
        return None
    raise _Unusable(
        "it does not begin with a header, so none of it is used. "
        "Copy it again as it is: not through an editor, and compressed only with gzip, bzip2, xz or zstd"
    )


def _unused_folders(root: Path, folders: list[Path], hosts: dict[Path, str]) -> Iterator[Unused]:
    """Those that stand beside a host's folder, and hold no history of their own."""
    beneath: dict[Path, set[str]] = defaultdict(set)
    for path, host in hosts.items():
        for each in path.parents:
            beneath[each].add(host)

    def is_one_hosts(folder: Path) -> bool:
        """A copy of a host's files, or of its state directory, where other folders are usual."""
        own = beneath.get(folder, set())
        return (
            folder.is_relative_to(root)
            and len(own) == 1
            and (folder.name in own or folder / "history" in beneath)
        )

    for each in folders:
        own = beneath.get(each, set())
        if each.parent not in beneath or any(map(is_one_hosts, each.parents)):
            continue
        if not own:
            yield Unused(str(each), "it holds no history")
        elif len(own) == 1 and (host := min(own)) not in each.name and each.with_name(host) in beneath:
            yield Unused(str(each), f"it holds only the history of {host}")


def find(roots: Iterable[Path], on_unused: Callable[[Unused], None]) -> dict[str, list[HistoryFile]]:
    """Each host's files in order. They are known by their content, whatever their names."""
    found: dict[str, dict[tuple[str, int], HistoryFile]] = defaultdict(dict)
    for root in roots:
        (paths, folders), hosts, why = _walk(root), {}, ""
        for path in paths:
            try:
                header = _header(path)
            except _Unusable as error:
                on_unused(Unused(str(path), str(error)))
                why = f". As for {path.name}, {error}"
                continue
            if header:
                history, key, hosts[path] = (
                    HistoryFile(path, header),
                    (header.chain, header.number),
                    header.host,
                )
                original = found[header.host].get(key)
                found[header.host][key] = (
                    original._replace(copies=(*original.copies, history)) if original else history
                )
            elif path == root:
                raise InputError(f"{path} is not a history file: it does not begin with a header")
        if not hosts:
            raise InputError(f"{root} holds no history{why or '. A daemon writes one in STATE_DIR/history'}")
        for each in _unused_folders(root, folders, hosts):
            on_unused(each)
    return {host: _in_order(list(files.values())) for host, files in sorted(found.items())}


def _in_order(files: list[HistoryFile]) -> list[HistoryFile]:
    files.sort(key=lambda each: each.header.number)
    began = {each.header.chain: (each.header.date, each.header.number) for each in reversed(files)}
    return sorted(files, key=lambda each: (began[each.header.chain], each.header.chain))


def _completeness(history: HistoryFile) -> tuple[int, bool]:
    lines, is_whole = 0, False
    with reading(_present(history.path)) as (file, _), contextlib.suppress(Damaged):
        while chunk := file.read1(1 << 16):
            lines += chunk.count(b"\n")
        is_whole = True
    return lines, is_whole


def best_copy(history: HistoryFile) -> HistoryFile:
    """The one with the most lines: a copy made during the day is larger than the whole day compressed."""
    return (
        max((history._replace(copies=()), *history.copies), key=_completeness) if history.copies else history
    )


def _whole_lines(history: HistoryFile) -> Iterator[bytes]:
    with reading(_present(history.path)) as (file, _), contextlib.suppress(Damaged):
        while line := file.readline(MAX_LINE_BYTES):
            if line.endswith(b"\n"):
                yield line.rstrip(b"\r\n")


def disagreements(history: HistoryFile, best: HistoryFile) -> Iterator[ChainBreak]:
    """Every other copy must be the beginning of the best."""
    for copy in (each for each in (history, *history.copies) if each.path != best.path):
        for number, (one, other) in enumerate(zip(_whole_lines(copy), _whole_lines(best), strict=False), 1):
            if one != other:
                yield ChainBreak(str(copy.path), number, f"it differs from its copy {best.path}")
                break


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
        except Damaged:
            on_break(ChainBreak(str(history.path), number + 1, "its compressed data is damaged from here on"))
