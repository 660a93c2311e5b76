"""The commands for setting up a host: `keygen`, `check-config` and `wait-sync`."""

import os
import sys
import time
from pathlib import Path

import click

from huygens import Client, NotRunning, State, Time, Timeout
from huygens._config import DEFAULT_PATH, Config, load_config
from huygens._errors import ConfigError
from huygens._files import read_text, replace
from huygens._json import to_json
from huygens._keys import MAX_KEYS, Key, exposure_warning, read_keys
from huygens._units import format_duration, parse_duration_ns
from huygens.cli import output

_POLL_S = 0.1


def _create_key_file(path: Path, key: Key) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise ConfigError(f"{path} exists, and is left as it is. To rotate keys, use --add.") from None
    with os.fdopen(descriptor, "w") as file:
        file.write(key.line())


def _add_key(path: Path, key: Key) -> None:
    if len(read_keys(path)) >= MAX_KEYS:
        raise ConfigError(f"{path}: already holds {MAX_KEYS} keys. Delete the retired ones first.")
    replace(path.resolve(), (read_text(path, "").rstrip("\n") + "\n" + key.line()).encode())


@click.command()
@click.argument("file", type=output.FILE)
@click.option("--add", is_flag=True, help="Add a key to an existing file, to begin a rotation.")
@output.json_option
def keygen(file: Path, add: bool, as_json: bool) -> None:
    """Write a new secret key for a mesh.

    Every host needs a copy of the file. To rotate without downtime, add a key and copy the file to
    every host; then delete the old line and copy it again. Daemons notice within two seconds.

    \b
    Examples:
      huygens keygen /etc/huygens/key
      huygens keygen --add /etc/huygens/key
    """
    key = Key.generate()
    try:
        (_add_key if add else _create_key_file)(file, key)
    except OSError as error:
        raise ConfigError(f"{file}: cannot be written: {error.strerror}.") from None
    if as_json:
        output.print_json({"file": str(file), "id": key.id.hex()})
    else:
        then = ", then delete the old key's line" if add else ", and keep it secret"
        output.show(f"Wrote key {key.id.hex()} to {file}. Copy the file to every host{then}.")


def _summary(config: Config, keys: tuple[Key, ...]) -> list[tuple[str, str]]:
    networks = [f"{name} ({each.subnet}, dscp {each.dscp})" for name, each in config.networks.items()]
    interfaces = f", on {', '.join(config.interfaces)}" if config.interfaces else ""
    max_bound = f" and {format_duration(config.max_bound_ns)}" if config.max_bound_ns else ""
    return [
        ("Name", config.name),
        ("Coordinators", ", ".join(map(str, config.coordinators))),
        ("References", ", ".join(config.references or ["the coordinators"])),
        ("Keys", ", ".join(key.id.hex() for key in keys)),
        ("Listen", str(config.listen)),
        ("Networks", ", ".join(networks) or "default (the route to the coordinators)"),
        ("Labels", ", ".join(config.labels) or "none (hosts behind one first-hop router are a group)"),
        ("Timestamps", config.timestamping + interfaces),
        ("Metrics", f"http://{config.metrics_listen}/metrics" if config.metrics_listen else "off"),
        ("Clock", f"{config.mode}, up to {config.max_drift_ppm:g} ppm{max_bound}"),
    ]


@click.command()
@click.argument("file", type=output.FILE, default=DEFAULT_PATH)
@output.json_option
def check_config(file: Path, as_json: bool) -> None:
    """Check a configuration file and its key file.

    FILE is /etc/huygens/huygens.toml by default. Exits with 1 if huygensd would refuse it.

    \b
    Examples:
      huygens check-config
      huygens check-config new.toml && sudo cp new.toml /etc/huygens/huygens.toml
    """
    errors, warnings, rows = [], [], []
    try:
        config = load_config(file)
        rows = _summary(config, config.read_keys())
        warnings = list(filter(None, [exposure_warning(config.key_file)]))
    except ConfigError as error:
        errors = str(error).splitlines()
    if as_json:
        output.print_json({"file": str(file), "ok": not errors, "errors": errors, "warnings": warnings})
    elif errors:
        click.echo("\n".join(errors), err=True)
    else:
        output.show(f"{file} is valid.\n", output.fields(rows), *(f"\nWarning: {line}" for line in warnings))
    sys.exit(1 if errors else 0)


def _wait(client: Client, timeout: float, max_offset_ns: int | None) -> Time:
    deadline = time.monotonic() + timeout
    while True:
        now = client.wait_sync(timeout)
        if max_offset_ns is None or abs(now.ns - time.time_ns()) <= max_offset_ns:
            return now
        if (timeout := deadline - time.monotonic() - _POLL_S) < 0:
            raise Timeout
        time.sleep(_POLL_S)


@click.command()
@click.option(
    "--max-offset", metavar="DURATION", help="Also wait until the system clock is this near, as in 10ms."
)
@click.option(
    "--timeout", type=click.FloatRange(0), default=60, metavar="SECONDS", help="Default: 60. Or inf."
)
@output.json_option
@click.pass_obj
def wait_sync(client: Client, max_offset: str | None, timeout: float, as_json: bool) -> None:
    """Wait until this host is synced.

    The daemon need not be running yet. Exits with 1 if time runs out, or 2 if no daemon ever started.

    \b
    Examples:
      huygens wait-sync && ./start-job
      huygens wait-sync --max-offset 1ms --timeout 10
    """
    max_offset_ns = None if max_offset is None else parse_duration_ns(max_offset)
    if max_offset is not None and max_offset_ns is None:
        raise click.UsageError(f"--max-offset takes a number with a unit, such as 10ms, not {max_offset!r}.")
    try:
        with output.usage_errors():
            now = _wait(client, timeout, max_offset_ns)
    except Timeout:
        try:
            current = client.status()
        except NotRunning as error:
            raise NotRunning(f"not synced after {timeout:g} s: {error}") from None
        if as_json:
            output.print_json({"state": current.state, "problems": current.problems})
        why = f"the state is {current.state}"
        if current.state == State.SYNCED and max_offset:
            why = f"the system clock is {format_duration(abs(current.offset_ns or 0))} from mesh time"
        lines = [f"huygens: not synced after {timeout:g} s: {why}.", *current.problems]
        click.echo("\n  - ".join(lines), err=True)
        sys.exit(1)
    if as_json:
        output.print_json(to_json(now))
    else:
        output.show(f"Synced: error {format_duration(now.error_ns)}, bound {format_duration(now.bound_ns)}.")
