"""The commands that show the daemon's state: `status`, `peers` and `delay`."""

import sys

import click
from rich.text import Text

from huygens import Client, Delay, State, Status
from huygens._json import to_json
from huygens._types import Peer
from huygens._units import format_duration, some
from huygens.cli import output
from huygens.cli.incident_text import open_lines

_COLUMNS = 80


def _status_rows(status: Status) -> list[tuple[str, str | Text]]:
    rows: list[tuple[str, str | Text]] = [("Host", status.name), ("State", output.state(status.state))]
    if status.timescale:
        utc = "unknown: no reference says how far it is from UTC"
        offset = format_duration(status.offset_ns, signed=True)
        rows += [
            ("Timescale", status.timescale),
            ("Offset", f"{offset}  (mesh time minus the system clock)"),
            ("Frequency", "-" if status.frequency_ppm is None else f"{status.frequency_ppm:+.3f} ppm"),
            ("Error", f"{format_duration(status.error_ns)}  (estimated, one standard deviation)"),
            ("Bound", f"{format_duration(status.bound_ns)}  (guaranteed)"),
            ("UTC bound", utc if status.utc_bound_ns is None else format_duration(status.utc_bound_ns)),
        ]
    if status.reference or status.ignored_references:
        ignored = f"  (ignored: {some(status.ignored_references, 9)})" if status.ignored_references else ""
        rows.append(("Reference", (status.reference or "none") + ignored))
    rows += [
        ("Coordinator", status.coordinator or "none answers"),
        ("Hosts", f"{len(status.hosts)}: {some(status.hosts, 9)}"),
        ("Peers", f"{len(status.peers)}: {some(status.peers, 9)}" if status.peers else "none"),
        ("Mode", f"{status.mode}, with {status.timestamping} timestamps"),
    ]
    if status.clock_steps:
        rows.append(("Clock steps", f"{status.clock_steps}, by other programs"))
    rejected = [f"{count:,} {reason.replace('_', ' ')}" for reason, count in status.rejected.items() if count]
    if rejected:
        rows.append(("Rejected", ", ".join(rejected)))
    return rows


@click.command()
@output.json_option
@click.pass_obj
def status(client: Client, as_json: bool) -> None:
    """Show whether this host is synced, and if not, why.

    It also lists the open incidents of this host, of a network or of the whole mesh. Exits with 0 if it is
    synced, and 1 if not.

    \b
    Examples:
      huygens status
      huygens status --json | jq .bound_ns
    """
    current = client.status()
    if as_json:
        output.print_json(to_json(current))
    else:
        output.show(output.fields(_status_rows(current)))
        if current.incidents:
            caveat = "" if current.incidents_current else ", as last heard from a leader"
            output.show(Text(f"\nOpen incidents{caveat}", "bold"), *open_lines(current.incidents))
        if current.notes:
            output.show(Text("\nNotes", "bold"), *map(output.bullet, current.notes))
        if current.problems:
            output.show(Text("\nProblems", "bold red"), *map(output.bullet, current.problems))
    sys.exit(0 if current.state == State.SYNCED else 1)


def _peer_cells(peer: Peer) -> dict[str, str | Text]:
    inbound = peer.inbound
    return {
        "PEER": peer.name,
        "NETWORK": peer.network,
        "ADDRESS": peer.address,
        "STATE": output.state(peer.state),
        "ASYMMETRY": format_duration(peer.asymmetry_ns, signed=True),
        "FLOOR": format_duration(peer.floor_ns),
        "PURE": output.percent(peer.purity),
        "IN P50": format_duration(inbound.p50_ns if inbound else None),
        "IN P99": format_duration(inbound.p99_ns if inbound else None),
        "IN LOSS": output.percent(inbound.loss if inbound and inbound.sent else None),
    }


def _show_peers(found: list[Peer], *, is_wide: bool) -> None:
    """Unless it is wide, it leaves out columns until it fits. A very long name is never cut."""
    rows = list(map(_peer_cells, found))
    widths = {name: max(len(name), *(len(row[name]) for row in rows)) + 2 for name in rows[0]}
    spare = ["NETWORK"] * (len({each.network for each in found}) == 1)
    spare += ["PURE", "ADDRESS", "FLOOR", "IN P50", "ASYMMETRY", "IN P99"]
    while spare and not is_wide and sum(widths.values()) - 2 > _COLUMNS:
        del widths[spare.pop(0)]
    output.show(
        output.table(
            list(widths), ([row[name] for name in widths] for row in rows), list(widths).index("STATE") + 1
        )
    )


@click.command()
@click.option("--wide", "is_wide", is_flag=True, help="Show every column, even past 80 characters.")
@output.json_option
@click.pass_obj
def peers(client: Client, is_wide: bool, as_json: bool) -> None:
    """Show the neighbours that this host probes.

    \b
    STATE      `lopsided` if the link is asymmetric; `impossible` if probes arrive before they left
    ASYMMETRY  the unqueued delay to the peer, minus that from it
    FLOOR      half of the unqueued round trip
    PURE       probe pairs that met no queue
    IN         the path from the peer to this host, over the last 10 s

    \b
    Examples:
      huygens peers
      huygens peers --json | jq '.[] | select(.state == "silent") | .name'
    """
    found = client._peers()
    if as_json:
        output.print_json(found)
    elif found:
        _show_peers(found, is_wide=is_wide)
    else:
        output.show("No peers: this host is alone, or has not joined. See `huygens status`.")


def _delay_row(delay: Delay) -> list[str]:
    figures = delay.min_ns, delay.p50_ns, delay.p99_ns, delay.max_ns, delay.error_ns, delay.bound_ns
    ends = delay.src, delay.dst, delay.network
    return [*ends, *map(format_duration, figures), output.percent(delay.loss), f"{delay.samples:,}"]


@click.command()
@click.argument("hosts", nargs=-1, metavar="[SRC DST]")
@click.option(
    "--network", metavar="NAME", help="One of [networks]. Default for a pair: the first that both have."
)
@click.option("--window", type=float, metavar="SECONDS", help="For a pair: from 1 to 60. Default: 10.")
@click.option(
    "--timeout", type=float, default=3, metavar="SECONDS", help="To wait for a pair's first samples."
)
@output.json_option
@click.pass_obj
def delay(
    client: Client,
    hosts: tuple[str, ...],
    network: str | None,
    window: float | None,
    timeout: float,
    as_json: bool,
) -> None:
    """Show one-way delays, for one path or for all.

    Any two hosts can be named, from any host. If they are not neighbours they are probed for a
    minute. Exits with 1 if the named path has no delay to show.

    \b
    Examples:
      huygens delay
      huygens delay gpu-001 gpu-017 --window 60
    """
    if len(hosts) not in (0, 2) or (window is not None and not hosts):
        raise click.UsageError("name two hosts, SRC and DST, or give no hosts and no --window.")
    with output.usage_errors():
        if hosts:
            found = [client.delay(hosts[0], hosts[1], network, 10 if window is None else window, timeout)]
        else:
            found = client.delays()
    found = [each for each in found if network in (None, each.network)]
    if as_json:
        output.print_json(found[0] if hosts else found)
    elif found:
        headings = ["FROM", "TO", "NETWORK", "MIN", "P50", "P99", "MAX", "ERROR", "BOUND", "LOSS", "SAMPLES"]
        output.show(output.table(headings, map(_delay_row, found), 3))
        if any(each.samples and each.p50_ns is None for each in found):
            output.show("\nWhere probes arrived but no delay is shown, one of the two hosts is not synced.")
    else:
        output.show(f"No paths are being probed{f' on {network!r}' if network else ''}.")
    sys.exit(1 if hosts and found[0].p50_ns is None else 0)
