"""How the commands show incidents to people."""

from rich.text import Text

from huygens import Event, Kind, Phase
from huygens._incidents import headline
from huygens._json import rfc3339

# Red pages a person, and cyan needs nobody. Every other kind is yellow.
_STYLES: dict[str, str] = {
    **dict.fromkeys((Kind.HOST_DOWN, Kind.NETWORK_DOWN, Kind.PARTITION), "red"),
    **dict.fromkeys((Kind.HOST_LEFT, Kind.HOST_CONGESTED), "cyan"),
}
_TIME_CHARS = 24


def kind_style(kind: str) -> str:
    return _STYLES.get(kind, "yellow")


def time_text(ns: int | None) -> str:
    return f"{rfc3339(ns)[: _TIME_CHARS - 1]}Z" if ns else "(time unknown)".ljust(_TIME_CHARS)


def event_line(event: Event) -> Text:
    is_resolved = event.phase == Phase.RESOLVED
    word = f"{event.resolution if is_resolved else event.phase:<10}"
    style = "green" if is_resolved else kind_style(event.kind)
    return Text.assemble(f"{time_text(event.time_ns)}  ", (word, style), f"  {headline(event)}")


def open_line(event: Event) -> Text:
    """For a list in which every incident is open."""
    return Text.assemble(f"  {time_text(event.since_ns)}  ", (headline(event), kind_style(event.kind)))
