"""The `fabric` command."""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path

import click
from rich.text import Text

from huygens import Client, Event, HuygensError
from huygens._files import replace
from huygens._incidents import FABRIC_KINDS, Kind
from huygens._units import some
from huygens.cli import output
from huygens.cli.fabric import link_text
from huygens.cli.fabric.cables import Cable, cables_of
from huygens.cli.fabric.page import page
from huygens.cli.incident_text import UNKNOWN_INCIDENTS, open_line
from huygens.cli.open_incidents import open_incidents

_MAX_ROWS, _MAX_PAGE_ROWS = 30, 1000
_KINDS = *FABRIC_KINDS, Kind.GROUP_DOWN, Kind.NETWORK_DOWN


def _incidents(client: Client, network: str | None) -> list[Event] | None:
    found = open_incidents(client, network)
    return None if found is None else [each for each in found if each.kind in _KINDS]


def _write(path: Path, text: str) -> None:
    """Replacing a file needs no right to write it, and would work on a device too: both are refused."""
    try:
        with contextlib.suppress(FileNotFoundError):
            if not stat.S_ISREG(path.stat().st_mode):
                raise OSError(errno.EINVAL, "it is not a regular file")
            if not os.access(path, os.W_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        os.umask(umask := os.umask(0o077))
        replace(path.resolve(), text.encode(), 0o666 & ~umask)
    except OSError as error:
        raise HuygensError(f"{output.plain(str(path))}: cannot be written: {error.strerror}.") from None


def _incident_lines(incidents: list[Event] | None) -> list[Text]:
    if incidents is None:
        return [Text(UNKNOWN_INCIDENTS, "bold red"), Text()]
    return [Text("Open incidents", "bold"), *map(open_line, incidents), Text()] if incidents else []


def _link_lines(cables: list[Cable], incidents: list[Event], max_rows: int) -> Iterator[str]:
    yield link_text.summary(cables)
    yield from link_text.aligned(link_text.link_table(cables[:max_rows], incidents))
    yield f"\n{link_text.LEGEND}"
    if len(cables) > max_rows:
        yield link_text.left_out(len(cables) - max_rows)


def _no_link_lines(network: str | None, known: set[str]) -> Iterator[str]:
    where = f" on {network!r}" if network else ""
    others = f", only on {some(known, 16)}" if known else ""
    yield f"{link_text.NO_LINKS}{where}{others}. Possible reasons:"
    yield from map(output.bullet, link_text.WHY_NO_LINKS)


@click.command()
@click.option("--network", metavar="NAME", help="Only this network.")
@click.option("--all", "is_all", is_flag=True, help=f"List every link, not only the worst {_MAX_ROWS}.")
@click.option("--html", "file", type=output.FILE, metavar="FILE", help="Draw the topology in this file.")
@output.json_option
@click.pass_obj
def fabric(client: Client, network: str | None, is_all: bool, file: Path | None, as_json: bool) -> None:
    """Show the links between switches, worst first.

    The fabric's open incidents come first. Each row is one link, with its loss and its queue in both
    directions. The JSON has every link, with a record for each direction.

    \b
    FROM, TO  the link's two ends; the worse direction is from FROM to TO
    TIERS     of the two switches: 1 is next to the hosts
    QUEUE     the delay that a standing queue adds
    BACK      the direction from TO to FROM

    \b
    Examples:
      huygens fabric
      huygens fabric --network rail0 --html fabric.html
      huygens fabric --json | jq '.[] | select(.loss > 0.001) | .hop'
    """
    known = client.fabric()
    links = [each for each in known if network in (None, each.network)]
    if file or not as_json:
        cables, incidents = cables_of(links), _incidents(client, network)
    if file:
        _write(file, page(cables, incidents, time.time_ns(), len(cables) if is_all else _MAX_PAGE_ROWS))
    if as_json:
        output.print_json(links)
        return
    if lines := _incident_lines(incidents):
        output.show(*lines)
    if not cables:
        output.show(*_no_link_lines(network, {each.network for each in known}))
    elif not file:
        click.echo("\n".join(_link_lines(cables, incidents or [], len(cables) if is_all else _MAX_ROWS)))
    if file:
        output.show(f"Wrote {output.plain(str(file))}, with {link_text.counted(len(cables), 'link')}.")
