"""The command group. Exit codes: 0 fine, 1 the thing checked is bad, 2 wrong use or could not tell."""

from typing import Any

import click

from huygens import Client, HuygensError
from huygens.cli import failures, host_setup, status
from huygens.cli.analysis.analyze import analyze
from huygens.cli.analysis.audit import audit
from huygens.cli.analysis.merge import merge
from huygens.cli.bridge import bridge
from huygens.cli.demo.command import demo
from huygens.cli.doctor.command import doctor
from huygens.cli.fabric.command import fabric
from huygens.cli.fabric.trace import trace
from huygens.cli.install.command import install, package_hook, uninstall
from huygens.cli.migrate import migrate, run
from huygens.cli.simulate import simulate
from huygens.cli.top.command import top
from huygens.cli.watch import watch


class _MainGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except HuygensError as error:
            click.echo(f"huygens: {error}", err=True)
            ctx.exit(2)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_MainGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.option(
    "--run-dir", metavar="DIR", help="The daemon's run_dir. Default: $HUYGENS_RUN_DIR, else /run/huygens."
)
@click.version_option(package_name="huygens-sync", message="huygens %(version)s")
@click.pass_context
def huygens(context: click.Context, run_dir: str | None) -> None:
    """One timescale for a Linux fleet, and true one-way delays.

    \b
    Examples:
      huygens demo                    watch five daemons agree, on this machine
      huygens status                  is this host synced, and if not, why?
      huygens delay gpu-001 gpu-017   the one-way delay between any two hosts
      huygens watch                   which hosts and paths are failing, as it happens
      huygens fabric                  which link between switches loses or queues

    Exit status: 0 fine, 1 the thing checked is bad, 2 wrong use or could not tell.
    """
    context.obj = Client(run_dir)


for command in (
    demo,
    simulate,
    install,
    uninstall,
    package_hook,
    host_setup.keygen,
    host_setup.check_config,
    doctor,
    host_setup.wait_sync,
    status.status,
    status.peers,
    status.delay,
    fabric,
    trace,
    top,
    watch,
    failures.check,
    failures.drain,
    failures.undrain,
    failures.forget,
    bridge,
    migrate,
    run,
    audit,
    merge,
    analyze,
):
    huygens.add_command(command)


def main() -> None:
    huygens(prog_name="huygens")
