"""Makes the HTML page of `huygens fabric --html`, which has no script and needs no other file."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from huygens import Event
from huygens._incidents import headline
from huygens.cli.fabric import link_text
from huygens.cli.fabric.cables import Cable
from huygens.cli.fabric.drawing import KEY, draw, escaped
from huygens.cli.fabric.layout import drawable
from huygens.cli.incident_text import UNKNOWN_INCIDENTS, time_text

_HEAD = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8"/>
<meta name="viewport" content="width=device-width, initial-scale=1"/>
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'"/>
<title>Huygens: fabric</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; margin: 2em; color: #1c2430; background: #fff; }
p, li { max-width: 60em; overflow-wrap: anywhere; }
.wide { overflow-x: auto; }
.note { color: #566170; }
path:hover { stroke-opacity: 1; stroke-width: 4; }
table { border-collapse: collapse; font: 13px monospace; }
th, td { padding: 3px 10px; border-bottom: 1px solid #d9dfe7; text-align: left; white-space: nowrap; }
.figure { text-align: right; }
.bad { font-weight: bold; background: #fdeeee; }
</style>
</head>
<body>
<h1>Fabric</h1>"""


def _note(text: str) -> str:
    return f'<p class="note">{escaped(text)}</p>'


def _incidents(incidents: Sequence[Event] | None) -> Iterator[str]:
    yield "<h2>Open incidents</h2>"
    if not incidents:
        yield _note(UNKNOWN_INCIDENTS if incidents is None else "None is about the fabric.")
        return
    yield "<ol>"
    for each in incidents:
        since = f'<span class="note">Since {time_text(each.since_ns)}</span>'
        yield f"<li><b>{escaped(headline(each))}</b><br/>{since}</li>"
    yield "</ol>"


def _drawings(cables: Sequence[Cable], incidents: Sequence[Event]) -> Iterator[str]:
    by_network = defaultdict(list)
    for cable in cables:
        by_network[cable.forward.network].append(cable)
    for network, own in by_network.items():
        yield f"<h2>Network {escaped(network)}</h2>"
        if len(drawn := drawable(own)) < len(own):
            yield _note(
                f"This network is too large to draw. These are {len(drawn):,} of its {len(own):,} links: "
                "the worst, and the others between the same switches."
            )
        yield f'<div class="wide">{draw(drawn, incidents)}</div>'
    yield _note(KEY)


def _table(cables: Sequence[Cable], incidents: Sequence[Event]) -> Iterator[str]:
    table = link_text.link_table(cables, incidents)

    def cells(tag: str, row: list[str]) -> str:
        starts = [tag] * table.words + [f'{tag} class="figure"'] * (len(row) - table.words)
        return "".join(f"<{start}>{escaped(cell)}</{tag}>" for start, cell in zip(starts, row, strict=True))

    yield f'<div class="wide"><table><tr>{cells("th", table.headings)}</tr>'
    for cable, row in zip(cables, table.rows, strict=True):
        yield ('<tr class="bad">' if cable.is_bad else "<tr>") + cells("td", row) + "</tr>"
    yield "</table></div>"


def page(cables: Sequence[Cable], incidents: Sequence[Event] | None, now_ns: int, max_rows: int) -> str:
    parts = [_HEAD, _note(f"As of {time_text(now_ns)}"), *_incidents(incidents)]
    if cables:
        parts += _drawings(cables, incidents or ())
        parts += ["<h2>Links</h2>", _note(f"{link_text.summary(cables)}. {link_text.LEGEND}")]
        parts += _table(cables[:max_rows], incidents or ())
        if len(cables) > max_rows:
            parts.append(_note(link_text.left_out(len(cables) - max_rows)))
    else:
        parts += [f"<h2>{link_text.NO_LINKS}</h2>", *map(_note, link_text.WHY_NO_LINKS)]
    return "\n".join([*parts, "</body>", "</html>", ""])
