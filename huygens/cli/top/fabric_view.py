"""The lines of `top` about the fabric: the incidents of links, switches and groups, and the worst links."""

from collections.abc import Sequence

from rich.text import Text

from huygens._incidents import headline
from huygens.cli.fabric import link_text
from huygens.cli.fabric.cables import Cable
from huygens.cli.incident_text import kind_style
from huygens.cli.open_incidents import Cause
from huygens.cli.top.ranking import Ranking

_OPTIONAL = "TIERS", "INCIDENT", "NETWORK", "RACK"  # a narrow screen drops these columns in turn


def cause_line(cause: Cause, width: int) -> Text:
    count = f" (+{link_text.counted(len(cause.symptoms), 'symptom')})" if cause.symptoms else ""
    line = Text(headline(cause.incident), kind_style(cause.incident.kind))
    line.truncate(max(width - len(count), 1), overflow="ellipsis")
    return Text.assemble(line, count)


def link_lines(ranking: Ranking, cables: Sequence[Cable], width: int) -> list[Text]:
    """The headings, and a line for each."""
    always = ("NETWORK",) if len(ranking.networks) < 2 else ()
    for dropped in range(len(_OPTIONAL) + 1):
        table = link_text.link_table(cables, ranking.incidents or (), (*always, *_OPTIONAL[:dropped]))
        headings, *rows = link_text.aligned(table)
        if len(headings) <= width:
            break
    styles = ("red" if each.incident else "yellow" if each.is_bad else "" for each in cables)
    return [Text(headings, "reverse"), *map(Text, rows, styles)]
