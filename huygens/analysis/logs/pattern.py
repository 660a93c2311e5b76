"""A user's own format: a regular expression, with strftime's directives for the time."""

import re
from datetime import date

from huygens._units import MINUTE, SECOND
from huygens.analysis.logs.dates import MONTH, WEEKDAY, month_of
from huygens.analysis.logs.errors import Ambiguous
from huygens.analysis.logs.formats import LABELS
from huygens.analysis.logs.stamps import CTIME, DATED, SYSLOG, Stamp, StampReader, from_epoch
from huygens.analysis.logs.zones import ZONE

_DIRECTIVES = {
    **dict.fromkeys("mdHIMS", r"\d\d?"),
    **dict.fromkeys("bB", MONTH),
    **dict.fromkeys("aA", WEEKDAY.replace(",? ", "")),
    **dict.fromkeys("zZ", ZONE),
    "Y": r"\d{4}",
    "y": r"\d\d",
    "e": r" ?\d\d?",
    "f": r"\d{1,9}",
    "p": "[AaPp][Mm]",
    "s": r"\d{10}(?:\d{3}){0,3}",
    "t": "",
}
_ALIASES = {"e": "d", "b": "m", "B": "m", "I": "H", "y": "Y", "Z": "z"}
_REST = re.compile(rf"(?:[.,](?P<f>\d{{1,9}}))?(?P<z>{ZONE})?", re.ASCII)  # which a pattern may leave out
_ANY = [re.compile(each, re.ASCII) for each in (DATED, CTIME, SYSLOG)]


def _group(match: re.Match[str]) -> str:
    if (letter := match[1]) == "%":
        return "%"
    if letter not in _DIRECTIVES:
        raise ValueError(f"%{letter} is not a directive")
    pattern = _DIRECTIVES[letter] or "|".join(each.pattern for each in _ANY)
    return f"(?P<{_ALIASES.get(letter, letter)}>{pattern})"


class UserPattern:
    def __init__(self, text: str) -> None:
        spelt_out = text.removeprefix("^").replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S")
        flags = "i" * spelt_out.startswith("(?i)")
        try:
            body = re.sub("%(.)", _group, spelt_out.removeprefix("(?i)").removeprefix("^"))
            self._regex = re.compile(f"{LABELS}(?{flags}:{body})", re.ASCII)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(
                f"{text!r} is not a regular expression: {getattr(error, 'msg', error)}"
            ) from None
        names = self._regex.groupindex.keys()
        if not (names & {"t", "s"} or names >= set("mdHM")):
            raise ValueError(
                r"it must hold %t, for a time in a usual spelling, or fields such as %d%m%Y %H%M%S"
            )

    def read(self, line: str, reader: StampReader) -> Stamp | None:
        if not (match := self._regex.match(line)):
            return None
        found = {name: text.strip() for name, text in match.groupdict().items() if text}
        if "t" in found:
            stamp = next(filter(None, (each.match(line, match.start("t")) for each in _ANY)))
            return reader.from_parts(stamp.groups())
        if "s" in found:
            return from_epoch(found["s"], found.get("f"))
        if (last := match.lastgroup) in ("S", "f") and (rest := _REST.match(line, match.end(last))):
            found |= {name: text.strip() for name, text in rest.groupdict().items() if text}
        try:
            return self._from_fields(found, reader)
        except (ValueError, KeyError):
            raise Ambiguous(f"{match[0][:80]!r} is not a valid time. Check --pattern") from None
        except Ambiguous as error:
            raise Ambiguous(f"{match[0][:80]!r} {error}") from None

    @staticmethod
    def _from_fields(found: dict[str, str], reader: StampReader) -> Stamp:
        month, day, hour, second = (
            month_of(found["m"]),
            int(found["d"]),
            int(found["H"]),
            int(found.get("S", 0)),
        )
        if second > 60:
            raise ValueError
        year, fraction = found.get("Y"), found.get("f", "")
        when = (
            date(int(year) + 2000 * (len(year) == 2), month, day)
            if year
            else reader.dates.without_year(month, day)
        )
        hour = hour % 12 + 12 * (found["p"].lower() == "pm") if "p" in found else hour
        start_ns, again_ns = reader.minute_ns(when, hour, int(found["M"]), found.get("z", ""))
        unit_ns = SECOND // 10 ** len(fraction) if "S" in found else MINUTE
        return start_ns + second * SECOND + int(fraction or 0) * unit_ns, unit_ns, again_ns
