"""Time zones, as logs and users write them."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from huygens.analysis.logs.errors import Ambiguous

# The time zone database's abbreviations, and those of Java and of German systems. Some have two meanings.
_ABBREVIATIONS = {
    -11: "SST",
    -10: "HST",
    -9: "AKST HDT",
    -8: "AKDT PST PT",
    -7: "MST PDT PT",
    -6: "CST CT MDT",
    -5: "ACT CDT COT CST CT EST ET PET",
    -4: "AMT AST BOT CDT CLT EDT ET VET",
    -3.5: "NST",
    -3: "ADT ART BRT CLST UYT",
    -2.5: "NDT",
    0: "GMT UTC WET",
    1: "BST CET IST MET MEZ WAT WEST",
    2: "CAT CEDT CEST EET IST MESZ MEST SAST",
    3: "AST EAT EEST IDT MSK TRT",
    3.5: "IRST",
    4: "AMT GST",
    5: "PKT UZT YEKT",
    5.5: "IST",
    5.75: "NPT",
    6: "BDT",
    7: "ICT KRAT NOVT WIB",
    8: "AWST CST HKT MYT PHT PST SGT SST WITA",
    9: "JST KST WIT",
    9.5: "ACST",
    10: "ACT AEST ChST GST",
    10.5: "ACDT",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
_MEANINGS = {
    name: [timedelta(hours=hours) for hours, others in _ABBREVIATIONS.items() if name in others.split()]
    for names in _ABBREVIATIONS.values()
    for name in names.split()
}
_OFFSET = r"[-+](?:0\d|1[0-4])(?::?(?:00|30|45)(?::00)?)?(?!\d|[.,:]\d)"
_FROM_UTC = r"(?:UTC|GMT) ?[-+]\d\d?(?::?\d\d)?(?!\d)"
_PLACE = r"(?:Africa|America|Antarctica|Asia|Atlantic|Australia|Canada|Etc|Europe|Indian|Pacific|US)/[\w/+-]+"
_NAME = rf"(?:{_FROM_UTC}|{_PLACE}|(?=[A-Z][A-Zh]{{1,3}}\b)(?:{'|'.join(_MEANINGS)})\b(?![=/]|[-.]\w))"
_BRACKETED = rf" ?[\[(]{_NAME}[\])]"
# What may follow a time. An offset decides, and a name after it only repeats it.
_GAP = r"[ \t]{0,2}"
_NUMERIC = rf"(?:[Zz]\b| Z\b|{_GAP}{_OFFSET}(?![a-zA-Z%]))"
ZONE = rf"(?:{_NUMERIC}(?:{_BRACKETED}| {_NAME}|)|{_GAP}{_NAME}|{_BRACKETED})"
# After a space, these begin a message as easily as they end a time.
COMMON_WORD = re.compile(r"\s+(?:[-+]\d+|Z|ACT|ART|AST|CAT|CT|ET|PT|EAT|MET|PET|SST|WEST|WET)")


def parse_zone(text: str) -> tzinfo:
    """A zone that needs nothing else to settle it."""
    if text.upper() in ("UTC", "Z", "GMT"):
        return UTC
    if match := re.fullmatch(r"(?:UTC|GMT)? ?([-+])([01]?\d|2[0-3])(?::?([0-5]\d)(?::00)?)?", text):
        return timezone(int(f"{match[1]}1") * timedelta(hours=int(match[2]), minutes=int(match[3] or 0)))
    try:
        return ZoneInfo(text)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(
            f"{text!r} is not a time zone: give one such as UTC, Europe/Berlin or +01:00"
        ) from None


def zone_of(text: str, local: datetime, given: tzinfo | None) -> tzinfo:
    """The zone that `text` names, or the given one if it is empty."""
    name = re.split(r"(?<!UTC)(?<!GMT) |[\[\]()]| (?![-+])", text.lstrip(" \t[("))[0]
    if not name:
        if not given:
            raise Ambiguous(
                "has no time zone. Add --timezone, such as --timezone UTC or --timezone HOST=Europe/Berlin"
            )
        return given
    if not (offsets := _MEANINGS.get(name)):
        return parse_zone(name)
    if len(offsets) > 1:
        allowed = {local.replace(tzinfo=given, fold=fold).utcoffset() for fold in (0, 1)}
        if len(settled := [each for each in offsets if each in allowed]) != 1:
            choices = " or ".join(str(timezone(each))[3:] for each in offsets)
            unsettled = f", and {given} is none of them" * bool(given)
            raise Ambiguous(
                f"is in {name}, which names more than one zone{unsettled}. Add --timezone {choices}"
            )
        offsets = settled
    return timezone(offsets[0])
