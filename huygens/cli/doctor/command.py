"""The `doctor` command, and its output."""

import os
import sys
import textwrap
from collections import Counter
from pathlib import Path

import click
from rich.text import Text

from huygens._config import DEFAULT_PATH
from huygens.cli import output

_STYLES = {"ok": "green", "warning": "yellow", "problem": "bold red", "unknown": "dim"}
_MARGIN = 24


def _wrapped(words: str) -> str:
    lines = textwrap.wrap(words, 110 - _MARGIN, break_long_words=False, break_on_hyphens=False)
    return ("\n" + " " * _MARGIN).join(lines)


@click.command()
@click.option(
    "--config", "path", type=output.FILE, metavar="FILE", help=f"Default: the daemon's, else {DEFAULT_PATH}."
)
@output.json_option
@click.pass_context
def doctor(context: click.Context, path: Path | None, as_json: bool) -> None:
    """Find why this host does not sync well, and how to fix it.

    Checks the configuration, the key, the clock source, timestamps, the daemon's rights and other time
    daemons. Contacts each coordinator and each silent neighbour, to tell a blocked port from a wrong key.
    The daemon need not be running. Changes nothing, and exits with 1 if it finds a problem.

    \b
    Examples:
      sudo huygens doctor
      sudo huygens doctor --json | jq '.findings[] | select(.level != "ok")'
    """
    from huygens.cli.doctor.checks import run_checks  # slow to import

    run_dir = context.find_root().params["run_dir"] or os.environ.get("HUYGENS_RUN_DIR")
    findings = []
    for finding in run_checks(path, run_dir):
        findings.append(finding)
        if not as_json:
            level = Text(f"{finding.level:9}", _STYLES[finding.level])
            output.show(Text.assemble(level, f"{finding.check:{_MARGIN - 9}}", _wrapped(finding.detail)))
            if finding.fix:
                output.show(" " * _MARGIN + _wrapped(f"Fix: {finding.fix}"))
    counts = Counter(each.level for each in findings)
    if as_json:
        output.print_json({"ok": not counts["problem"], "findings": [each.to_json() for each in findings]})
    else:
        problems, warnings, unknown = (counts[level] for level in ("problem", "warning", "unknown"))
        output.show(f"\nProblems: {problems}. Warnings: {warnings}. Not checked: {unknown}.")
    sys.exit(1 if counts["problem"] else 0)
