"""The command that runs a training job's migration controller."""

import asyncio
import json
import signal
import time

import click

from huygens import AsyncClient, Client, HuygensError
from huygens._json import rfc3339


@click.command()
@click.option("--ranks", type=click.IntRange(2, 512), required=True, metavar="N", help="From 2 to 512.")
@click.option(
    "--listen",
    default=":29600",
    show_default=True,
    metavar="[ADDRESS]:PORT",
    help="For ranks and spares. Torch's store takes the next port.",
)
@click.option("--on-delay", is_flag=True, help="Also move a rank whose host is only congested.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each line.")
@click.pass_context
def migrate(context: click.Context, ranks: int, listen: str, on_delay: bool, as_json: bool) -> None:
    """Run one PyTorch job's controller, which moves the ranks of failed hosts to spares.

    It ends when the job has finished. It holds no training state, and can be restarted at any time.

    \b
    Example:
      huygens migrate --ranks 64
    """

    def tell(words: str) -> None:
        now = rfc3339(time.time_ns())
        click.echo(json.dumps({"rfc3339": now, "message": words}) if as_json else f"{now[:23]}Z  {words}")

    client: Client = context.obj
    client.status()  # before the slow import, in case no daemon runs
    try:
        from huygens.migration._controller.server import Controller
        from huygens.migration._protocol import parse_address
    except ModuleNotFoundError as error:
        raise HuygensError(str(error)) from None
    try:
        host, port = parse_address(listen)
    except ValueError as error:
        raise click.UsageError(f"--listen: {error}") from None
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    controller = Controller(
        AsyncClient(context.find_root().params["run_dir"]), ranks, tell, on_delay=on_delay
    )
    asyncio.run(controller.run(host, port))
