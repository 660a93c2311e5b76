"""Reads a file as numbered lines."""

import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO

import webencodings

from huygens.analysis.files import Damaged
from huygens.analysis.logs.errors import Ambiguous

MAX_ENTRY_CHARS = 4 << 20
_BLOCK_BYTES = 1 << 18
_HOLE = "\0" * 4  # what truncation by logrotate, or a crash, leaves between two entries
_HOLES = re.compile(r"\0{4,}")

Line = tuple[int, str]


class LineReader:
    def __init__(self, content: IO[bytes], advance: Callable[[], None]) -> None:
        self._content, self._advance = content, advance
        self.count, self.bytes_read, self.is_damaged = 0, 0, False

    def __iter__(self) -> Iterator[Line]:
        return itertools.chain.from_iterable(self._blocks())

    def _bytes(self) -> Iterator[bytes]:
        block = bytearray()
        try:
            while data := self._content.read1(_BLOCK_BYTES):  # type: ignore[attr-defined]
                block += data
                if len(block) >= _BLOCK_BYTES:
                    self.bytes_read += len(block)
                    yield bytes(block)
                    block.clear()
                    self._advance()
        except Damaged:
            self.is_damaged = True
            del block[block.rfind(b"\n") + 1 :]
        yield bytes(block)

    def _blocks(self) -> Iterator[Iterable[Line]]:
        texts, _ = webencodings.iter_decode(self._bytes(), webencodings.UTF8, "backslashreplace")
        newlines, rest = io.IncrementalNewlineDecoder(None, translate=True), ""
        for text in itertools.chain(texts, ["\n"]):
            text = rest + newlines.decode(text)
            has_nuls = "\0" in text
            *lines, rest = (_HOLES.sub(_HOLE, text) if has_nuls else text).split("\n")
            numbered = enumerate(lines, self.count + 1)
            self.count += len(lines)
            yield _without_nuls(numbered) if has_nuls else numbered
            if len(rest) > MAX_ENTRY_CHARS:
                raise Ambiguous("it is longer than 4 MB. Is this a log?", self.count + 1)


def _without_nuls(lines: Iterable[Line]) -> Iterator[Line]:
    return ((number, piece) for number, line in lines for piece in line.strip("\0").split(_HOLE))
