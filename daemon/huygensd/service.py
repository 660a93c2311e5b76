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
from huygens.linux.kernel_check import Doorway
from huygens.linux.page_writer import PageWriter
from huygens.linux.sockets import Port, bound_socket
from huygensd import http, systemd
from huygensd.api import Api
from huygensd.control import Control
from huygensd.discipline import Discipline
from huygensd.driver import Driver
from huygensd.feed import Feed
from huygensd.history import History
from huygensd.inquiries import Inquiries
from huygensd.journal import Journal
from huygensd.key_watch import KeyWatch
from huygensd.locator import Locator
from huygensd.metrics import Metrics
from huygensd.nic_watch import NicWatch
from huygensd.rehearsal import Rehearsal
from huygensd.reload import Reloader
from huygensd.state import StateFiles

log = logging.getLogger(__name__)

_MENDS = {
    errno.EADDRINUSE: "Stop the program that has it, perhaps another huygensd, or choose another port.",
    errno.EADDRNOTAVAIL: "Give one of this host's own addresses.",
    errno.EACCES: "Run as a user who may use it, or choose another.",
}
_METRICS_RETRY_S = 5


@contextlib.contextmanager
def _blaming(config_path: Path, key: str, value: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        mend = _MENDS.get(error.errno or 0, "Mend that, or choose another.")
        raise ConfigError(f"{config_path}: `{key}`: cannot use {value}: {error.strerror}. {mend}") from None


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
            driver.troubles["metrics"] = (
                f"metrics cannot be served on {config.metrics_listen}: {error.strerror}. Set [metrics] listen"
            )
            await asyncio.sleep(_METRICS_RETRY_S)
        else:
            driver.troubles.pop("metrics", None)
            await http.serve(sock, Metrics(driver, discipline).answer)


async def _run(config: Config, keys: tuple[Key, ...], rehearsal: Rehearsal) -> None:
    if rehearsal.is_on and config.mode == "steer":
        raise ConfigError(
            f"{config.path}: `clock.mode`: a rehearsal's simulated time must not steer a real clock."
        )
    with contextlib.ExitStack() as stack:
        with _blaming(config.path, "run_dir", config.run_dir):
            _claim(config.path, config.run_dir, stack)
        with _blaming(config.path, "listen", config.listen):
            port = stack.enter_context(contextlib.closing(Port(config.listen)))
            doorway = stack.enter_context(contextlib.closing(Doorway(config.listen)))
        with _blaming(config.path, "run_dir", config.run_dir):
            page = stack.enter_context(contextlib.closing(PageWriter(config.run_dir)))
            api_socket = _api_socket(config.run_dir, stack)
        state = StateFiles(config.state_dir)
        driver = Driver(config, keys, port, doorway, page, state.load(), rehearsal)
        inquiries, key_watch = Inquiries(driver), KeyWatch(config.key_file, keys, driver)
        feed, history = Feed(driver, inquiries), History(config, driver)
        locator, discipline = Locator(config, driver), Discipline(config, driver)
        nic_watch = stack.enter_context(contextlib.closing(NicWatch(config, driver, port)))
        reloader = Reloader(config, driver, key_watch, locator)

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
                locator.run(),
                driver.run(),
                driver.keep_doorway(),
                driver.own_error.run(),
                discipline.run(),
                nic_watch.run(),
                http.serve(api_socket, Api(config, driver, inquiries, feed).handle),
                Control(config.state_dir, driver, inquiries, feed).run(),
                _serve_metrics(config, driver, discipline),
                inquiries.keep_hosts(),
                key_watch.run(),
                state.keep_state(driver),
                state.keep_incidents(driver),
                history.run(),
                Journal(driver).run(),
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
