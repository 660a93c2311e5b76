"""The `install` and `uninstall` commands."""

import os
from collections.abc import Iterator
from pathlib import Path

import click

from huygens._config import MODES
from huygens._errors import ConfigError, NotPermitted
from huygens.cli import output
from huygens.cli.install.first_config import first_config


def _run_steps(steps: Iterator[str]) -> None:
    if os.geteuid() != 0:
        raise NotPermitted("run this as root.")
    try:
        for line in steps:
            click.echo(line)
    except OSError as error:
        raise ConfigError(
            f"{error.filename or 'a step failed'}: {error.strerror}. Fix that, and run this again."
        ) from None


@click.command()
@click.option("--coordinators", metavar="HOSTS", help="One to three of your hosts, with commas.")
@click.option("--key", type=output.FILE, metavar="FILE", help="The mesh's key. Without it, one is made.")
@click.option("--mode", type=click.Choice(MODES), help="Default: observe.")
@click.option("--references", metavar="HOSTS", help="Hosts that follow UTC. Default: the coordinators.")
@click.option("--metrics", metavar="ADDRESS", help="Such as :9890. Default: loopback only.")
@click.option("--no-start", is_flag=True, help="Only write the files, as for a machine image.")
def install(
    coordinators: str | None,
    key: Path | None,
    mode: str | None,
    references: str | None,
    metrics: str | None,
    no_start: bool,
) -> None:
    """Set up the systemd service, and start it.

    Adds a user, the units, a key and a first configuration. ./install.sh ends by running this. Run it
    again after editing the configuration: it grants the rights that it now needs, and no others. In mode
    "chrony" it also adds a refclock to chronyd's configuration, and restarts chronyd.

    \b
    Examples:
      sudo huygens install --coordinators gpu-001,gpu-002 --key ./key
      sudo huygens install
    """
    from huygens.cli.install import host

    if not coordinators and (mode or references or metrics):
        raise click.UsageError(
            "those options make a first configuration, with --coordinators. To change one, edit it."
        )
    text = first_config(coordinators, references, mode, metrics) if coordinators else None
    _run_steps(host.install(text, key, start=not no_start))


@click.command()
@click.option(
    "--purge", is_flag=True, help="Also delete the configuration, the key and the state, but not the history."
)
def uninstall(purge: bool) -> None:
    """Stop the service, and remove it with its user, /opt/huygens and its refclock in chrony.conf.

    \b
    Examples:
      sudo huygens uninstall
      sudo huygens uninstall --purge
    """
    from huygens.cli.install import host

    _run_steps(host.uninstall(purge=purge))


@click.command(hidden=True)
@click.argument("event", type=click.Choice(["configure", "remove"]))
def package_hook(event: str) -> None:
    """For the Debian package's scripts."""
    from huygens.cli.install import host

    _run_steps(host.configure_package() if event == "configure" else host.remove_additions())
