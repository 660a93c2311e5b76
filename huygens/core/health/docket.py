"""The mesh's incidents. The judge writes them, and every host keeps a copy for the next judge."""

from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from huygens.core.messages import Bulletin, Case, Name, Position, Whole, encode

FORGOTTEN = "forgotten"  # the kind of a case that is born resolved, and tells coordinators to drop its host
KEPT_RESOLVED = 1024
_KEPT_TERMS = 8
_PAGE_BYTES = 3000


class Saved(NamedTuple):
    judge: Name
    position: Position
    floor: Whole
    cases: tuple[Case, ...]


class Docket:
    def __init__(self, saved: Saved | None, on_change: Callable[[Case], None]) -> None:
        self.judge, self.position, self.floor, cases = saved or ("", Position(), 0, ())
        self.open: dict[int, Case] = {}
        self._all: dict[int, Case] = {}  # in the order of their serials
        self._ends: dict[int, int] = {}  # how far this copy went in earlier terms
        self._pages: dict[Position, Bulletin] = {}
        self._on_change = on_change
        self._store(cases)

    def saved(self) -> Saved | None:
        return Saved(self.judge, self.position, self.floor, tuple(self._all.values())) if self.judge else None

    def get(self, number: int) -> Case | None:
        return self._all.get(number)

    def cases(self) -> Iterable[Case]:
        return self._all.values()

    def _store(self, cases: Iterable[Case]) -> None:
        for case in sorted(cases, key=lambda each: each.serial):
            self._all.pop(case.id, None)
            self._all[case.id] = case
            if case.resolution:
                self.open.pop(case.id, None)
            else:
                self.open[case.id] = case
        while len(self._all) - len(self.open) > KEPT_RESOLVED:
            oldest = next(each for each in self._all.values() if each.resolution)
            self.floor = max(self.floor, self._all.pop(oldest.id).serial)
        self._pages = {}

    def _move(self, judge: str, position: Position) -> None:
        if position.term != self.position.term and self.position.term:
            self._ends[self.position.term] = self.position.serial
            if len(self._ends) > _KEPT_TERMS:
                del self._ends[next(iter(self._ends))]
        self.judge, self.position, self._pages = judge, position, {}

    def begin_term(self, judge: str, term: int) -> None:
        self._move(judge, Position(term, self.position.serial))

    def write(self, case: Case) -> Case:
        """For the judge."""
        serial = self.position.serial + 1
        case = replace(case, serial=serial, opened=case.opened if case.id in self._all else serial)
        self.position = Position(self.position.term, serial)
        self._store([case])
        self._on_change(case)
        return case

    def adopt(self, last: Bulletin, cases: Iterable[Case], *, whole: bool) -> None:
        """Takes the cases of a run of bulletins. If they are the whole docket, all others go."""
        self._move(last.judge, last.reaches)
        if whole:
            self._all, self.open, self._ends, self.floor = {}, {}, {}, last.floor
        self._store(cases)

    def bulletin(self, base: Position, *, presiding: bool) -> Bulletin:
        """One page. A copy that took another turn than this one is sent the docket from its start."""
        term, serial = self.position.term, self.position.serial
        if base.serial > (serial if base.term == term else self._ends.get(base.term, -1)):
            base = Position()
        if not (bulletin := self._pages.get(base)):
            later = list(takewhile(lambda case: case.serial > base.serial, reversed(self._all.values())))
            page: list[Case] = []
            size = 0
            while later and size < _PAGE_BYTES:
                page.append(later.pop())
                size += len(encode(page[-1]))
            reaches = Position(term, page[-1].serial if later else serial)
            if len(self._pages) > 256:
                self._pages = {}
            bulletin = self._pages[base] = Bulletin(
                self.judge, True, base, reaches, serial, self.floor, len(self.open), tuple(page)
            )
        return bulletin if presiding else replace(bulletin, presiding=False)
