"""The `watch` command."""

import contextlib
import json
import sys
import time
from collections.abc import Iterable, Iterator
from itertools import chain

import click

from huygens import Client, CursorExpired, Event, NotRunning, StreamStale
from huygens._event_log import is_mid_list
from huygens._incidents import check_watch_timeout
from huygens._json import to_json
from huygens.cli import output
from huygens.cli.incident_text import EventLines, time_text
from huygens.cli.open_incidents import by_cause

_RETRY_S = 1.0
_REPEAT_ERROR_S = 5.0  # a stream that lasted this long had recovered, so the same error is news


def _batches(events: Iterable[Event]) -> Iterator[list[Event]]:
    """The list of open incidents is one batch, and each change is another."""
    batch = []
    for event in events:
        batch.append(event)
        if not is_mid_list(event.cursor):
            yield batch
            batch = []
    if batch:
        yield batch


def _show(batches: Iterable[list[Event]], lines: EventLines | None) -> None:
    """Without `lines` it prints JSON, which keeps the stream's order so that its cursors can be used."""
    if lines is None:
        for event in chain.from_iterable(batches):
            click.echo(json.dumps(to_json(event)))
    elif causes := [cause for batch in batches for cause in by_cause(batch)]:
        output.show(*(lines.line(each) for cause, symptoms in causes for each in (cause, *symptoms)))


def _show_history(client: Client, seconds: float, lines: EventLines | None) -> str:
    """Returns the cursor to watch from."""
    history = client.incident_history(seconds)
    if history.missing_before_ns is not None:
        click.echo(
            f"huygens: this host's events are complete only since {time_text(history.missing_before_ns)}, "
            "so earlier incidents may be missing.",
            err=True,
        )
    _show(_batches(history.events), lines)
    return history.cursor


@click.command()
@click.option("--since", metavar="DURATION", help="First list the incidents of this period, such as 2h.")
@click.option("--after", metavar="CURSOR", help="Resume after this event. Default: the open incidents first.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Stop after this long; 0 lists and exits.")
@click.option("--retry", is_flag=True, help="Report a stale stream or a gap, and continue.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each event.")
@click.pass_obj
def watch(
    client: Client, since: str | None, after: str | None, timeout: float | None, retry: bool, as_json: bool
) -> None:
    """Show the open incidents, then each change as it happens.

    With --since it starts with every incident that was open in that period, resolved ones too. An incident
    that opens is dated from when its fault began. Exits with 2 if the stream is stale or has a gap.

    An incident that another explains is indented under that one, or names it.

    \b
    Examples:
      huygens watch
      huygens watch --since 2h --timeout 0
      huygens watch --json | jq 'select(.kind == "host_down" and .phase == "opened") | .host'
    """
    if since is not None and after is not None:
        raise click.UsageError("--since and --after both say where to start: give only one.")
    since_s = output.duration_s("--since", since)
    with output.usage_errors():
        check_watch_timeout(timeout)
    started, last_error = time.monotonic(), ""
    lines = None if as_json else EventLines()
    if sys.stderr.isatty() and not as_json and timeout != 0:
        click.echo("Watching for incidents. Ctrl-C stops.", err=True)
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            began = time.monotonic()
            left_s = None if timeout is None else max(timeout - (began - started), 0)
            try:
                if since_s:
                    after, since_s = _show_history(client, since_s, lines), None
                for batch in _batches(client.watch(after, left_s)):
                    _show([batch], lines)
                    after, last_error = batch[-1].cursor, ""
            except (StreamStale, CursorExpired, NotRunning) as error:
                after = None if isinstance(error, CursorExpired) else after
                if not retry or left_s == 0:
                    hint = f"\nResume with --after {after}" if after else ""
                    raise type(error)(f"{error}{hint}") from None
                if str(error) != last_error or time.monotonic() - began > _REPEAT_ERROR_S:
                    click.echo(f"huygens: {(last_error := str(error))}", err=True)
                time.sleep(_RETRY_S)
            else:
                return
