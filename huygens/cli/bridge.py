"""The commands that report hosts' health to a scheduler."""

import contextlib
import json
import re
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from huygens import Client, HuygensError
from huygens._json import rfc3339
from huygens.bridges.action_log import Action
from huygens.bridges.bridge import Bridge, BridgeOptions
from huygens.bridges.scheduler import Scheduler
from huygens.bridges.slurm import Slurm
from huygens.cli import output


def _cap(_: click.Context, __: click.Parameter, text: str) -> tuple[float, bool]:
    match = re.fullmatch(r"([0-9]{1,6})|([0-9]{1,3}(?:\.[0-9]{1,4})?)%", text.strip())
    if not match or float(match[2] or 0) > 100:
        raise click.BadParameter(f"give a number of nodes, such as 5, or a share, such as 10%, not {text!r}")
    return float(match[1] or match[2]), bool(match[2])


def _common_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(
        (
            click.option("--apply", is_flag=True, help="Make the changes. Without it they are only printed."),
            click.option(
                "--max-nodes",
                "cap",
                default="10%",
                callback=_cap,
                show_default=True,
                metavar="N|N%",
                help="Keep no more than this out of service. A share is at least one node.",
            ),
            click.option("--on-delay", is_flag=True, help="Also mark a host that is only congested."),
            click.option("--once", is_flag=True, help="Make one pass, and exit."),
            click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each change."),
            click.pass_obj,
        )
    ):
        command = option(command)
    return command


def _run(client: Client, scheduler: Scheduler, flags: dict[str, Any]) -> None:
    cap, is_percent = flags["cap"]
    options = BridgeOptions(flags["apply"], cap, is_percent, flags["on_delay"], flags.get("all_nodes", False))

    def log(entry: Action) -> None:
        now = rfc3339(time.time_ns())
        if flags["as_json"]:
            click.echo(json.dumps({"rfc3339": now, **entry._asdict(), "dry_run": not options.apply}))
        else:
            would = "would " * (not options.apply and entry.node is not None and entry.action != "hold")
            subject = f"{would}{entry.action} {entry.node}: " if entry.node else ""
            output.show(f"{now[:19]}Z  {subject}{entry.why}")

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    bridge = Bridge(client, scheduler, options, log)
    if not options.apply:
        click.echo("This is a dry run: add --apply to make the changes.", err=True)
    with contextlib.closing(bridge), contextlib.suppress(KeyboardInterrupt):
        if flags["once"]:
            sys.exit(0 if bridge.reconcile() else 2)
        bridge.run()


@click.group()
def bridge() -> None:
    """Report hosts' health to Kubernetes or Slurm.

    A bridge marks hosts that are down, degraded or draining, and clears its own marks when they are healthy.
    It changes nothing during a partition, or while its view is stale.
    """


@bridge.command()
@click.option("--taint", is_flag=True, help="Also add a NoSchedule taint.")
@click.option("--cordon", is_flag=True, help="Also cordon the node.")
@click.option(
    "--kubeconfig", type=output.FILE, metavar="FILE", help="Default: as kubectl, else the pod's account."
)
@click.option(
    "--namespace", metavar="NAME", help="Of the Lease and ConfigMap. Default: the pod's, else `default`."
)
@click.option("--all-nodes", is_flag=True, help="Every host is a Node, so forget any silent one that is not.")
@_common_options
def kubernetes(
    client: Client, /, taint: bool, cordon: bool, kubeconfig: Path | None, namespace: str | None, **flags: Any
) -> None:
    """Set the node condition HuygensUnhealthy, and forget hosts whose Node was removed.

    Several may run: a Lease chooses the one that acts.

    \b
    Examples:
      huygens bridge kubernetes --taint
      sudo huygens bridge kubernetes --taint --apply
    """
    try:
        from huygens.bridges.kubernetes import Kubernetes
    except ModuleNotFoundError:
        raise HuygensError(
            f"this needs the Kubernetes client. {output.how_to_install('kubernetes')}"
        ) from None
    with contextlib.closing(Kubernetes(kubeconfig, namespace, taints=taint, cordons=cordon)) as cluster:
        _run(client, cluster, flags)


@bridge.command()
@_common_options
def slurm(client: Client, /, **flags: Any) -> None:
    """Drain nodes with scontrol, and return them to service.

    A node that Slurm or somebody else drained, or set down, is left alone.

    \b
    Examples:
      huygens bridge slurm
      sudo huygens bridge slurm --apply --max-nodes 8
    """
    _run(client, Slurm(), flags)
