"""Shows on standard error how far a long job is: a bar on a terminal, and else a line every few seconds."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

import click
from rich.console import Console
from rich.progress import Progress

_LINE_EVERY_S = 5.0


@contextlib.contextmanager
def progress(what: str, total: int, *, is_wanted: bool = True) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes how much is done."""
    due = time.monotonic() + _LINE_EVERY_S

    def say(done: int) -> None:
        nonlocal due
        if is_wanted and time.monotonic() >= due:
            due = time.monotonic() + _LINE_EVERY_S
            click.echo(f"{what}: {min(done / max(total, 1), 1):.0%}", err=True)

    if not is_wanted or not sys.stderr.isatty():
        yield say
        return
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(what, total=total)
        yield lambda done: bar.update(task, completed=done)
