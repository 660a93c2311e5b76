"""`huygens merge`: merges hosts' logs in mesh time."""

import contextlib
import gc
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from huygens._units import some
from huygens.analysis.files import STANDARD_INPUT, writing
from huygens.analysis.logs.dates import ORDERS
from huygens.analysis.logs.formats import FORMATS
from huygens.analysis.logs.log_file import LogFile, expand
from huygens.analysis.logs.pattern import UserPattern
from huygens.analysis.logs.zones import parse_zone
from huygens.cli import output
from huygens.cli.analysis.audit import DEFAULT_HISTORY
from huygens.cli.analysis.progress import progress

_KINDS = "text", "json", "csv", *(each.name for each in FORMATS)


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(f"{text!r} is not one of {', '.join(choices)}")
        return text

    return parse


def _year(text: str) -> int:
    if not (text.isdecimal() and 1970 <= int(text) < 2100):
        raise ValueError(f"{text!r} is not a year such as 2026")
    return int(text)


_SETTINGS: dict[str, tuple[str, Callable[[str], object], str]] = {
    "zone": ("--timezone", parse_zone, "For times without one: UTC, Europe/Berlin, +01:00."),
    "kind": ("--format", _one_of(*_KINDS), f"{', '.join(_KINDS)}. Default: by the content."),
    "pattern": (
        "--pattern",
        UserPattern,
        "Your own format: a regular expression, with %t or %Y %m %d ... for the time.",
    ),
    "field": ("--time-field", str, "The key or column with the time. Dots lead into nested JSON."),
    "date_order": ("--date-order", _one_of(*ORDERS), "dmy, mdy or ymd, for a date such as 03/04/2026."),
    "year": ("--year", _year, "Of a file's first entry, if its times have none. Default: by the history."),
    "repeated": (
        "--repeated",
        _one_of("in-order", "first", "last"),
        "in-order, first or last, for a time that occurred twice.",
    ),
}


def _setting_options(command: Callable[..., None]) -> Callable[..., None]:
    for name, (flag, _, help_text) in reversed(_SETTINGS.items()):
        command = click.option(flag, name, multiple=True, metavar="[HOST=]VALUE", help=help_text)(command)
    return command


def _sources(logs: Sequence[str], settings: dict[str, tuple[str, ...]]) -> list[LogFile]:
    sources = []
    for each in logs:
        host, _, path = each.partition("=")
        if not host or not path:
            raise click.UsageError(f"Name the host that wrote {each!r}, as in gpu-001=app.log.")
        sources += expand(host, path)
    if sum(each.path == STANDARD_INPUT for each in sources) > 1:
        raise click.UsageError("Only one log can come from standard input.")
    for name, values in settings.items():
        flag, parse, _ = _SETTINGS[name]
        for _, chosen, value in sorted(
            (_scope(flag, each, sources) for each in values), key=lambda each: each[0]
        ):
            try:
                parsed = parse(value)
            except ValueError as error:
                raise click.UsageError(f"{flag}: {error}.") from None
            for source in chosen:
                setattr(source, name, parsed)
    return sources


def _scope(flag: str, text: str, sources: list[LogFile]) -> tuple[int, list[LogFile], str]:
    """How specific a setting is, the files that it is for, and its value."""
    names: list[Callable[[LogFile], str]] = [
        lambda each: each.host,
        lambda each: each.given,
        lambda each: str(each.path),
    ]
    for rank, name in enumerate(names, 1):
        if chosen := [each for each in sources if text.startswith(f"{name(each)}=")]:
            return rank, chosen, text[len(name(chosen[0])) + 1 :]
    if "=" in text and flag != "--pattern":
        raise click.UsageError(f"{flag}: {text.rpartition('=')[0]!r} is none of the hosts or files given.")
    return 0, sources, text


@click.command()
@click.argument("logs", nargs=-1, required=True, metavar="HOST=FILE...")
@click.option(
    "--history",
    "roots",
    multiple=True,
    type=output.FILE,
    metavar="PATH",
    help="A folder with the hosts' histories beneath it. Default: this host's.",
)
@_setting_options
@click.option("--output", "-o", "target", type=output.FILE, metavar="FILE", help="Default: standard output.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each entry.")
def merge(
    logs: tuple[str, ...], roots: tuple[Path, ...], target: Path | None, as_json: bool, **settings: Any
) -> None:
    """Convert the times in hosts' logs to mesh time, and print all their entries in order.

    An entry marked ~ may have come before the one above it. For one marked ? its host's history has no bound.
    It reads the common text formats, JSON Lines and CSV, compressed or not. A FILE may have wildcards, for a
    rotated set, or be - for standard input.

    \b
    Examples:
      huygens merge --history copies/ gpu-001=a.log 'gpu-002=syslog*'
      huygens merge --history copies/ gpu-001=a.log fra-1=orders.csv --timezone fra-1=Europe/Berlin
      journalctl -o json | huygens merge gpu-001=- gpu-001=app.log --pattern 'app.log=[a-z]+ %t'
    """
    from huygens.analysis.logs import order, pipeline  # which load numpy
    from huygens.cli.analysis.merged_output import Printer

    sources = _sources(logs, settings)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    with contextlib.ExitStack() as stack:
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(100_000)  # entries form no cycles, and looking for them takes a tenth of the time
        file = (
            stack.enter_context(writing(target, [each.path for each in sources]))
            if target
            else sys.stdout.buffer
        )
        found, sorter = pipeline.Logs(sources, roots or [DEFAULT_HISTORY]), order.Sorter(stack)
        with progress("Reading", sum(found.sizes)) as advance:
            found.read(sorter, advance)
        for name, paths in found.files_by_format.items():
            click.echo(output.plain(f"Read {some(paths, 8)} as {name}."), err=True)
        for each in found.warnings:
            click.echo(f"huygens: {output.plain(each)}", err=True)
        printer, done = Printer(sources, found.timescales, as_json=as_json), 0
        with progress(
            "Writing", found.count, is_wanted=bool(target) or os.path.isfile("/dev/stdout")
        ) as advance:
            for batch in sorter.in_order():
                file.write(printer.format(batch))
                advance(done := done + len(batch.texts))
        file.flush()
    click.echo(
        f"{found.count:,} entries. {printer.undecided:,} may have come before the one above.", err=True
    )
