"""`huygens merge`: merges hosts' logs in mesh time."""

import contextlib
import functools
import json
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from huygens._json import rfc3339
from huygens._units import some
from huygens.analysis import histories
from huygens.analysis.files import InputError, writing
from huygens.analysis.logs import order
from huygens.analysis.logs.clock_map import ClockMap
from huygens.analysis.logs.formats import FORMATS
from huygens.analysis.logs.source import LogEntry, LogFile, LogReader
from huygens.analysis.logs.stamps import parse_zone
from huygens.cli import output
from huygens.cli.analysis.audit import DEFAULT_HISTORY
from huygens.cli.analysis.progress import progress

_MAX_BREAKS_SHOWN = 5


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(f"{text!r} is not one of {', '.join(choices)}")
        return text

    return parse


_SETTINGS: dict[str, tuple[str, Callable[[str], object], str]] = {
    "zone": ("--timezone", parse_zone, "For times without one: UTC, Europe/Berlin, +01:00."),
    "kind": ("--format", _one_of(*FORMATS), "text, json or csv. Default: by the content."),
    "field": ("--time-field", str, "The key or column with the time. Dots lead into nested JSON."),
    "date_order": ("--date-order", _one_of("dmy", "mdy"), "dmy or mdy, for a date such as 03/04/2026."),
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
        sources.append(LogFile(host, Path(os.path.expanduser(path))))
    for name, values in settings.items():
        flag, parse, _ = _SETTINGS[name]
        for text in sorted(values, key=lambda each: "=" in each):
            target, _, value = text.rpartition("=")
            if not (chosen := [each for each in sources if target in ("", each.host, str(each.path))]):
                raise click.UsageError(f"{flag}: {target!r} is none of the hosts or files given.")
            for source in chosen:
                try:
                    setattr(source, name, parse(value))
                except ValueError as error:
                    raise click.UsageError(f"{flag}: {error}.") from None
    return sources


def _read(sources: list[LogFile], roots: Sequence[Path], sorter: order.Sorter) -> tuple[int, list[str]]:
    """Returns the number of entries, and warnings about the files."""
    breaks: dict[histories.ChainBreak, None] = {}
    found, count, warnings, done = histories.find(roots, breaks.setdefault), 0, [], 0
    if unknown := {each.host for each in sources} - found.keys():
        raise InputError(
            f"there is no history of {some(unknown)}, only of {some(found, 8)}. Add "
            "--history with a copy of it"
        )
    sizes = [os.path.getsize(each.path) if os.path.isfile(each.path) else 0 for each in sources]
    with progress("Reading", sum(sizes)) as advance:
        for index, source in enumerate(sources):
            clock = ClockMap(found[source.host], breaks.setdefault)
            reader = LogReader(index, source, clock, lambda position, done=done: advance(done + position))  # type: ignore[misc]
            for entry in reader.entries():
                sorter.add(entry)
            count, done = count + reader.count, done + sizes[index]
            warnings += [f"{source.path}: {each}" for each in reader.warnings()]
    return count, warnings + [str(each) for each in breaks][:_MAX_BREAKS_SHOWN]


def _as_text(width: int, source: LogFile, entry: LogEntry, is_undecided: bool) -> str:
    mark = "?" if entry.bound_ns is None else "~" if is_undecided else " "
    text = output.plain(entry.text).replace("\n", "\n" + " " * (34 + width))
    return f"{rfc3339(entry.ns)} {mark} {source.host:<{width}} {text}\n"


def _as_json(source: LogFile, entry: LogEntry, is_undecided: bool) -> str:
    document = {
        "ns": entry.ns,
        "rfc3339": rfc3339(entry.ns),
        "system_ns": entry.system_ns,
        "system_rfc3339": rfc3339(entry.system_ns),
        "bound_ns": entry.bound_ns,
        "resolution_ns": entry.resolution_ns,
        "undecided": is_undecided,
    }
    place = {"timescale": entry.timescale, "host": source.host, "file": str(source.path), "line": entry.line}
    return json.dumps({**document, **place, "text": entry.text}) + "\n"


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
    It reads text, JSON Lines, `journalctl -o json` and CSV, gzipped or not.

    \b
    Examples:
      huygens merge --history copies/ gpu-001=a.log gpu-002=b.jsonl.gz
      huygens merge --history copies/ gpu-001=a.log fra-1=orders.csv --timezone fra-1=Europe/Berlin
    """
    sources, undecided = _sources(logs, settings), 0
    hosts = [each.host for each in sources]
    format_entry = _as_json if as_json else functools.partial(_as_text, max(map(len, hosts)))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    with contextlib.ExitStack() as stack:
        inputs = [each.path for each in sources]
        file = stack.enter_context(writing(target, inputs)) if target else sys.stdout.buffer
        count, warnings = _read(sources, roots or [DEFAULT_HISTORY], sorter := order.Sorter(stack))
        for each in warnings:
            click.echo(f"huygens: {output.plain(each)}", err=True)
        with progress("Writing", count, is_wanted=bool(target) or os.path.isfile("/dev/stdout")) as advance:
            previous = None
            for done, entry in enumerate(sorter.in_order()):
                is_undecided = bool(previous and order.is_undecided(previous, entry, hosts))
                previous = entry
                file.write(
                    format_entry(sources[entry.source], entry, is_undecided).encode(errors="backslashreplace")
                )
                undecided += is_undecided
                if done % 20_000 == 0:
                    advance(done)
        file.flush()
    click.echo(f"{count:,} entries. {undecided:,} may have come before the one above.", err=True)
