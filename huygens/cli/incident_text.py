"""How the commands show incidents to people."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from rich.text import Text

from huygens import Event, Kind, Phase
from huygens._incidents import headline
from huygens._json import rfc3339
from huygens.cli.open_incidents import by_cause

UNKNOWN_INCIDENTS = "Incidents are unknown: this host's view of them is stale."

# Red pages a person, and cyan needs nobody. Every other kind is yellow.
_STYLES: dict[str, str] = {
    **dict.fromkeys(
        (Kind.HOST_DOWN, Kind.GROUP_DOWN, Kind.FABRIC_DOWN, Kind.NETWORK_DOWN, Kind.PARTITION), "red"
    ),
    **dict.fromkeys((Kind.HOST_LEFT, Kind.HOST_CONGESTED), "cyan"),
}
_TIME_CHARS = 24
_SYMPTOM = "  - "
_MAX_REMEMBERED = 4096


def kind_style(kind: str) -> str:
    return _STYLES.get(kind, "yellow")


def time_text(ns: int | None) -> str:
    return f"{rfc3339(ns)[: _TIME_CHARS - 1]}Z" if ns else "(time unknown)".ljust(_TIME_CHARS)


def subject(event: Event) -> str:
    return headline(replace(event, evidence={}))


def event_line(event: Event) -> Text:
    is_resolved = event.phase == Phase.RESOLVED
    word = f"{event.resolution if is_resolved else event.phase:<10}"
    style = "green" if is_resolved else kind_style(event.kind)
    if event.parent:
        return Text(f"{time_text(event.time_ns)}  {word}  {_SYMPTOM}{headline(event)}", "dim")
    return Text.assemble(f"{time_text(event.time_ns)}  ", (word, style), f"  {headline(event)}")


class EventLines:
    """Shows a stream. A symptom that does not come straight under its cause names it."""

    def __init__(self) -> None:
        self._subjects: dict[str, str] = {}  # kept after an incident ends, since its symptoms may end later
        self._last_cause: str | None = None

    def line(self, event: Event) -> Text:
        self._subjects[event.incident] = subject(event)
        if len(self._subjects) > _MAX_REMEMBERED:
            del self._subjects[next(iter(self._subjects))]
        line = event_line(event)
        if not event.parent:
            self._last_cause = event.incident
        elif event.parent != self._last_cause:
            self._last_cause = None
            line.append(f" (caused by {self._subjects.get(event.parent, f'incident {event.parent}')})")
        return line


def open_line(event: Event) -> Text:
    """For a list in which every incident is open."""
    words = (_SYMPTOM + headline(event), "dim") if event.parent else (headline(event), kind_style(event.kind))
    return Text.assemble(f"  {time_text(event.since_ns)}  ", words)


def open_lines(incidents: Iterable[Event]) -> Iterator[Text]:
    """Each cause, with its symptoms under it."""
    for cause, symptoms in by_cause(incidents):
        yield open_line(replace(cause, parent=None))
        yield from map(open_line, symptoms)
