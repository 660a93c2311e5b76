"""Tables for people, and JSON for programs."""

import contextlib
import dataclasses
import importlib.util
import json
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from huygens._units import SECOND, parse_duration_ns

FILE = click.Path(path_type=Path, readable=False)  # the code that reads it reports any error
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, with times in nanoseconds.")

_STYLES = {"synced": "green", "tracking": "green", "holdover": "yellow", "unsynced": "red", "silent": "red"}
_STYLES |= {"lopsided": "yellow", "impossible": "red"}
_UNLIMITED_WIDTH = 10_000
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


@contextlib.contextmanager
def usage_errors() -> Iterator[None]:
    """Reports the client's ValueError, which means a bad argument, as a usage error."""
    try:
        yield
    except ValueError as error:
        raise click.UsageError(str(error)) from None


def duration_s(option: str, text: str | None) -> float | None:
    """Reads an option's duration, if it was given. A bare number is in seconds."""
    if text is None:
        return None
    if not (duration_ns := parse_duration_ns(text) or parse_duration_ns(f"{text}s")):
        raise click.UsageError(f"{option} takes a duration above 0, such as 90s or 2h, not {text!r}.")
    return duration_ns / SECOND


def how_to_install(packages: str) -> str:
    """The Debian package's environment has no pip."""
    if importlib.util.find_spec("pip"):
        return f"Run: {sys.executable} -m pip install {packages}"
    return (
        f"Install Huygens with {packages} in a virtual environment, as the manual's page on installing says"
    )


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2, default=dataclasses.asdict))


def show(*parts: RenderableType) -> None:
    """Never wraps or truncates a figure to fit, and never reads a name as markup."""
    console = Console(markup=False, emoji=False, highlight=False, width=_UNLIMITED_WIDTH)
    with console.capture() as capture:
        for part in parts:
            console.print(part)
    click.echo("\n".join(line.rstrip() for line in capture.get().splitlines()))


def plain(text: str) -> str:
    """Escapes the characters that could move the cursor or reverse the text's direction."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def state(word: str) -> Text:
    return Text(word, _STYLES.get(word, ""))


def bullet(line: str) -> str:
    return textwrap.fill(line, 100, initial_indent="  - ", subsequent_indent="    ")


def percent(share: float | None) -> str:
    if share and 0 < share < 0.00005:
        return "<0.01%"
    return "-" if share is None else f"{share * 100:.{2 if 0 < share < 0.001 else 1}f}%"


def table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]], words: int) -> Table:
    """The first `words` columns are text; the rest are figures, and line up on the right."""
    result = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        result.add_column(Text(heading), justify="left" if index < words else "right", no_wrap=True)
    for row in rows:
        result.add_row(*(Text(cell) if isinstance(cell, str) else cell for cell in row))
    return result


def fields(rows: Iterable[tuple[str, str | Text]]) -> Table:
    result = table(["", ""], ((Text(name, "bold"), value) for name, value in rows), 2)
    result.show_header = False
    return result
