"""Lays a ranking out on a screen of a given size. Only what fits is formatted, however large the mesh."""

from collections import Counter
from dataclasses import dataclass
from statistics import median_low

from rich.text import Text

from huygens._types import Delay
from huygens._units import format_duration
from huygens.cli import output
from huygens.cli.fabric.link_text import NO_LINKS
from huygens.cli.incident_text import UNKNOWN_INCIDENTS, kind_style
from huygens.cli.open_incidents import by_cause
from huygens.cli.top.fabric_view import cause_line, link_lines
from huygens.cli.top.ranking import SHARED_KINDS, Ranking, Row

FIGURES = "p99", "p50", "min", "loss"
_HEADINGS = "OFFSET", "ERROR", "BOUND", "IN P99", "OUT P99", "IN LOSS", "OUT LOSS"
_CELL, _STATE = 8, 9
_SLOW, _VERY_SLOW = 3, 10  # times the mesh's median
_LOSSY = 0.01  # as in the alert HuygensPathLoss
_OTHER_LINES = 5  # the headings and titles, and the gaps
_LINES_PER_FAULT = 10  # of the screen's height, for each shared incident and each bad link above the hosts


@dataclass
class ViewState:
    """What the keys change."""

    first: int = 0
    figure: str = FIGURES[0]
    rows: int = 1  # of hosts or links, as last drawn
    shows_links: bool = False

    def scroll_within(self, count: int, rows: int) -> slice:
        self.rows, self.first = rows, max(min(self.first, count - rows), 0)
        return slice(self.first, self.first + rows)


def _fitted(name: str, width: int) -> str:
    """Host names mostly differ at the end of their first label, so that is what is kept."""
    if len(name) > width:
        name = name.partition(".")[0] or name
    return (name if len(name) <= width else "~" + name[len(name) - width + 1 :]).ljust(width)


def _summary(ranking: Ranking) -> Text:
    line = Text(f"{len(ranking.hosts):,} hosts", "bold")
    for index, (state, count) in enumerate(Counter(host.state for host in ranking.hosts).items()):
        line.append(f"{',' if index else ':'} {count:,} ", "not bold").append(output.state(state))
    return line.append(f". {len(ranking.delays):,} paths, over 10 s.", "not bold")


def _networks(ranking: Ranking) -> list[Text]:
    if len(ranking.networks) < 2:
        return []
    parts = [
        Text(f"{each.name} loses {output.percent(each.loss)}", "red" if (each.loss or 0) >= _LOSSY else "")
        for each in ranking.networks
    ]
    return [Text.assemble(("Networks: ", "bold"), Text(", ").join(parts))]


def _incidents(ranking: Ranking, width: int, max_headlines: int) -> list[Text]:
    """Those of the fabric or of a group get a line each, and those of a network or of the mesh are named.

    The rest are counted, and symptoms are counted with their cause.
    """
    if ranking.incidents is None:
        return [Text(UNKNOWN_INCIDENTS, "bold red")]
    causes = by_cause(ranking.incidents)
    shared = [each for each in causes if each.incident.kind in SHARED_KINDS][:max_headlines]
    rest = [each.incident for each in causes if each not in shared]
    parts = [
        Text(f"{each.kind} on {each.network}" if each.network else each.kind, kind_style(each.kind))
        for each in rest
        if not each.host and each.kind not in SHARED_KINDS
    ]
    counts = Counter(each.kind for each in rest if each.host or each.kind in SHARED_KINDS)
    parts += [Text(f"{count:,} {kind}", kind_style(kind)) for kind, count in counts.most_common()]
    lines = [cause_line(each, width) for each in shared]
    title = "Other incidents: " if shared else "Incidents: "
    return [*lines, Text.assemble((title, "bold"), Text(", ").join(parts))] if parts else lines


def _bad_links(ranking: Ranking, width: int, max_rows: int) -> list[Text]:
    bad = [each for each in ranking.cables if each.is_bad]
    if not bad or not max_rows:
        return []
    title = f"Bad links between switches: {len(bad):,} of {len(ranking.cables):,}, worst first"
    return [Text(title, "bold"), *link_lines(ranking, bad[:max_rows], width), Text()]


def _all_links(ranking: Ranking, view: ViewState, width: int, height: int) -> list[Text]:
    if not ranking.cables:
        return [Text(f"{NO_LINKS}. `huygens fabric` says why.")]
    cables = ranking.cables[view.scroll_within(len(ranking.cables), max(height - 2, 1))]
    place = (
        f"Links {view.first + 1:,} to {view.first + len(cables):,} of {len(ranking.cables):,}, worst first"
    )
    return [Text(f"{place}; BACK is from TO to FROM", "bold"), *link_lines(ranking, cables, width)]


def _host_cells(host: Row) -> list[str]:
    delays = map(format_duration, (host.error_ns, host.bound_ns, host.in_p99_ns, host.out_p99_ns))
    losses = map(output.percent, (host.in_loss, host.out_loss))
    return [format_duration(host.offset_ns, signed=True), *delays, *losses]


def _column(heading: str, cells: list[Text]) -> list[Text]:
    """A column of words, with its heading first and a gap on its left."""
    cells = [Text(heading), *cells]
    width = max(map(len, cells))
    return [Text.assemble(" ", each, " " * (width - len(each))) for each in cells]


def _incident_cell(host: Row) -> Text:
    if host.incidents:
        return Text(host.incidents[0], kind_style(host.incidents[0]))
    return Text(f"({host.affected_by})" if host.affected_by else "", "dim")


def _last_columns(hosts: list[Row], *, with_network: bool) -> list[Text]:
    """The end of the heading and of each host's line."""
    columns = [_column("NETWORK", [Text(host.network or "-") for host in hosts])] if with_network else []
    if any(cells := list(map(_incident_cell, hosts))):
        columns.append(_column("INCIDENT", cells))
    return [Text.assemble(*(column[row] for column in columns)) for row in range(len(hosts) + 1)]


def _hosts(hosts: list[Row], width: int, *, with_network: bool) -> list[Text]:
    """A narrow screen drops the error column, then the offset, and then the bound."""
    longest = max(len(each) for each in ("HOST", *(host.name for host in hosts)))
    last_headings, *last_cells = _last_columns(hosts, with_network=with_network)
    room, columns = width - 1 - _STATE - len(last_headings), list(range(len(_HEADINGS)))
    for column in (1, 0, 2):
        if room - len(columns) * (_CELL + 1) < min(longest, 16):
            columns.remove(column)
    name_width = max(min(longest, room - len(columns) * (_CELL + 1)), 4)
    headings = "".join(f" {_HEADINGS[each]:>{_CELL}}" for each in columns)
    lines = [Text(f"{'HOST':{name_width}} {'STATE':{_STATE}}{headings}{last_headings}", "reverse")]
    for host, last in zip(hosts, last_cells, strict=True):
        cells, state = _host_cells(host), output.state(host.state[:_STATE])
        state.pad_right(_STATE - len(state))
        figures = (f" {cells[each]:>{_CELL}}" for each in columns)
        lines.append(Text.assemble(_fitted(host.name, name_width), " ", state, *figures, last))
    return lines


def _delay_ns(path: Delay, figure: str) -> int | None:
    return {"p50": path.p50_ns, "min": path.min_ns}.get(figure, path.p99_ns)


def _cell(path: Delay | None, figure: str, usual_ns: int) -> tuple[str, str]:
    if not path:
        return ".", "dim"
    if figure == "loss":
        return output.percent(path.loss), "red" if path.loss >= _LOSSY else ""
    if (delay_ns := _delay_ns(path, figure)) is None:
        return ("?", "yellow") if path.samples else ("lost", "bold red")
    if path.loss >= _LOSSY:
        return format_duration(delay_ns) + "!", "red"
    style = "red" if delay_ns > _VERY_SLOW * usual_ns else "yellow" if delay_ns > _SLOW * usual_ns else ""
    return format_duration(delay_ns), style


def _matrix(ranking: Ranking, names: list[str], figure: str, name_width: int) -> list[Text]:
    shown = {(each.src, each.dst): each for each in reversed(ranking.delays)}  # the worst network's
    usual_ns = median_low([ns for each in ranking.delays if (ns := _delay_ns(each, figure))] or [0])
    subject = "Loss" if figure == "loss" else f"One-way {figure}"
    title = f"{subject}, row to column. '.' not probed, '?' not synced, '!' lossy"
    numbers = "".join(f" {number:>{_CELL}}" for number in range(1, len(names) + 1))
    lines = [Text(title, "bold"), Text(" " * (name_width + 3) + numbers, "reverse")]
    for number, src in enumerate(names, 1):
        lines.append(Text(f"{number:2} {_fitted(src, name_width)}"))
        for dst in names:
            words, style = ("", "") if src == dst else _cell(shown.get((src, dst)), figure, usual_ns)
            lines[-1].append(f" {words:>{_CELL}}", style)
    return lines


def draw(ranking: Ranking, view: ViewState, width: int, height: int) -> list[Text]:
    """Also keeps the view's scrolling within the list."""
    name_width = min(max((len(host.name) for host in ranking.hosts), default=4), max(width // 6, 4))
    max_faults = height // _LINES_PER_FAULT
    summary = [_summary(ranking), *_networks(ranking), *_incidents(ranking, width, max(max_faults, 1))]
    if view.shows_links:
        return [*summary, *_all_links(ranking, view, width, height - len(summary))]
    summary += _bad_links(ranking, width, max_faults)
    room = max(height - len(summary) - _OTHER_LINES, 1)
    size = min((width - name_width - 3) // (_CELL + 1), max(room // 2, room - len(ranking.hosts)))
    names = ranking.ends_of_worst(size) if size >= 2 else []
    hosts = ranking.hosts[view.scroll_within(len(ranking.hosts), room - len(names))]
    first, last = view.first + 1, view.first + len(hosts)
    place = f"Hosts {first:,} to {last:,}, worst first; IN and OUT are each one's median path"
    with_network = len(ranking.networks) > 1
    place += ", on its worst network" * with_network
    lines = [*summary, Text(place, "bold"), *_hosts(hosts, width, with_network=with_network)]
    return [*lines, Text(), *_matrix(ranking, names, view.figure, name_width)] if names else lines
