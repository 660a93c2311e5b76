"""Decides whether a time at the start of a line is a stamp, or part of a message.

A file's first stamp gives its spelling. A line in another spelling may come from a second logger, or belong
to the entry above. It is an entry if only a logger would write it, or if its time is near that entry's.
"""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from huygens._units import MINUTE, SECOND
from huygens.analysis.logs.formats import LEVEL_AFTER, LEVEL_BEFORE, Format
from huygens.analysis.logs.stamps import Parts
from huygens.analysis.logs.zones import COMMON_WORD

NEAR_NS = range(-2 * SECOND, MINUTE)  # from the entry above
_NEAR_TO_ADOPT = 3  # such lines show that a second logger writes this spelling
_SPACED_ZONE = re.compile(r"(?! [AaPp]\.?[Mm]| 20\d\d)\s+[-+\w]")
_PLAIN_UTC = re.compile(r" UTC(?! [a-z])")


class Spelling(NamedTuple):
    format: str
    layout: str = ""
    has_zone: bool = False
    separator: str = ""  # before the fraction, if there is one


JSON = Spelling("json")


class Candidate:
    """A time that is where a format has its stamp."""

    def __init__(self, found: Format, match: re.Match[str]) -> None:
        self.format, self.match, self.line = found, match, match.string
        self.parts = Parts(*match.groups())
        self.start, self.end = match.start(1 if self.parts.minute else 3), match.end()

    @property
    def spelling(self) -> Spelling:
        minute, second, epoch, fraction, tail = self.parts
        layout = re.sub(r"[^\W\d_]{2,}", "a", re.sub(r"\d+", "0", re.sub(" +", " ", minute or ""))).upper()
        layout = f"epoch {len(epoch)}" if epoch else layout + ":0" * bool(second)
        opening = re.sub(r"""[^["'<(]""", "", self.line[max(self.start - 1, 0) : self.start])
        separator = self.line[self.match.start(4) - 1] if fraction else ""
        return Spelling(self.format.name, opening + layout, bool(epoch or tail), separator)

    @property
    def is_logged(self) -> bool:
        """Whether only a logger would write it."""
        level = LEVEL_BEFORE.search(self.line, 0, self.start) or LEVEL_AFTER.match(self.line, self.end)
        return self.format.is_distinct or bool(level)

    @property
    def is_bare_number(self) -> bool:
        return bool(self.parts.epoch) and self.format.name == "time-first" and not self.is_logged

    @property
    def has_seconds(self) -> bool:
        return bool(self.parts.second or self.parts.epoch)

    def drop_zone(self) -> None:
        self.parts, self.end = self.parts._replace(tail=""), self.match.start(5)


class Spellings:
    """Those that are a file's own."""

    def __init__(self, sample: Iterable[Candidate]) -> None:
        self.own: set[Spelling] = set()
        self._near = Counter[Spelling]()
        self._zoned: dict[tuple[str, str], int] = {}  # by how many lines those with a zone lead
        self._has_seconds = self._has_levels = False
        for each in sample:
            key = each.spelling.format, each.spelling.layout
            self._zoned[key] = self._zoned.get(key, 0) + (1 if each.parts.tail else -1)
            self._has_seconds |= each.has_seconds
            self._has_levels |= each.is_logged and not each.parts.epoch

    def is_zone_text(self, found: Candidate) -> bool:
        """Whether what looks like a zone begins the message, as in `WEST gateway is down`."""
        tail = found.parts.tail
        if (
            not _SPACED_ZONE.match(tail)
            or re.search(r"20\d\d", tail)
            or _PLAIN_UTC.match(found.line, found.match.start(5))
        ):
            return False
        lead = self._zoned.get((found.spelling.format, found.spelling.layout), 1)
        return lead < 0 or (lead == 0 and bool(COMMON_WORD.fullmatch(tail)))

    def is_only_a_number(self, found: Candidate) -> bool:
        """Such as a size, in a log with calendar times."""
        has_epochs = any("epoch" in each.layout for each in self.own)
        return found.is_bare_number and not has_epochs and bool(self.own or self._has_levels)

    def is_own(self, found: Candidate) -> bool:
        spelling = found.spelling
        whole, is_title = spelling._replace(separator=""), self._has_seconds and not found.has_seconds
        if not is_title and (found.is_logged or not self.own or whole in self.own):
            self.own.add(spelling)
            if spelling.has_zone and "T" in spelling.layout and not found.is_logged:
                self.own.add(whole)  # Go and Java leave out a fraction of 0
        return spelling in self.own

    def count_near(self, spelling: Spelling) -> None:
        self._near[spelling] += 1
        if self._near[spelling] >= _NEAR_TO_ADOPT:
            self.own.add(spelling)
