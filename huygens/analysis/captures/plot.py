"""Draws each edge's bounds, and the margin between them."""

from typing import IO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from huygens._units import MS, US
from huygens.analysis.captures.alignment import Alignment
from huygens.analysis.captures.margin import innermost
from huygens.analysis.captures.matching import CapturePair

FORMATS = "png", "svg", "pdf"
MAX_EDGES = 12
_DOTS = 1500


def _draw_edge(axes: Axes, alignment: Alignment, edge: CapturePair) -> None:
    a, b = (alignment.clocks[each].name.replace("$", r"\$") for each in (edge.a, edge.b))
    above, below = alignment.sides(edge)
    reach_ns = 2.5 * max(float(np.percentile(np.abs(each.offset_ns), 30)) for each in (above, below)) + 1
    unit, unit_ns = ("ms", MS) if reach_ns > 3 * MS else ("us", US)
    for side, points, colour, label in (
        (1, above, "#1859b8", f"{a} to {b}: at most"),
        (-1, below, "#c77700", f"{b} to {a}: at least"),
    ):
        some = points.time_s.argsort()[:: -(-len(points.time_s) // _DOTS)]
        closest = innermost(points, side, 300)
        times_s = np.concatenate((points.time_s[some], closest.time_s))
        offsets_ns = np.concatenate((points.offset_ns[some], closest.offset_ns))
        axes.plot(times_s, offsets_ns / unit_ns, ".", color=colour, markersize=2.5, label=f" {label}")
    bottom, top = below.offset_ns.max() / unit_ns, above.offset_ns.min() / unit_ns
    axes.axhspan(bottom, top, color="#cfe8d5", label="margin")
    axes.axhline(0, color="#146c36", linewidth=1.2, label="the fit")
    limit = reach_ns / unit_ns
    axes.set(ylim=(-limit, limit), xlabel="seconds", ylabel=f"offset minus the fit, {unit}")
    axes.set_title(f"How far {b} is ahead of {a}", loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, markerscale=3)


def draw(alignment: Alignment, file: IO[bytes], kind: str) -> None:
    """The busiest edges, in the order of the files."""
    busiest = sorted(alignment.edges, key=lambda each: -len(each.forward.departed_ns))[:MAX_EDGES]
    figure = Figure((10, 2.8 * len(busiest)), layout="constrained")
    busiest.sort(key=lambda each: (each.a, each.b))
    for axes, edge in zip(figure.subplots(len(busiest), squeeze=False)[:, 0], busiest, strict=True):
        _draw_edge(axes, alignment, edge)
    figure.savefig(file, format=kind, dpi=110)
