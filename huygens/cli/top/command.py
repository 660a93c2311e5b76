"""The `top` command."""

import dataclasses
import os
import shutil

import click

from huygens import Client, Event, StreamStale
from huygens._json import to_json
from huygens.cli import output
from huygens.cli.top.ranking import Ranking, rank
from huygens.cli.top.screen import ViewState, draw


def _open_incidents(client: Client, network: str | None) -> list[Event] | None:
    """None if they are unknown: the clocks and delays are still worth showing."""
    try:
        latest = {each.incident: each for each in client.watch(timeout=0)}
    except StreamStale:
        return None
    return [
        each
        for each in latest.values()
        if not each.resolution and (network is None or each.network in (None, network))
    ]


@click.command()
@click.option("--network", metavar="NAME", help="Only this network. Default: each host's and pair's worst.")
@click.option("--interval", type=click.IntRange(1, 3600), default=2, metavar="SECONDS", help="Default: 2.")
@click.option("--once", is_flag=True, help="Print one screen and exit, as it does into a pipe.")
@output.json_option
@click.pass_obj
def top(client: Client, network: str | None, interval: int, once: bool, as_json: bool) -> None:
    """Watch every host and the one-way delay matrix, worst first.

    Hosts that are not synced come first, then those that lose probes, then the slowest. The matrix
    holds the ends of the worst paths. Keys: q quits; j, k, space, b, g and G scroll; f changes the
    matrix's figure.

    \b
    Examples:
      huygens top
      huygens top --json | jq '.hosts[:5]'
    """

    def fetch() -> Ranking:
        incidents, clocks = _open_incidents(client, network), client._clocks()
        return rank(clocks, [each for each in client.delays() if network in (None, each.network)], incidents)

    if as_json:
        ranking = fetch()
        incidents = None if ranking.incidents is None else list(map(to_json, ranking.incidents))
        output.print_json(dataclasses.asdict(ranking) | {"incidents": incidents})
    elif once or not (os.isatty(0) and os.isatty(1)):
        output.show(*draw(fetch(), ViewState(), *shutil.get_terminal_size((110, 40))))
    else:
        from huygens.cli.top.live import watch

        watch(fetch, interval)
