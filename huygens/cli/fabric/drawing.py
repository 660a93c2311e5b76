"""Draws one network's switches and links as SVG, with the tiers from left to right."""

import html
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from huygens import Event, FabricLink
from huygens._units import format_duration
from huygens.cli import output
from huygens.cli.fabric.cables import Cable, is_bad
from huygens.cli.fabric.layout import Switch, columns

KEY = (
    "A thick arrow is a link that an incident names, in the direction that fails. A dashed arrow has loss or "
    "a queue, but no incident. A filled box with a cross is a switch or a rack that an incident names. "
    "Numbers in brackets refer to the list of incidents. Point at a link to see its figures."
)
_RED, _AMBER, _GREY, _INK = "#b3121b", "#9a5b00", "#7d8896", "#1c2430"
# In pixels.
_CHAR, _LINE = 7.3, 16  # of 12 px monospace
_BOX_HEIGHT, _COLUMN_GAP, _MARGIN, _TOP = 18, 380, 16, 40
_MIN_PITCH, _MIN_HEIGHT, _PARALLEL_GAP, _BULGE = 23, 300, 4, 70
_ARROW_ROOM = 70  # on each side of a label
_MAX_LABELS = 12
_LABEL_PLACES = 0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8  # along the link

Point = tuple[float, float]


class _Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    def overlaps(self, other: "_Box") -> bool:
        return -other.width < other.x - self.x < self.width and -other.height < other.y - self.y < self.height

    def svg(self, fill: str, stroke: str) -> str:
        place = f'x="{self.x:.0f}" y="{self.y:.0f}" width="{self.width:.0f}" height="{self.height:.0f}"'
        return f'<rect {place} rx="3" fill="{fill}" stroke="{stroke}"/>'


class _Curve(NamedTuple):
    """A quadratic Bezier curve. It is straight unless it joins two switches of one tier."""

    start: Point
    control: Point
    end: Point

    def at(self, share: float) -> Point:
        x, y = (
            (1 - share) ** 2 * start + 2 * share * (1 - share) * control + share**2 * end
            for start, control, end in zip(*self, strict=True)
        )
        return x, y

    def svg(self, attributes: str, title: str) -> str:
        start, control, end = (f"{x:.1f},{y:.1f}" for x, y in self)
        return f'<path d="M{start} Q{control} {end}" {attributes}><title>{escaped(title)}</title></path>'

    def arrowhead(self, share: float, colour: str, *, is_back: bool) -> str:
        (x, y), (next_x, next_y) = self.at(share), self.at(share + (-0.01 if is_back else 0.01))
        angle = math.degrees(math.atan2(next_y - y, next_x - x))
        place = f"translate({x:.1f},{y:.1f}) rotate({angle:.0f})"
        return f'<polygon points="10,0 -8,-8 -8,8" transform="{place}" fill="{colour}"/>'


def escaped(text: str) -> str:
    return html.escape(output.plain(text))


def _text(x: float, y: float, words: str, colour: str = _INK, anchor: str = "middle") -> str:
    """`y` is the middle of the line."""
    return f'<text x="{x:.0f}" y="{y + 4:.0f}" fill="{colour}" text-anchor="{anchor}">{escaped(words)}</text>'


def _width(lines: Sequence[str]) -> float:
    return _CHAR * max((cell_len(output.plain(each)) for each in lines), default=0) + 12


def _figures(link: FabricLink) -> str:
    loss = "loss not known" if link.loss is None else f"{output.percent(link.loss)} loss"
    return loss + (f", queue {format_duration(link.queue_ns)}" if link.queue_ns else "")


def _ends(link: FabricLink) -> str:
    return " \u2192 ".join(link.hop)


class _Drawing:
    def __init__(self, cables: Sequence[Cable], incidents: Sequence[Event]) -> None:
        self._cables, self._columns = cables, columns(cables)
        self._names = {each.incident: f"[{number}] {each.kind}" for number, each in enumerate(incidents, 1)}
        self._of_switches = {each.incident for each in incidents if each.switch}
        self._marks = dict(self._find_marks(incidents))
        self._boxes: dict[str, _Box] = {}
        self._labels: list[_Box] = []
        self._place_switches()

    def _find_marks(self, incidents: Sequence[Event]) -> Iterator[tuple[str, str]]:
        """Each switch that an incident names, by any of its addresses or by its rack."""
        links = [link for cable in self._cables for link in cable.directions]
        switch_at = {
            address: name for link in links for address, name in zip(link.hop, link.switches, strict=True)
        }
        for incident in reversed(incidents):
            if incident.network in (None, links[0].network):
                named = switch_at.get(incident.switch or "", incident.switch)
                for switch in (each for column in self._columns for each in column):
                    groups = f"router={switch.name}", f"rack={switch.rack or ''}"
                    if switch.name == named or incident.group in groups:
                        yield switch.name, self._names[incident.incident]

    def _caption(self, switch: Switch) -> str:
        mark = self._marks.get(switch.name)
        return f"\u00d7 {switch.name} {mark}" if mark else switch.name

    def _place_switches(self) -> None:
        height = max(_MIN_PITCH * max(map(len, self._columns)), _MIN_HEIGHT)
        x = _MARGIN + _width([f"rack {each.rack}" for each in self._columns[0] if each.rack])
        bad_ends = [_ends(each.forward) for each in self._cables if each.is_bad]
        gap = max(_COLUMN_GAP, _width(bad_ends) + 2 * _ARROW_ROOM)
        for column in self._columns:
            width = _width(list(map(self._caption, column)))
            for place, switch in enumerate(column):
                y = _TOP + height * (place + 0.5) / len(column) - _BOX_HEIGHT / 2
                self._boxes[switch.name] = _Box(x, y, width, _BOX_HEIGHT)
            x += width + gap
        top = {each.name for each in self._columns[-1]}
        has_curves = any(top.issuperset(each.forward.switches) for each in self._cables)
        self._size = x - gap * (not has_curves) + _MARGIN, _TOP + height + 2 * _MARGIN

    def _curves(self) -> Iterator[_Curve]:
        earlier: Counter[frozenset[str]] = Counter()
        for cable in self._cables:
            parallel = earlier[ends := frozenset(cable.forward.switches)]
            earlier[ends] += 1
            shift = _PARALLEL_GAP * (0, 1, -1, 2, -2)[parallel % 5]
            tail, head = (self._boxes[name] for name in cable.forward.switches)
            start, end = (
                (one.x + one.width * (one.x <= other.x), one.y + one.height / 2 + shift)
                for one, other in ((tail, head), (head, tail))
            )
            bulge = 2 * _BULGE * (tail.x == head.x)
            yield _Curve(start, ((start[0] + end[0]) / 2 + bulge, (start[1] + end[1]) / 2), end)

    def _switches(self) -> Iterator[str]:
        for column in self._columns:
            first = self._boxes[column[0].name]
            yield _text(first.x + first.width / 2, _MARGIN, f"Tier {column[0].tier}")
            for switch in column:
                box, is_marked = self._boxes[switch.name], switch.name in self._marks
                middle = box.y + box.height / 2
                yield box.svg(_RED, _RED) if is_marked else box.svg("#eef2f7", _GREY)
                yield _text(
                    box.x + box.width / 2, middle, self._caption(switch), "#fff" if is_marked else _INK
                )
                if switch.rack:
                    yield _text(box.x - 6, middle, f"rack {switch.rack}", anchor="end")

    def _label(self, cable: Cable, curve: _Curve, colour: str) -> Iterator[str]:
        """It is left out if there is no room on the link: the table has the same figures."""
        lines = [self._names.get(cable.incident, f"incident {cable.incident}")] if cable.incident else []
        lines += [line for link in cable.directions if is_bad(link) for line in (_ends(link), _figures(link))]
        width, height = _width(lines), _LINE * len(lines) + 6
        left = 0 if curve.start[0] == curve.end[0] else width / 2  # a curve's label goes beside it
        for x, y in map(curve.at, _LABEL_PLACES):
            box = _Box(x - left, y - height / 2, width, height)
            if not any(map(box.overlaps, (*self._labels, *self._boxes.values()))):
                self._labels.append(box)
                yield box.svg("#fff", colour)
                for row, line in enumerate(lines):
                    yield _text(box.x + width / 2, box.y + 3 + _LINE * (row + 0.5), line, colour)
                return

    def svg(self) -> str:
        good, bad, labels = [], [], list[str]()
        for cable, curve in zip(self._cables, self._curves(), strict=True):
            title = "\n".join(f"{_ends(link)}: {_figures(link)}" for link in cable.directions)
            if not cable.is_bad:
                good.append(curve.svg("", title))
            elif cable.incident in self._of_switches and self._marks.keys() & cable.forward.switches:
                bad.append(curve.svg(f'stroke="{_RED}" stroke-width="1.5"', title))
            else:
                colour = _RED if cable.incident else _AMBER
                line = 'stroke-width="4"' if cable.incident else 'stroke-width="2" stroke-dasharray="7 4"'
                bad.append(curve.svg(f'stroke="{colour}" {line}', title))
                for link in filter(is_bad, cable.directions):
                    is_back = link is cable.back
                    bad.append(curve.arrowhead(0.06 if is_back else 0.94, colour, is_back=is_back))
                if len(self._labels) < _MAX_LABELS:
                    labels += self._label(cable, curve, colour)
        width, height = map(math.ceil, self._size)
        opacity = min(max(8 / math.sqrt(len(self._cables)), 0.2), 1)
        return "\n".join(
            [
                f'<svg width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img" '
                'aria-label="The switches by tier, and their links" font-family="monospace" font-size="12">',
                f'<g fill="none" stroke="{_GREY}" stroke-opacity="{opacity:.2f}">',
                *good,
                '</g><g fill="none">',
                *reversed(bad),  # the worst on top
                "</g>",
                *self._switches(),
                *labels,
                "</svg>",
            ]
        )


def draw(cables: Sequence[Cable], incidents: Sequence[Event]) -> str:
    """Takes the cables worst first, and the incidents in the order in which the page numbers them."""
    return _Drawing(cables, incidents).svg()
