"""The `top` command."""

import os
import shutil

import click

from huygens import Client
from huygens.cli import output
from huygens.cli.top.ranking import Ranking, rank
from huygens.cli.top.screen import ViewState, draw


@click.command()
@click.option("--network", metavar="NAME", help="Only this one of [networks]. Default: each pair's worst.")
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
        return rank(client._clocks(), [each for each in client.delays() if network in (None, each.network)])

    if as_json:
        output.print_json(fetch())
    elif once or not (os.isatty(0) and os.isatty(1)):
        output.show(*draw(fetch(), ViewState(), *shutil.get_terminal_size((110, 40))))
    else:
        from huygens.cli.top.live import watch

        watch(fetch, interval)
