"""The `trace` command."""

import sys
from collections.abc import Iterator

import click

from huygens import Client, FabricRoute
from huygens._units import format_duration
from huygens.cli import output
from huygens.cli.fabric.link_text import counted

_HEADINGS = "HOPS", "FLOWS", "SHARE", "LOSS", "DELAY", "PROBES"


def _rows(routes: list[FabricRoute]) -> Iterator[list[str]]:
    flows, length = sum(each.flows for each in routes), max(len(each.hops) for each in routes)
    widths = [
        max(len(each.hops[place] or "*") for each in routes if place < len(each.hops))
        for place in range(length)
    ]
    for route in routes:
        hops = " > ".join((hop or "*").ljust(width) for hop, width in zip(route.hops, widths, strict=False))
        share = f"{route.flows / flows:.0%}" if flows else "-"
        figures = output.percent(route.loss), format_duration(route.delay_ns), f"{route.sent:,}"
        yield [hops or "(none)", str(route.flows), share, *figures]


def _notes(routes: list[FabricRoute]) -> Iterator[str]:
    if any(not each.hops for each in routes):
        yield "No router was found between the two hosts, as on one link or one layer-2 network."
    if any(None in each.hops for each in routes):
        yield "* is a hop that has not answered. Routes that differ only there are shown as one."
    if any(each.loss is None for each in routes):
        yield "Where no loss is shown, no probe has been counted yet. Try a longer --timeout."
    if any(each.delay_ns is None and each.loss not in (None, 1) for each in routes):
        yield "Where probes arrived but no delay is shown, one of the two hosts may not be synced."


@click.command()
@click.argument("src")
@click.argument("dst")
@click.option("--network", metavar="NAME", help="One of [networks]. Default: the first that both have.")
@click.option(
    "--timeout",
    type=float,
    default=20,
    metavar="SECONDS",
    help="Then show the hops known so far. Default: 20.",
)
@output.json_option
@click.pass_obj
def trace(client: Client, src: str, dst: str, network: str | None, timeout: float, as_json: bool) -> None:
    """Show the equal-cost routes from one host to another, worst first.

    Any two hosts can be named, from any host. They are probed over several flows, each from its own source
    port, and SHARE is the part of those that takes a route. Exits with 1 if no probe is seen to arrive.

    \b
    Examples:
      huygens trace gpu-001 gpu-017
      huygens trace gpu-017 gpu-001 --network rail0 --json
    """
    with output.usage_errors():
        routes = client.trace(src, dst, network, timeout)
    if as_json:
        output.print_json(routes)
    elif routes:
        title = (
            f"{counted(len(routes), 'route')} from {src} to {dst} on {routes[0].network}. DELAY is one way."
        )
        output.show(title, output.table(_HEADINGS, _rows(routes), 1))
        if notes := "\n".join(_notes(routes)):
            output.show(f"\n{notes}")
    else:
        output.show(f"No route from {src} to {dst} has been traced yet. Try a longer --timeout.")
    sys.exit(0 if any(each.loss not in (None, 1) for each in routes) else 1)
