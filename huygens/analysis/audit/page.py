"""An audit as one HTML file, which has no script and fetches nothing."""

import math
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files

from huygens._json import rfc3339
from huygens._units import DAY, MINUTE, format_duration
from huygens.analysis.audit import report
from huygens.analysis.audit.findings import Findings
from huygens.analysis.audit.report import Audit, instant

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 960, 240, 64, 950, 10, 210
_KEY = {
    '<line class="mesh" x2="24" y1="5" y2="5"/>': "mesh time",
    '<line class="system" x2="24" y1="5" y2="5"/>': "system clock",
    '<line class="limit" x2="24" y1="5" y2="5"/>': "tolerance",
    '<rect class="excursion" width="24" height="10"/>': "excursion",
    '<rect class="gap" width="24" height="10"/>': "gap",
}


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]], kind: str = "") -> str:
    def cell(index: int, text: str) -> str:
        mark = f' class="{text}"' if index == 2 and text in ("pass", "FAIL") else ""
        return f"<td{mark}>{escape(text)}</td>"

    body = "\n".join(f"<tr>{''.join(cell(*each) for each in enumerate(row))}</tr>" for row in rows)
    head = "".join(f"<th>{each}</th>" for each in headings)
    content = f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody>"
    return f'<div class="wide"><table class="{kind}">{content}</table></div>'


def _plot(host: Findings, tolerance_ns: int) -> Iterator[str]:
    span_ns, trace = max(host.until_ns - host.since_ns, 1), host.trace
    points = [(key * trace.bin_ns + trace.bin_ns // 2, each) for key, each in sorted(trace.bins.items())]
    decades = [math.log10(max(ns, 1)) for ns in [tolerance_ns, *(ns for _, each in points for ns in each)]]
    low, high = math.floor(min(decades) - 0.05), math.ceil(max(decades) + 0.05)

    def x(ns: int) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * min(max((ns - host.since_ns) / span_ns, 0), 1), 1)

    def y(ns: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (math.log10(max(ns, 1)) - low) / (high - low), 1)

    yield f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Bounds on the distance from UTC">'
    for kind, spans in (("excursion", host.overall.excursions), ("gap", host.gaps)):
        for left, right in dict.fromkeys((int(x(each.start_ns)), int(x(each.end_ns))) for each in spans):
            width = max(right - left, 2)
            yield f'<rect class="{kind}" x="{left}" y="{_TOP}" width="{width}" height="{_BOTTOM - _TOP}"/>'
    for decade in range(low, high + 1, 1 + (high - low) // 9):
        level = y(10**decade)
        yield f'<line class="grid" x1="{_LEFT}" x2="{_RIGHT}" y1="{level}" y2="{level}"/>'
        label = format_duration(10**decade).replace(".00 ", " ").replace(".0 ", " ")
        yield f'<text x="{_LEFT - 8}" y="{level + 4}" text-anchor="end">{label}</text>'
    digits = slice(0, 16) if span_ns > DAY else slice(11, 19 if span_ns > MINUTE else 21)
    for quarter, anchor in enumerate(("start", "middle", "middle", "middle", "end")):
        at_ns = host.since_ns + span_ns * quarter // 4
        label = rfc3339(at_ns)[digits].replace("T", " ")
        yield f'<text x="{x(at_ns)}" y="{_BOTTOM + 20}" text-anchor="{anchor}">{label}</text>'
    reach_ns = 2 * max(trace.bin_ns, 10**9)  # a line is not drawn across what is not known
    for column, kind in ((1, "system"), (0, "mesh")):
        moves = (
            ("L" if index and at_ns - points[index - 1][0] <= reach_ns else "M")
            + f"{x(at_ns)} {y(each[column])}h0"
            for index, (at_ns, each) in enumerate(points)
        )
        yield f'<path class="{kind}" d="{"".join(moves)}"/>'
    level = y(tolerance_ns)
    yield f'<line class="limit" x1="{_LEFT}" x2="{_RIGHT}" y1="{level}" y2="{level}"/></svg>'
    key = "".join(f"<svg>{sample}</svg>{words}" for sample, words in _KEY.items())
    yield f'<div class="key">Bounds on the distance from UTC:{key}</div>'


def _section(host: Findings, tolerance_ns: int) -> Iterator[str]:
    result = "pass" if host.passes else "FAIL"
    which = f" ({' and '.join(report.CLOCKS[each] for each in host.failed_clocks)})" * (not host.passes)
    yield f'<h2>{escape(host.name)}: <span class="{result}">{result}</span>{which}</h2>'
    if host.until_ns > host.since_ns:
        yield from _plot(host, tolerance_ns)
    if rows := report.span_rows(host):
        yield _table(report.SPAN_HEADINGS, rows, "spans")
    for each in host.breaks:
        yield f'<p class="warning">The chain is broken: {escape(str(each))}.</p>'
    steps = [f"{format_duration(ns, signed=True)} at {instant(at_ns)}" for at_ns, ns in host.steps]
    facts = {
        "References": ", ".join(sorted(host.references)) or "none",
        "Timescales": ", ".join(sorted(host.timescales)) or "none",
        "Steps of the system clock": "; ".join(steps) or "none",
        "Records": f"{host.records:,}",
        "Last hash": host.head,
        "Notes": "; ".join(host.notes),
    }
    items = "".join(f"<dt>{name}</dt><dd>{escape(text)}</dd>" for name, text in facts.items() if text)
    yield f"<dl>{items}</dl>"


def render(audit: Audit, footer: str) -> str:
    result, answer = "pass" if audit.passes else "FAIL", escape(audit.answer)
    style = files(__package__).joinpath("page.css").read_text()
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; '
        "style-src 'unsafe-inline'\">",
        f"<title>Clock audit</title><style>{style}</style><h1>Clock audit</h1>",
        f'<p class="answer">{escape(audit.question)} <span class="{result}">{answer}</span></p>',
        *(f'<p class="warning">{escape(each)}</p>' for each in audit.warnings()),
        _table(report.SUMMARY_HEADINGS, audit.summary_rows()),
        *(part for each in audit.hosts for part in _section(each, audit.criteria.tolerance_ns)),
        f"<footer><p>{escape(report.DISCLAIMER)}</p><p>Times are mesh time, in UTC. "
        f"{escape(footer)}</p></footer></html>",
    ]
    return "\n".join(parts) + "\n"
