"""Lays a ranking out on a screen of a given size. Only what fits is formatted, however large the mesh."""

from collections import Counter
from dataclasses import dataclass
from statistics import median_low

from rich.text import Text

from huygens._types import Delay
from huygens._units import format_duration
from huygens.cli import output
from huygens.cli.top.ranking import Ranking, Row

FIGURES = "p99", "p50", "min", "loss"
_HEADINGS = "OFFSET", "ERROR", "BOUND", "IN P99", "OUT P99", "IN LOSS", "OUT LOSS"
_CELL, _STATE = 8, 9
_SLOW, _VERY_SLOW = 3, 10  # times the mesh's median
_OTHER_LINES = 6  # the summary, the headings and titles, and the gaps


@dataclass
class ViewState:
    """What the keys change."""

    first: int = 0
    figure: str = FIGURES[0]
    rows: int = 1  # of hosts, as last drawn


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


def _host_cells(host: Row) -> list[str]:
    delays = map(format_duration, (host.error_ns, host.bound_ns, host.in_p99_ns, host.out_p99_ns))
    losses = map(output.percent, (host.in_loss, host.out_loss))
    return [format_duration(host.offset_ns, signed=True), *delays, *losses]


def _hosts(hosts: list[Row], width: int) -> list[Text]:
    """A narrow screen drops the error column, and then the offset."""
    longest = max(len(each) for each in ("HOST", *(host.name for host in hosts)))
    columns = list(range(len(_HEADINGS)))
    for column in (1, 0):
        if width - 1 - _STATE - len(columns) * (_CELL + 1) < min(longest, 16):
            columns.remove(column)
    name_width = max(min(longest, width - 1 - _STATE - len(columns) * (_CELL + 1)), 4)
    headings = "".join(f" {_HEADINGS[each]:>{_CELL}}" for each in columns)
    lines = [Text(f"{'HOST':{name_width}} {'STATE':{_STATE}}{headings}", "reverse")]
    for host in hosts:
        cells, state = _host_cells(host), output.state(host.state[:_STATE])
        state.pad_right(_STATE - len(state))
        figures = (f" {cells[each]:>{_CELL}}" for each in columns)
        lines.append(Text.assemble(_fitted(host.name, name_width), " ", state, *figures))
    return lines


def _delay_ns(path: Delay, figure: str) -> int | None:
    return {"p50": path.p50_ns, "min": path.min_ns}.get(figure, path.p99_ns)


def _cell(path: Delay | None, figure: str, usual_ns: int) -> tuple[str, str]:
    if not path:
        return ".", "dim"
    if figure == "loss":
        return output.percent(path.loss), "red" if path.loss >= 0.01 else ""
    if (delay_ns := _delay_ns(path, figure)) is None:
        return ("?", "yellow") if path.samples else ("lost", "bold red")
    if path.loss >= 0.01:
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
    room = max(height - _OTHER_LINES, 1)
    size = min((width - name_width - 3) // (_CELL + 1), max(room // 2, room - len(ranking.hosts)))
    names = ranking.ends_of_worst(size) if size >= 2 else []
    view.rows = room - len(names)
    view.first = max(min(view.first, len(ranking.hosts) - view.rows), 0)
    hosts = ranking.hosts[view.first : view.first + view.rows]
    first, last = view.first + 1, view.first + len(hosts)
    place = f"Hosts {first:,} to {last:,}, worst first; IN and OUT are each one's median path"
    lines = [_summary(ranking), Text(place, "bold"), *_hosts(hosts, width)]
    return [*lines, Text(), *_matrix(ranking, names, view.figure, name_width)] if names else lines
