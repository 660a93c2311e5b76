"""The `top` command."""

import dataclasses
import os
import shutil

import click

from huygens import Client, FabricLink, Timeout, Unavailable
from huygens._json import to_json
from huygens.cli import output
from huygens.cli.open_incidents import open_incidents
from huygens.cli.top.ranking import Ranking, rank
from huygens.cli.top.screen import ViewState, draw


def _links(client: Client, network: str | None) -> list[FabricLink] | None:
    """None if they are unknown, as with a daemon or a coordinator of an older release."""
    try:
        return [each for each in client.fabric() if network in (None, each.network)]
    except (Unavailable, Timeout):
        return None


@click.command()
@click.option("--network", metavar="NAME", help="Only this network. Default: each host's and pair's worst.")
@click.option("--interval", type=click.IntRange(1, 3600), default=2, metavar="SECONDS", help="Default: 2.")
@click.option("--once", is_flag=True, help="Print one screen and exit, as it does into a pipe.")
@click.option("--links", is_flag=True, help="Start with the links between switches, not the hosts.")
@output.json_option
@click.pass_obj
def top(client: Client, network: str | None, interval: int, once: bool, links: bool, as_json: bool) -> None:
    """Watch every host and the one-way delay matrix, worst first.

    Hosts that are not synced come first, then those that lose probes, then the slowest. The matrix
    holds the ends of the worst paths. Bad links between switches are listed above the hosts, and a path
    that their incident explains counts against no host.

    Keys: q quits; j, k, space, b, g and G scroll; f changes the matrix's figure; l changes between hosts
    and links.

    \b
    Examples:
      huygens top
      huygens top --json | jq '.hosts[:5]'
    """

    def fetch() -> Ranking:
        incidents, clocks = open_incidents(client, network), client._clocks()
        delays = [each for each in client.delays() if network in (None, each.network)]
        return rank(clocks, delays, incidents, _links(client, network))

    view = ViewState(shows_links=links)
    if as_json:
        ranking = fetch()
        incidents = None if ranking.incidents is None else list(map(to_json, ranking.incidents))
        output.print_json(dataclasses.asdict(ranking) | {"incidents": incidents})
    elif once or not (os.isatty(0) and os.isatty(1)):
        output.show(*draw(fetch(), view, *shutil.get_terminal_size((110, 40))))
    else:
        from huygens.cli.top.live import watch

        watch(fetch, view, interval)
