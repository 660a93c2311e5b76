"""The words and the table that describe links, for the terminal and for the HTML page."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from huygens import Event, FabricLink
from huygens._units import SECOND, format_duration
from huygens.cli import output
from huygens.cli.fabric.cables import Cable

NO_LINKS = "No links between switches are known"
WHY_NO_LINKS = (
    "Hosts on one layer-2 network, or behind one router, have no such link between them.",
    "Switches that do not answer traceroute cannot be seen, and neither can those under a tunnel.",
    "Tracing may have only just begun. `huygens trace SRC DST` shows what answers between two hosts.",
)
LEGEND = "LOSS and QUEUE are from FROM to TO, and BACK is the other direction. '-' is not known."

_WORDS = "FROM", "TO", "NETWORK", "TIERS", "RACK", "INCIDENT"
_FIGURES = "LOSS", "QUEUE", "BACK LOSS", "BACK QUEUE"


class LinkTable(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    words: int  # how many columns are text; the rest are figures


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("ch") else "s")


def summary(cables: Sequence[Cable]) -> str:
    switches = {(each.forward.network, name) for each in cables for name in each.forward.switches}
    window_s = max(each.forward.window_ns for each in cables) / SECOND
    links = counted(len(cables), "link")
    return f"{links} between {counted(len(switches), 'switch')}, worst first, over {window_s:g} s"


def left_out(count: int) -> str:
    return f"Left out: {counted(count, 'link')}, none worse than these. --all lists every link."


def _figures(link: FabricLink | None) -> list[str]:
    if not link:
        return ["-", "-"]
    return [output.percent(link.loss), "none" if link.queue_ns == 0 else format_duration(link.queue_ns)]


def _row(cable: Cable, kinds: dict[str, str]) -> list[str]:
    link = cable.forward
    return [
        *link.hop,
        link.network,
        " to ".join(map(str, link.tiers)),
        output.plain(", ".join(dict.fromkeys(filter(None, link.racks)))),
        kinds.get(cable.incident, cable.incident) if cable.incident else "",
        *_figures(link),
        *_figures(cable.back),
    ]


def link_table(cables: Iterable[Cable], incidents: Iterable[Event], without: Sequence[str] = ()) -> LinkTable:
    """Leaves out the columns that are empty, and those in `without`."""
    kinds: dict[str, str] = {each.incident: each.kind for each in incidents}
    headings, rows = (*_WORDS, *_FIGURES), [_row(each, kinds) for each in cables]
    kept = [
        column
        for column, heading in enumerate(headings)
        if heading not in without and any(row[column] for row in rows)
    ]
    return LinkTable(
        [headings[column] for column in kept],
        [[row[column] for column in kept] for row in rows],
        sum(column < len(_WORDS) for column in kept),
    )


def aligned(table: LinkTable) -> list[str]:
    """The headings and the rows as lines. `output.table` would take seconds for thousands of links."""
    rows = [table.headings, *table.rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(column: int, cell: str) -> str:
        gap = " " * (widths[column] - cell_len(cell))
        return cell + gap if column < table.words else gap + cell

    return ["  ".join(padded(*each) for each in enumerate(row)) for row in rows]
