"""The failure detection commands: `check`, `drain`, `undrain` and `forget`."""

import contextlib
import json
import sys

import click

from huygens import Client, Health, HuygensError, Kind
from huygens._incidents import DEFAULT_SOURCE, health_from, most_severe
from huygens._units import some
from huygens.cli import output
from huygens.cli.incident_text import subject

_CHECK_BYTES = 80  # node-problem-detector truncates a message there, newline included
_EXITS = {Health.HEALTHY: 0, Health.UNKNOWN: 2}
_source_option = click.option(
    "--source",
    default=DEFAULT_SOURCE,
    show_default=True,
    metavar="NAME",
    help="Who asks. Each source clears only its own drain.",
)


def _health_of(client: Client, host: str | None) -> tuple[str, Health, str]:
    """The host, its health and why. It needs no table of the mesh, since every host may ask often."""
    incidents, status = list(client.watch(timeout=0)), client.status()
    host = host or status.name
    if worst := most_severe(incidents).get(host):
        health = health_from(worst, is_heard=True)
        is_kind_news = health == Health.UNKNOWN or worst.kind == Kind.HOST_LEFT
        causes = [subject(each) for each in incidents if each.incident == worst.parent]
        where = [*causes[:1], worst.direction, worst.source, worst.kind if is_kind_news else None]
        return host, health, ": ".join(filter(None, [*where, worst.evidence.get("summary")]))
    if host not in status.hosts:
        return host, Health.UNKNOWN, "the mesh has no such host"
    if any(each.kind == Kind.PARTITION for each in incidents):
        return host, Health.UNKNOWN, "the mesh is split"
    if down := [each.network or "" for each in incidents if each.kind == Kind.NETWORK_DOWN]:
        why = f"network {down[0]} is down" if len(down) == 1 else f"networks are down: {some(down)}"
        return host, Health.UNKNOWN, why
    queues = [
        f"{each.direction} on {each.network}"
        for each in incidents
        if (each.kind, each.host) == (Kind.HOST_CONGESTED, host)
    ]
    return host, Health.HEALTHY, f"{host} is congested ({some(queues)})" if queues else ""


@click.command()
@click.argument("host", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, of any length.")
@click.pass_obj
def check(client: Client, host: str | None, as_json: bool) -> None:
    """Say in one line whether a host, by default this one, can take work.

    Exits with 0 if it is healthy or only congested, and 1 if it is down, degraded or draining. Exits with 2
    if that is not known, as when the mesh is split or a whole network is down. The line has at most 80
    bytes, for node-problem-detector and Slurm's HealthCheckProgram. A fault in the fabric fails no host.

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
    words = f"{health}: {why or host}"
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
    with output.usage_errors():
        client.drain(host, reason, source, output.duration_s("--ttl", ttl))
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
