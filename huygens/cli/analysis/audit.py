"""`huygens audit`: checks histories against a tolerance."""

import itertools
import re
import sys
import textwrap
import time
from datetime import UTC
from importlib.metadata import version
from pathlib import Path

import click

from huygens._config import Config
from huygens._units import DAY, format_duration, parse_duration_ns, some
from huygens.analysis import histories
from huygens.analysis.audit import page, report
from huygens.analysis.audit.findings import Criteria, audit_hosts
from huygens.analysis.audit.report import PRESETS, Audit
from huygens.analysis.files import writing
from huygens.analysis.logs.dates import DATE, DateReader
from huygens.analysis.logs.errors import Ambiguous
from huygens.analysis.logs.stamps import StampReader
from huygens.cli import output
from huygens.cli.analysis.progress import progress

DEFAULT_HISTORY = Config.state_dir / "history"


def _instant(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    reader = StampReader(UTC, DateReader())
    try:
        stamp = reader.read(text) or reader.read(re.sub(rf"^{DATE}", r"\g<0> 00:00", text.strip()))
    except Ambiguous as error:
        why = str(error).partition(". Add")[0]
        raise click.BadParameter(f"{why}. Give one such as 2026-03-01 or 2026-03-01T09:30:00+01:00") from None
    if stamp and stamp[2]:
        raise click.BadParameter(f"{text!r} occurred twice, since summer time ended. Give its offset")
    if not stamp:
        raise click.BadParameter(
            f"give a date or a time, such as 2026-03-01 or 2026-03-01T09:30:00+01:00, not {text!r}"
        )
    return max(stamp[0], 1)  # 0 would mean that none was given


def _tolerance(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is not None and not 0 < (parse_duration_ns(text) or 0) <= DAY:
        raise click.BadParameter(f"give a duration with its unit, up to a day, such as 100us, not {text!r}")
    return parse_duration_ns(text) if text else None


def _show(result: Audit) -> None:
    summary = output.table([each.upper() for each in report.SUMMARY_HEADINGS], result.summary_rows(), 5)
    output.show(result.question, result.answer, "", summary)
    for host in result.hosts:
        references = some(host.references) or "no reference"
        output.show("", f"{host.name} followed {references}. Its last hash is {host.head}")
        if rows := report.span_rows(host):
            output.show(output.table([each.upper() for each in report.SPAN_HEADINGS], rows, 5))
        lines = [f"the chain is broken: {each}" for each in host.breaks]
        lines += [
            f"the system clock stepped by {format_duration(ns, signed=True)} at {report.instant(at)}"
            for at, ns in host.steps
        ]
        for line in lines + host.notes:
            output.show(output.bullet(output.plain(line)))
    for paragraph in (*result.warnings(), report.DISCLAIMER):
        output.show("", textwrap.fill(output.plain(paragraph), 100))


@click.command()
@click.argument("paths", nargs=-1, type=output.FILE, metavar="[HISTORY]...")
@click.option("--tolerance", callback=_tolerance, metavar="DURATION", help="From UTC, such as 100us.")
@click.option("--preset", type=click.Choice(list(PRESETS)), help="The tolerance of MiFID II or FINRA CAT.")
@click.option(
    "--clock",
    type=click.Choice(["both", *report.CLOCKS]),
    default="both",
    show_default=True,
    help="Name one only if all your timestamps come from it.",
)
@click.option(
    "--since",
    callback=_instant,
    metavar="TIME",
    help="UTC unless it names a zone. Default: the first record of any host.",
)
@click.option("--until", callback=_instant, metavar="TIME", help="Default: the last record of any host.")
@click.option(
    "--anchor",
    "anchors",
    multiple=True,
    metavar="HASH",
    help="An earlier last hash, which must be in a chain.",
)
@click.option("--html", type=output.FILE, metavar="FILE", help="Also write a report with plots.")
@output.json_option
def audit(
    paths: tuple[Path, ...],
    tolerance: int | None,
    preset: str | None,
    clock: str,
    since: int | None,
    until: int | None,
    anchors: tuple[str, ...],
    html: Path | None,
    as_json: bool,
) -> None:
    """List every time that hosts' histories do not prove to be within a tolerance of UTC.

    A HISTORY is a file, or a folder with any hosts' files beneath it; by default this host's. Exits
    with 1 if there is an excursion, a gap or a broken hash chain, or if a folder or file could not be judged.

    \b
    Examples:
      sudo huygens audit --tolerance 1ms
      huygens audit copies/ --preset mifid2-100us --since 2026-03-01 --until 2026-04-01 --html march.html
    """
    if (tolerance is None) == (preset is None):
        raise click.UsageError("Give either --tolerance, such as --tolerance 100us, or --preset.")
    if since is not None and until is not None and until <= since:
        raise click.UsageError("--until must be later than --since.")
    anchors = tuple(each.strip().lower() for each in anchors)
    if wrong := [each for each in anchors if not re.fullmatch(r"[0-9a-f]{64}", each)]:
        raise click.UsageError(f"--anchor takes a hash of 64 hex digits, not {wrong[0]!r}.")
    criteria = Criteria(tolerance or PRESETS[preset or ""][0], clock, since, until)
    unused, done = list[histories.Unused](), itertools.count(1)
    found = histories.find(paths or [DEFAULT_HISTORY], unused.append)
    with progress("Reading", sum(map(len, found.values()))) as advance:
        hosts = audit_hosts(found, criteria, anchors, lambda: advance(next(done)))
    lost = [each for each in anchors if not any(each in host.anchors for host in hosts)]
    result = Audit(criteria, preset, hosts, unused, lost)
    if html:
        files = itertools.chain.from_iterable(found.values())
        with writing(html, (copy.path for each in files for copy in (each, *each.copies))) as file:
            footer = f"Made by huygens {version('huygens-sync')} at {report.instant(time.time_ns())}."
            file.write(page.render(result, footer).encode(errors="backslashreplace"))
    output.print_json(result.document()) if as_json else _show(result)
    sys.exit(0 if result.passes else 1)
