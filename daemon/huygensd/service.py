"""Puts the daemon together, runs it, and takes it apart."""

import asyncio
import contextlib
import errno
import fcntl
import logging
import os
import signal
import socket
from collections.abc import Iterator
from pathlib import Path

from huygens._config import Config
from huygens._errors import ConfigError
from huygens._keys import Key
from huygens.linux import run_dir
from huygens.linux.page_writer import PageWriter
from huygens.linux.sockets import Port, bound_socket
from huygens.linux.tcp_probe import TcpListener
from huygensd.api import http
from huygensd.api.control import Control
from huygensd.api.metrics import Metrics
from huygensd.api.query_client import QueryClient
from huygensd.api.v1 import Api
from huygensd.api.watch import Watch
from huygensd.clock.discipline import Discipline
from huygensd.driver import Driver
from huygensd.host import systemd
from huygensd.host.key_watch import KeyWatch
from huygensd.host.nic_watch import NicWatch
from huygensd.host.reload import Reloader
from huygensd.host.resolver import Resolver
from huygensd.host.status_log import StatusLog
from huygensd.simulated_clock import Rehearsal
from huygensd.storage.history import History
from huygensd.storage.state import StateFiles

log = logging.getLogger(__name__)

_FIXES = {
    errno.EADDRINUSE: "Stop the program that has it, perhaps another huygensd, or choose another port.",
    errno.EADDRNOTAVAIL: "Give one of this host's own addresses.",
    errno.EACCES: "Run as a user who may use it, or choose another.",
}
_METRICS_RETRY_S = 5


@contextlib.contextmanager
def _config_errors(config_path: Path, key: str, value: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = _FIXES.get(error.errno or 0, "Mend that, or choose another.")
        raise ConfigError(f"{config_path}: `{key}`: cannot use {value}: {error.strerror}. {fix}") from None


def _claim(config_path: Path, directory: Path, stack: contextlib.ExitStack) -> None:
    """Makes the run directory, open to readers whatever the umask, and keeps other daemons out of it."""
    mask = os.umask(0o022)
    try:
        directory.mkdir(parents=True, exist_ok=True)
    finally:
        os.umask(mask)
    lock = os.open(directory / run_dir.LOCK, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    stack.callback(os.close, lock)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise ConfigError(
            f"{config_path}: `run_dir`: another huygensd is using {directory}. Stop it, or choose another."
        ) from None
    (directory / run_dir.CONFIG).unlink(missing_ok=True)
    (directory / run_dir.CONFIG).symlink_to(config_path.absolute())


def _api_socket(directory: Path, stack: contextlib.ExitStack) -> socket.socket:
    sock, path = stack.enter_context(socket.socket(socket.AF_UNIX)), directory / run_dir.SOCKET
    path.unlink(missing_ok=True)
    with run_dir.socket_path(str(path)) as short:
        sock.bind(short)
    stack.callback(path.unlink, missing_ok=True)
    path.chmod(0o666)
    return sock


async def _serve_metrics(config: Config, driver: Driver, discipline: Discipline) -> None:
    """Time matters more than metrics, so a port that is taken is reported and tried again."""
    while config.metrics_listen:
        try:
            sock = bound_socket(config.metrics_listen, socket.SOCK_STREAM)
            sock.listen()
        except OSError as error:
            driver.problems["metrics"] = (
                f"metrics cannot be served on {config.metrics_listen}: {error.strerror}. Set [metrics] listen"
            )
            await asyncio.sleep(_METRICS_RETRY_S)
        else:
            driver.problems.pop("metrics", None)
            await http.serve(sock, Metrics(driver, discipline).answer)


async def _run(config: Config, keys: tuple[Key, ...], rehearsal: Rehearsal) -> None:
    if rehearsal.is_on and config.mode == "steer":
        raise ConfigError(
            f"{config.path}: `clock.mode`: a rehearsal's simulated time must not steer a real clock."
        )
    with contextlib.ExitStack() as stack:
        with _config_errors(config.path, "run_dir", config.run_dir):
            _claim(config.path, config.run_dir, stack)
        with _config_errors(config.path, "listen", config.listen):
            port = stack.enter_context(contextlib.closing(Port(config.listen)))
            tcp_listener = stack.enter_context(contextlib.closing(TcpListener(config.listen)))
        with _config_errors(config.path, "run_dir", config.run_dir):
            page = stack.enter_context(contextlib.closing(PageWriter(config.run_dir)))
            api_socket = _api_socket(config.run_dir, stack)
        state = StateFiles(config.state_dir)
        driver = Driver(config, keys, port, tcp_listener, page, state.load(), rehearsal)
        queries, key_watch = QueryClient(driver), KeyWatch(config.key_file, keys, driver)
        watch, history = Watch(driver, queries), History(config, driver)
        resolver, discipline = Resolver(config, driver), Discipline(config, driver)
        nic_watch = stack.enter_context(contextlib.closing(NicWatch(config, driver, port)))
        reloader = Reloader(config, driver, key_watch, resolver)

        def reload() -> None:
            reloader.reload()
            discipline.resume()
            rehearsal.reload()

        stopping, loop = asyncio.Event(), asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, reload)
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stopping.set)
        rehearsal.stop_with_parent(stopping.set)
        log.info(
            "%s listens on %s with key %s, in %s mode",
            config.name,
            config.listen,
            keys[0].id.hex(),
            config.mode,
        )
        async with asyncio.TaskGroup() as group:
            jobs = (
                resolver.run(),
                driver.run(),
                driver.keep_tcp_listener(),
                driver.own_error.run(),
                discipline.run(),
                nic_watch.run(),
                http.serve(api_socket, Api(config, driver, queries, watch).handle),
                Control(config.state_dir, driver, queries, watch).run(),
                _serve_metrics(config, driver, discipline),
                queries.keep_hosts(),
                key_watch.run(),
                state.keep_state(driver),
                state.keep_incidents(driver),
                history.run(),
                StatusLog(driver).run(),
                systemd.attend(driver),
            )
            tasks = [group.create_task(job) for job in jobs]
            await stopping.wait()
            systemd.notify("STOPPING=1")
            driver.stop()
            for task in tasks:
                task.cancel()
        state.save(driver)
        await history.stop()
        log.info("stopped")


def run(config: Config, keys: tuple[Key, ...], rehearsal_path: Path | None) -> None:
    asyncio.run(_run(config, keys, Rehearsal(rehearsal_path)))
