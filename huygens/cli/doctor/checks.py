"""Runs every check that the configuration and the daemon's state allow."""

import os
from collections.abc import Iterator
from pathlib import Path

from huygens import Client, HuygensError, NotRunning, State, Status
from huygens._config import DEFAULT_PATH, Config, load_config
from huygens._errors import ConfigError
from huygens._keys import Key, exposure_warning
from huygens._types import Peer
from huygens._units import format_duration
from huygens.cli import role
from huygens.cli.doctor import host, interfaces, mesh, utc
from huygens.cli.doctor.finding import Finding, from_line
from huygens.linux import time_daemons
from huygens.linux.run_dir import CONFIG, DEFAULT

_RECHECKED = "coordinator ", "nothing is heard from "  # problems that the reachability checks explain better


def _config_error(check: str, line: str) -> Finding:
    detail, stop, fix = line.partition(". ")
    return Finding(check, "problem", detail, fix if stop else "fix the file")


def _keys(config: Config) -> tuple[tuple[Key, ...], Finding]:
    path = config.key_file
    if os.path.exists(path) and not os.access(path, os.R_OK):
        detail = f"this user may not read {path}, so no host was contacted"
        return (), Finding("key", "unknown", detail, "run this as root")
    try:
        keys = config.read_keys()
    except ConfigError as error:
        return (), _config_error("key", str(error))
    if exposure_warning(path):
        return keys, Finding("key", "warning", f"{path} is open to every user", f"chmod o-rw {path}")
    return keys, Finding("key", "ok", ", ".join(key.id.hex() for key in keys))


def _daemon(client: Client) -> tuple[Status | None, list[Peer], Finding]:
    try:
        status, peers = client.status(), client._peers()
    except HuygensError as error:
        verb = "start" if isinstance(error, NotRunning) else "restart"
        fix = f"systemctl {verb} huygens; `journalctl -u huygens` says why it stopped"
        return None, [], Finding("daemon", "problem", str(error).partition(". ")[0], fix)
    if status.state != State.SYNCED:
        fix = "see the findings below; joining takes a few seconds"
        return status, peers, Finding("daemon", "problem", f"the state is {status.state}", fix)
    detail = f"synced with {len(status.hosts) - 1} others, bound {format_duration(status.bound_ns)}"
    return status, peers, Finding("daemon", "ok", detail)


def _daemon_config_path(run_dir: str | None) -> Path:
    link = os.path.join(run_dir or DEFAULT, CONFIG)
    return Path(os.readlink(link)) if os.path.islink(link) and os.path.isfile(link) else DEFAULT_PATH


def run_checks(path: Path | None, run_dir: str | None) -> Iterator[Finding]:
    """`run_dir` overrides the configuration's."""
    path, config, keys = path or _daemon_config_path(run_dir), None, tuple[Key, ...]()
    try:
        config = load_config(path)
    except ConfigError as error:
        lines = str(error).splitlines()
        yield from (_config_error("configuration", line) for line in lines if not line.startswith(" "))
    else:
        yield Finding("configuration", "ok", f"{path} is valid")
        keys, finding = _keys(config)
        yield finding
    run_dir = run_dir or (str(config.run_dir) if config else DEFAULT)
    status, peers, finding = _daemon(Client(run_dir))
    problems = status.problems if status else []
    yield finding
    yield host.clock_source()
    if config:
        yield from _configured(config, run_dir, status)
    if config and keys:
        yield from mesh.reachability(config, keys, peers, problems)
    yield from mesh.networks(config, peers, status.notes) if config and status else ()
    for line in problems:
        if not (keys and line.startswith(_RECHECKED)):
            yield from_line("reference" if utc.SUBJECT in line else "status", "problem", line)


def _configured(config: Config, run_dir: str, status: Status | None) -> Iterator[Finding]:
    is_reference = role.is_reference(config)
    yield from interfaces.check(config, mesh.probed_interfaces(config))
    yield host.rights(config, run_dir, is_reference=is_reference)
    yield host.time_daemons("observe" if is_reference else config.mode, time_daemons.running())
    if is_reference:
        yield from utc.reference(config, status)
    elif config.mode == "chrony":
        yield from utc.refclock(config)
