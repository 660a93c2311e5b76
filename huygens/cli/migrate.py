"""The commands that run a training job: its controller, and each host's processes."""

import asyncio
import json
import signal
import sys
import time

import click

from huygens import AsyncClient, Client
from huygens._json import rfc3339
from huygens.migration import MigrationError, _secret
from huygens.migration._launcher import SPARE_VARIABLE, Launcher
from huygens.migration._protocol import MAX_RANKS, parse_address

_MAX_PROCESSES = 64


def _address(option: str, text: str) -> tuple[str, int]:
    try:
        return parse_address(text)
    except ValueError as error:
        raise click.UsageError(f"{option}: {error}") from None


@click.command()
@click.option("--ranks", type=click.IntRange(2, MAX_RANKS), required=True, metavar="N", help="From 2 to 512.")
@click.option(
    "--listen", default=":29600", show_default=True, metavar="[ADDRESS]:PORT", help="For ranks and spares."
)
@click.option(
    "--metrics",
    metavar="[ADDRESS]:PORT",
    help="Where to serve Prometheus metrics. Default: the port after --listen's, on 127.0.0.1.",
)
@click.option(
    "--min-hang",
    type=click.FloatRange(1, 86_400),
    default=30,
    show_default=True,
    metavar="SECONDS",
    help="Move no hung rank sooner. Long steps raise the limit.",
)
@click.option("--on-delay", is_flag=True, help="Also move a rank whose host is only congested.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each line.")
@click.pass_context
def migrate(
    context: click.Context,
    ranks: int,
    listen: str,
    metrics: str | None,
    min_hang: float,
    on_delay: bool,
    as_json: bool,
) -> None:
    """Run one PyTorch job's controller, which moves the ranks of failed hosts to spares.

    It ends when the job does, with 1 if the trainer failed. It holds no training state, and can be restarted
    at any time. The job's processes need its secret: $HUYGENS_JOB_TOKEN, or else ~/.config/huygens/job-token.

    \b
    Example:
      huygens migrate --ranks 64
    """
    from prometheus_client import CollectorRegistry, start_http_server

    from huygens.migration._controller.server import Controller

    def tell(words: str) -> None:
        now = rfc3339(time.time_ns())
        click.echo(json.dumps({"rfc3339": now, "message": words}) if as_json else f"{now[:23]}Z  {words}")

    def serve_metrics() -> None:
        (registry := CollectorRegistry()).register(controller.collector)
        try:
            start_http_server(metrics_port, metrics_host or "0.0.0.0", registry)
        except OSError as error:
            raise MigrationError(f"cannot listen on port {metrics_port}: {error.strerror}") from None

    host, port = _address("--listen", listen)
    metrics_host, metrics_port = _address("--metrics", metrics) if metrics else ("127.0.0.1", port + 1)
    client: Client = context.obj
    client.status()
    if path := _secret.make_if_missing():
        tell(f"the job's secret is in {path}: copy it to any host that does not share that folder")
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    mesh = AsyncClient(context.find_root().params["run_dir"])
    controller = Controller(mesh, ranks, tell, on_delay=on_delay, min_hang_s=min_hang)
    if error := asyncio.run(controller.run(host, port, serve_metrics)):
        tell(f"the job has failed, since {error}")
        context.exit(1)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--trainers",
    type=click.IntRange(0, _MAX_PROCESSES),
    metavar="N",
    help="Processes that may take a rank at the start. Default: 1, or 0 with --spares.",
)
@click.option(
    "--spares", type=click.IntRange(0, _MAX_PROCESSES), default=0, metavar="N", help="Processes that wait."
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@click.pass_context
def run(context: click.Context, trainers: int | None, spares: int, command: tuple[str, ...]) -> None:
    """Start this host's trainers and spares, and start a dismissed or dead one again as a spare.

    Each gets its own $LOCAL_RANK. A COMMAND that ends in .py is run by this Python. SIGTERM is passed on.
    It ends when the job does, with 1 if the trainer failed.

    \b
    Examples:
      huygens run --trainers 8 train.py gpu-001
      huygens run --spares 8 train.py gpu-001
    """
    trainers = int(not spares) if trainers is None else trainers
    if not (count := trainers + spares):
        raise click.UsageError("there is no process to start: raise --trainers or --spares")
    run_dir = context.find_root().params["run_dir"]
    shared = {"LOCAL_WORLD_SIZE": str(count)} | ({"HUYGENS_RUN_DIR": run_dir} if run_dir else {})
    environments = [
        shared | {"LOCAL_RANK": str(index)} | ({SPARE_VARIABLE: "1"} if index >= trainers else {})
        for index in range(count)
    ]
    python = [sys.executable] * command[0].endswith(".py")
    launcher = Launcher(lambda message: click.echo(f"huygens: {message}", err=True))
    context.exit(launcher.run([*python, *command], environments))
