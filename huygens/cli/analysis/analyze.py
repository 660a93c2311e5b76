"""`huygens analyze`: puts packet captures on one clock."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from huygens import HuygensError
from huygens._json import rfc3339
from huygens._units import format_duration
from huygens.analysis.captures.exchanges import Conversation, Exchange
from huygens.analysis.files import COMPRESSED_SUFFIX, writing
from huygens.cli import output
from huygens.cli.analysis.progress import progress

if TYPE_CHECKING:
    from huygens.analysis.captures.alignment import Alignment

_MAX_FILES = 64
_SHOWN_EXCHANGES = 10


def _named(captures: Sequence[str]) -> dict[str, Path]:
    given = [
        each.split("=", 1) if "=" in each and not os.path.exists(each) else ["", each] for each in captures
    ]
    stems = [name or Path(COMPRESSED_SUFFIX.sub("", path)).stem for name, path in given]
    names = [
        stem if stems.count(stem) == 1 else name or path
        for stem, (name, path) in zip(stems, given, strict=True)
    ]
    if len(set(names)) < len(names) or len(names) > _MAX_FILES:
        raise click.UsageError(f"Give up to {_MAX_FILES} captures, one for each host, and each once.")
    return {output.plain(name): Path(path) for name, (_, path) in zip(names, given, strict=True)}


def _document(alignment: "Alignment", exchanges: dict[Conversation, list[Exchange]]) -> dict[str, object]:
    rows = [
        conversation._asdict()
        | {"sent_ns": each.sent_ns, "sent_rfc3339": rfc3339(each.sent_ns)}
        | {"offset_ns": each.offset_ns, "round_trip_ns": each.round_trip_ns}
        for conversation, found in exchanges.items()
        for each in found
    ]
    return {
        "clocks": [each._asdict() for each in alignment.estimates()],
        "delays": alignment.delays(),
        "middle_ns": alignment.middle_ns,
        "middle_rfc3339": rfc3339(alignment.middle_ns),
        **({"exchanges": rows} if rows else {}),
        "warnings": alignment.warnings,
    }


def _show(alignment: "Alignment", exchanges: dict[Conversation, list[Exchange]]) -> None:
    clocks, delays = [], []
    for name, offset_ns, ppm, bound_ns in alignment.estimates():
        frequency = "-" if ppm is None else f"{ppm:+.3f} ppm"
        clocks.append([name, f"{offset_ns / 1e9:+.9f} s", frequency, format_duration(bound_ns)])
    for delay in alignment.delays():
        durations = map(format_duration, (delay.min_ns, delay.p50_ns, delay.p99_ns, delay.max_ns))
        delays.append([delay.src, delay.dst, *durations, output.percent(delay.loss), f"{delay.samples:,}"])
    output.show(
        f"An offset is the clock of {clocks[0][0]} minus the other's, at "
        f"{rfc3339(alignment.middle_ns)[:23]}Z.\n",
        output.table(["CLOCK", "OFFSET", "FREQUENCY", "BOUND"], clocks, 1),
        "",
        output.table(["FROM", "TO", "MIN", "P50", "P99", "MAX", "LOSS", "PACKETS"], delays, 2),
    )
    for (protocol, server, client), found in list(exchanges.items())[:_SHOWN_EXCHANGES]:
        rows = [
            [rfc3339(each.sent_ns), f"{each.offset_ns / 1e9:+.9f} s", format_duration(each.round_trip_ns)]
            for each in found[:_SHOWN_EXCHANGES]
        ]
        more = f": the first {len(rows)} of {len(found):,}; --json has all" * (len(found) > len(rows))
        output.show(
            f"\n{protocol.upper()} exchanges of {client} with {server}{more}",
            output.table(["SENT", "OFFSET", "ROUND TRIP"], rows, 1),
        )


@click.command()
@click.argument("captures", nargs=-1, required=True, metavar="[NAME=]FILE...")
@click.option(
    "--plot", type=output.FILE, metavar="FILE", help="Plot the bounds and the margin: .png, .svg or .pdf."
)
@click.option(
    "--write", "-w", type=output.FILE, metavar="FILE", help="Write all packets as pcapng, on the first clock."
)
@output.json_option
def analyze(captures: tuple[str, ...], plot: Path | None, write: Path | None, as_json: bool) -> None:
    """Find the clocks' offsets, and one-way delays, from packet captures made on several hosts.

    It needs no daemon: only TCP, UDP or ping traffic, both ways, that two captures share. Given one
    capture, it reports the NTP and PTP exchanges in it.

    \b
    Examples:
      huygens analyze web.pcap db.pcap --plot offsets.png --write merged.pcapng
      huygens analyze ntp.pcap
    """
    paths, exchanges = _named(captures), dict[Conversation, list[Exchange]]()
    if write and (
        len(paths) < 2
        or any(str(each) == "-" or (each.exists() and not each.is_file()) for each in paths.values())
    ):
        raise click.UsageError("--write takes two or more captures, in files that can be read twice.")
    from huygens.analysis.captures import pipeline

    if plot:
        try:
            from huygens.analysis.captures.plot import FORMATS, draw
        except ModuleNotFoundError:
            raise HuygensError(f"--plot needs matplotlib. {output.how_to_install('matplotlib')}") from None
        if plot.suffix.lower()[1:] not in FORMATS:
            raise click.UsageError(f"--plot takes a name that ends in .png, .svg or .pdf, not {plot.name!r}.")
    if len(paths) == 1:
        alignment, exchanges = pipeline.from_exchanges(*next(iter(paths.items())))
    else:
        size = sum(each.stat().st_size for each in paths.values() if os.path.isfile(each))
        with progress("Reading", size) as advance:
            aligned = pipeline.Captures(paths, advance)
        alignment = aligned.alignment
        if write:
            with writing(write, paths.values()) as file:
                aligned.write_merged(file)
    if plot:
        with writing(plot, paths.values()) as file:
            draw(alignment, file, plot.suffix.lower()[1:])
    output.print_json(_document(alignment, exchanges)) if as_json else _show(alignment, exchanges)
    for each in alignment.warnings:
        click.echo(f"huygens: {output.plain(each)}.", err=True)
