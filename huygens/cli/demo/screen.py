"""Draws what the demo shows. Everything fits 80 columns and 24 lines."""

import math
from dataclasses import dataclass

from rich.console import Group, RenderableType
from rich.text import Text

from huygens import Delay
from huygens._units import US, format_duration
from huygens.cli import output
from huygens.cli.demo.fleet import HostReading

Matrix = dict[tuple[str, str], Delay]

_SLOW_NS = 200 * US
_MARKS_PER_DECADE = 3


@dataclass(frozen=True)
class Detection:
    after_ns: int  # from the host's going silent until a watcher had the event
    kind: str
    host: str
    evidence: str


@dataclass(frozen=True)
class Result:
    """The gap between the two clocks furthest apart in each step, the slowed path, and the lost host."""

    spread_at_start_ns: int
    spread_synced_ns: int
    spread_slowed_ns: int
    there: Delay
    back: Delay
    lost: list[Detection]


def _bar(error_ns: int) -> Text:
    style = "green" if abs(error_ns) < US else "yellow" if abs(error_ns) < 100 * US else "red"
    return Text("#" * (1 + round(_MARKS_PER_DECADE * math.log10(max(abs(error_ns), 1)))), style)


def clocks(readings: list[HostReading]) -> RenderableType:
    rows = [
        (
            each.host.name,
            output.state(each.time.state if each.time else "starting"),
            f"{each.host.frequency_ppm:+.0f} ppm",
            format_duration(each.system_offset_ns, signed=True),
            Text(format_duration(each.true_error_ns, signed=True), "bold"),
            _bar(each.true_error_ns),
        )
        for each in readings
    ]
    table = output.table(["HOST", "STATE", "FREQUENCY", "OWN CLOCK", "TRUE ERROR", "(log scale)"], rows, 2)
    table.columns[1].min_width, table.columns[-1].justify = 8, "left"
    return table


def matrix(names: list[str], delays: Matrix) -> RenderableType:
    def cell(src: str, dst: str) -> Text:
        median_ns = delays[src, dst].p50_ns if (src, dst) in delays else None
        text = "." if src == dst else format_duration(median_ns)
        return Text(text, "bold red" if median_ns and median_ns > _SLOW_NS else "")

    rows = [[Text(f"from {src}"), *(cell(src, dst) for dst in names)] for src in names]
    table = output.table(["ONE-WAY DELAY", *(f"to {name}" for name in names)], rows, 1)
    for column in table.columns[1:]:
        column.min_width = 8
    return table


def comparison(src: str, dst: str, delays: Matrix) -> RenderableType:
    there, back = (delays[pair].p50_ns if pair in delays else None for pair in ((src, dst), (dst, src)))
    half = format_duration(None if there is None or back is None else (there + back) / 2)
    rows = [
        (f"{src} -> {dst}", format_duration(there), half),
        (f"{dst} -> {src}", format_duration(back), half),
    ]
    return output.table(["PATH", "ONE-WAY (Huygens)", "RTT/2 (ping)"], rows, 1)


def timeline(detections: list[Detection]) -> RenderableType:
    lines = []
    for each in detections:
        headline = f"{each.kind} {each.host}", "bold red"
        after = f"{format_duration(each.after_ns):>8}  "
        lines.append(Text.assemble(after, headline, f"\n{'':10}{each.evidence}"))
    return Group(*lines)


def frame(caption: str, *parts: RenderableType) -> RenderableType:
    spaced = [item for part in parts for item in (Text(), part)]
    return Group(Text(caption, "bold cyan"), *spaced)


def summary(result: Result) -> str:
    there, back, down = result.there, result.back, result.lost[-1]
    assert there.p50_ns is not None
    assert back.p50_ns is not None
    return (
        f"\nThe clocks began {format_duration(result.spread_at_start_ns)} apart.\nThey agreed to "
        f"{format_duration(result.spread_synced_ns)}, and to {format_duration(result.spread_slowed_ns)} "
        "with the detour.\n"
        f"RTT/2 says {format_duration((there.p50_ns + back.p50_ns) / 2)} each way.\nIn truth {there.src} -> "
        f"{there.dst} takes {format_duration(there.p50_ns)}, the way back {format_duration(back.p50_ns)}.\n"
        f"{down.host} was known to be down {format_duration(down.after_ns)} after it went silent.\n"
        "Measured over loopback, with simulated oscillators."
    )
