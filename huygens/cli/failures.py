"""The failure detection commands: `watch`, `check`, `drain`, `undrain` and `forget`."""

import contextlib
import json
import sys
import time

import click
from rich.text import Text

from huygens import Client, CursorExpired, Event, Health, HuygensError, Kind, NotRunning, Phase, StreamStale
from huygens._incidents import DEFAULT_SOURCE, check_watch_timeout, headline, health_from, most_severe
from huygens._json import rfc3339, to_json
from huygens._units import SECOND, parse_duration_ns, some
from huygens.cli import output

_CHECK_BYTES = 80  # node-problem-detector truncates a message there, newline included
_EXITS = {Health.HEALTHY: 0, Health.UNKNOWN: 2}
_RETRY_S = 1.0
_source_option = click.option(
    "--source",
    default=DEFAULT_SOURCE,
    show_default=True,
    metavar="NAME",
    help="Who asks. Each source clears only its own drain.",
)


def _show_event(event: Event, *, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(to_json(event)))
        return
    is_resolved = event.phase == Phase.RESOLVED
    instant_ns = event.since_ns if event.phase == Phase.OPENED and event.since_ns else time.time_ns()
    style = "green" if is_resolved else "red" if event.kind in (Kind.HOST_DOWN, Kind.PARTITION) else "yellow"
    word = f"{event.resolution if is_resolved else event.phase:<10}"
    output.show(Text.assemble(f"{rfc3339(instant_ns)[:23]}Z  ", (word, style), f"  {headline(event)}"))


@click.command()
@click.option("--after", metavar="CURSOR", help="Resume after this event. Default: the open incidents first.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Stop after this long; 0 lists what is open.")
@click.option("--retry", is_flag=True, help="Report a stale stream or a gap, and continue.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each event.")
@click.pass_obj
def watch(client: Client, after: str | None, timeout: float | None, retry: bool, as_json: bool) -> None:
    """Show the open incidents, then each change as it happens.

    An incident that opens is dated from when its fault began. Exits with 2 if events may have been missed.

    \b
    Examples:
      huygens watch
      huygens watch --json | jq 'select(.kind == "host_down" and .phase == "opened") | .host'
    """
    with output.usage_errors():
        check_watch_timeout(timeout)
    started, last_error = time.monotonic(), ""
    if sys.stderr.isatty() and not as_json and timeout != 0:
        click.echo("Watching for incidents. Ctrl-C stops.", err=True)
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            began = time.monotonic()
            left_s = None if timeout is None else max(timeout - (began - started), 0)
            try:
                for event in client.watch(after, left_s):
                    _show_event(event, as_json=as_json)
                    after, last_error = event.cursor, ""
            except (StreamStale, CursorExpired, NotRunning) as error:
                after = None if isinstance(error, CursorExpired) else after
                if not retry or left_s == 0:
                    hint = f"\nResume with --after {after}" if after else ""
                    raise type(error)(f"{error}{hint}") from None
                if str(error) != last_error or time.monotonic() - began > 5:
                    click.echo(f"huygens: {(last_error := str(error))}", err=True)
                time.sleep(_RETRY_S)
            else:
                return


def _health_of(client: Client, host: str | None) -> tuple[str, Health, str]:
    """The host, its health and why. It needs no table of the mesh, since every host may ask often."""
    incidents, status = list(client.watch(timeout=0)), client.status()
    host = host or status.name
    worst = most_severe(incidents).get(host)
    is_split = any(each.kind == Kind.PARTITION for each in incidents)
    is_member = host in status.hosts
    health = health_from(worst, is_heard=is_member and not is_split)
    if worst:
        where = [worst.direction, worst.source, worst.kind if health == Health.UNKNOWN else None]
        return host, health, ": ".join(filter(None, [*where, worst.evidence.get("summary")]))
    return host, health, "the mesh has no such host" if not is_member else "the mesh is split" * is_split


@click.command()
@click.argument("host", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, of any length.")
@click.pass_obj
def check(client: Client, host: str | None, as_json: bool) -> None:
    """Say in one line whether a host, by default this one, can take work.

    Exits with 0 if it is healthy, 1 if it is down, degraded or draining, and 2 if that is not known. The
    line has at most 80 bytes, for node-problem-detector and Slurm's HealthCheckProgram.

    \b
    Examples:
      huygens check
      huygens check gpu-017
    """
    try:
        host, health, why = _health_of(client, host)
    except (Exception, KeyboardInterrupt) as error:  # our own error must not mark the host as bad
        health = Health.UNKNOWN
        why = str(error) if isinstance(error, HuygensError) else f"internal error: {error!r}"
    words = f"{health}: {why}" if why else f"{health}: {host}"
    line = "".join(char if " " <= char <= "~" else "?" for char in words)
    line = line if len(line) < _CHECK_BYTES else line[: _CHECK_BYTES - 4] + "..."
    with contextlib.suppress(OSError):
        click.echo(json.dumps({"name": host, "health": health, "detail": why}) if as_json else line)
    sys.exit(_EXITS.get(health, 1))


def _report(client: Client, host: str, done: str, *, as_json: bool) -> None:
    sources = []
    with contextlib.suppress(HuygensError):
        sources = [each.source for each in client.watch(timeout=0) if each.host == host and each.source]
    if as_json:
        output.print_json({"name": host, "sources": sorted(sources)})
    else:
        output.show(f"{host} is drained by {some(sources, 16)}." if sources else done)


@click.command()
@click.argument("host")
@click.option("--reason", default="", metavar="TEXT", help="Free text, truncated to 256 characters.")
@_source_option
@click.option("--ttl", metavar="DURATION", help="End by itself after this long, such as 90s or 2h.")
@output.json_option
@click.pass_obj
def drain(client: Client, host: str, reason: str, source: str, ttl: str | None, as_json: bool) -> None:
    """Ask controllers and bridges to move work off a host. For root.

    \b
    Example:
      sudo huygens drain gpu-017 --reason "ECC errors" --source dcgm
    """
    ttl_ns = None if ttl is None else parse_duration_ns(ttl) or parse_duration_ns(f"{ttl}s")
    if ttl is not None and not ttl_ns:
        raise click.UsageError(f"--ttl takes a duration above 0, such as 90s or 2h, not {ttl!r}.")
    with output.usage_errors():
        client.drain(host, reason, source, ttl_ns and ttl_ns / SECOND)
    _report(client, host, f"{host} was drained.", as_json=as_json)


@click.command()
@click.argument("host")
@_source_option
@output.json_option
@click.pass_obj
def undrain(client: Client, host: str, source: str, as_json: bool) -> None:
    """End one source's drain of a host, and name those that remain. For root.

    \b
    Example:
      sudo huygens undrain gpu-017 --source dcgm
    """
    with output.usage_errors():
        client.undrain(host, source)
    _report(client, host, f"{host} is not drained.", as_json=as_json)


@click.command()
@click.argument("host")
@output.json_option
@click.pass_obj
def forget(client: Client, host: str, as_json: bool) -> None:
    """Remove a host that is gone permanently, and end its incidents. For root.

    A host whose daemon still runs is refused. One that comes back later simply joins again.

    \b
    Example:
      sudo huygens forget gpu-017
    """
    client.forget(host)
    _report(client, host, f"{host} is forgotten.", as_json=as_json)
