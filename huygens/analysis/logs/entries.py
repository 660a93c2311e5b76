"""Joins each line that has no stamp to the entry above, and counts what needs a warning."""

from collections.abc import Iterable, Iterator

from huygens.analysis.logs.errors import Ambiguous
from huygens.analysis.logs.lines import MAX_ENTRY_CHARS
from huygens.analysis.logs.stamps import Stamp

ParsedLine = tuple[int, Stamp | None, str]
Entry = tuple[int, Stamp, str]


class Notes:
    """What a file's reader has to tell the user."""

    def __init__(self) -> None:
        self.formats: dict[str, None] = {}
        self.remarks: list[str] = []
        self.skipped, self.first_skipped = 0, ""
        self._counts: dict[str, list[int]] = {}

    def skip(self, text: str) -> None:
        self.skipped, self.first_skipped = self.skipped + 1, self.first_skipped or text

    def count(self, what: str, number: int) -> None:
        self._counts.setdefault(what, [0, number])[0] += 1

    def warnings(self) -> Iterator[str]:
        if self.skipped:
            lines = f"{self.skipped:,} line{'s' * (self.skipped > 1)}"
            yield f"left out {lines} above the first time: {self.first_skipped[:80]!r}"
        yield from self.remarks
        yield from (f"{what}: {count:,}, from line {first}" for what, (count, first) in self._counts.items())


UNTIMED = "records with no time that can be read stay with the entry above"


def assemble(lines: Iterable[ParsedLine], notes: Notes) -> Iterator[Entry]:
    head: Entry | None = None
    rest, size = list[str](), 0
    for line in lines:
        if line[1]:
            if head:
                yield _whole(head, rest) if rest else head
                size = 0
            head = line  # type: ignore[assignment]
        elif head:
            rest.append(line[2])
            if (size := size + len(line[2]) + 1) > MAX_ENTRY_CHARS:
                raise Ambiguous(
                    f"no time has been found for 4 MB, since line {head[0]}. Check --format", line[0]
                )
        elif line[2].strip():
            notes.skip(line[2])
    if head:
        yield _whole(head, rest)


def _whole(head: Entry, rest: list[str]) -> Entry:
    while rest and not rest[-1].strip():
        rest.pop()
    text = "\n".join([head[2], *rest])
    rest.clear()
    return head[0], head[1], text
