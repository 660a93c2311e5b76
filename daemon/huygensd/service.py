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

from huygens._config import Config, Endpoint
from huygens._errors import ConfigError
from huygens._keys import Key
from huygens.core.clock.history_recorder import HistoryRecorder
from huygens.core.node import Node
from huygens.core.settings import Settings
from huygens.linux import run_dir
from huygens.linux.page_writer import PageWriter
from huygens.linux.sockets import bound_socket
from huygens.linux.tcp_probe import TcpListener
from huygensd.api import http
from huygensd.api.control import Control
from huygensd.api.metrics import Metrics
from huygensd.api.query_client import QueryClient
from huygensd.api.v1 import Api
from huygensd.api.watch import Watch
from huygensd.clock.clockbound import ClockBoundSegments
from huygensd.clock.discipline import Discipline
from huygensd.clock.reference_error import ReferenceClockError
from huygensd.driver import Driver
from huygensd.host import systemd
from huygensd.host.address_watch import AddressWatch
from huygensd.host.key_watch import KeyWatch
from huygensd.host.nic_watch import NicWatch
from huygensd.host.reload import Reloader
from huygensd.host.resolver import Resolver
from huygensd.host.status_log import StatusLog
from huygensd.notices import Notices
from huygensd.platform import Platform
from huygensd.status import StatusSource
from huygensd.storage.history import History
from huygensd.storage.state import StateFiles, StateWriter
from huygensd.tuning import DAEMON

log = logging.getLogger(__name__)

_FIXES = {
    errno.EADDRINUSE: "Stop the program that has it, perhaps another huygensd, or choose another port.",
    errno.EADDRNOTAVAIL: "Give one of this host's own addresses.",
    errno.EACCES: "Run as a user who may use it, or choose another.",
}


@contextlib.contextmanager
def _config_errors(config_path: Path, key: str, value: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = _FIXES.get(error.errno or 0, "Fix that, or choose another.")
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


async def _serve_metrics(listen: Endpoint | None, metrics: Metrics, notices: Notices) -> None:
    """Time matters more than metrics, so a port that is taken is reported and tried again."""
    while listen:
        try:
            sock = bound_socket(listen, socket.SOCK_STREAM)
            sock.listen()
        except OSError as error:
            notices.set(
                "metrics", f"metrics cannot be served on {listen}: {error.strerror}. Set [metrics] listen"
            )
            await asyncio.sleep(DAEMON.listen_retry_s)
        else:
            notices.set("metrics")
            await http.serve(sock, metrics.answer)


async def _close_connections(listener: TcpListener) -> None:
    while True:
        listener.close_connections()
        await asyncio.sleep(DAEMON.close_connections_s)


def _settings(config: Config) -> Settings:
    return Settings(
        name=config.name,
        boot_id=run_dir.boot_id().strip("\0 "),
        port=config.listen.port,
        coordinators=tuple(map(str, config.coordinators)),
        references=config.references,
        max_drift=config.max_drift_ppm / 1e6,
        max_bound_ns=config.max_bound_ns,
        forget_after_ns=config.forget_after_ns,
        probes_subnets=not config.networks,
        labels=config.labels,
        dscps={name: each.dscp for name, each in config.networks.items()},
    )


async def _run(config: Config, keys: tuple[Key, ...], platform: Platform) -> None:
    if platform.is_simulated and config.mode == "steer":
        raise ConfigError(f"{config.path}: `clock.mode`: simulated time must not steer a real clock.")
    with contextlib.ExitStack() as stack:
        with _config_errors(config.path, "run_dir", config.run_dir):
            _claim(config.path, config.run_dir, stack)
        with _config_errors(config.path, "listen", config.listen):
            port = stack.enter_context(contextlib.closing(platform.open_port(config.listen)))
            tcp_listener = stack.enter_context(contextlib.closing(TcpListener(config.listen)))
        with _config_errors(config.path, "run_dir", config.run_dir):
            page = stack.enter_context(contextlib.closing(PageWriter(config.run_dir)))
            clockbound = stack.enter_context(contextlib.closing(ClockBoundSegments(config)))
            api_socket = _api_socket(config.run_dir, stack)

        now_ns, notices, files = platform.now_ns, Notices(config.mode), StateFiles(config.state_dir)
        reference_error = ReferenceClockError(config, page.last_segment(), is_simulated=platform.is_simulated)
        recorder = HistoryRecorder(page.last_segment()) if config.retention_ns else None
        publisher = platform.publisher(page, reference_error, recorder, notices)
        saved = files.load()
        node = Node(now_ns(), _settings(config), keys, os.urandom, publisher.restored(), saved)
        agent, driver = node.agent, Driver(node, now_ns, port, publisher, reference_error)
        status = StatusSource(agent, now_ns, notices, port, reference_error)

        discipline = Discipline(config, agent.mesh_clock, agent.system_clock, page.last_segment, notices)
        history = History(config, agent.settings.boot_id, recorder, notices)
        state = StateWriter(files, lambda: node.saved_state(now_ns()), agent.replica, notices)

        queries = QueryClient(driver.ask, lambda: agent.client.latest(now_ns()))
        driver.on_answer = queries.take_answer
        watch = Watch(
            config.name, agent.reporter, queries, driver.changes, driver.flush, now_ns, agent.time_ns
        )

        metrics = Metrics(node, now_ns, status, discipline, config.metrics_histograms)
        key_watch = KeyWatch(
            config.key_file, keys, lambda new: agent.transport.set_keys(now_ns(), new), notices
        )
        address_watch = AddressWatch(config, driver.set_addresses, notices, saved.interfaces)
        resolver = Resolver(config, agent.client, address_watch.set_routes, now_ns)
        nic_watch = stack.enter_context(contextlib.closing(NicWatch(config, agent.links, port, notices)))

        def reconfigure(new: Config) -> None:
            reference_error.configured_ns = new.reference_error_ns
            node.reconfigure(now_ns(), tuple(map(str, new.coordinators)), new.references)

        reloader = Reloader(config, reconfigure, key_watch, resolver, notices)

        def reload() -> None:
            reloader.reload()
            discipline.resume()
            platform.reload()

        stopping, loop = asyncio.Event(), asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, reload)
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stopping.set)
        platform.start(stopping.set)
        key_id = keys[0].id.hex()
        log.info("%s listens on %s with key %s, in %s mode", config.name, config.listen, key_id, config.mode)
        async with asyncio.TaskGroup() as group:
            jobs = (
                resolver.run(),
                address_watch.run(resolver.find_routes),
                driver.run(),
                _close_connections(tcp_listener),
                reference_error.run(),
                discipline.run(agent.role, now_ns),
                clockbound.run(page.last_segment, agent.mesh_clock),
                nic_watch.run(),
                http.serve(api_socket, Api(config, status, queries, watch).handle),
                Control(config.state_dir, queries, watch, notices).run(),
                _serve_metrics(config.metrics_listen, metrics, notices),
                queries.keep_hosts(),
                key_watch.run(),
                state.keep_state(node.state_version),
                state.keep_incidents(driver.changes),
                history.run(),
                StatusLog(agent, now_ns, status).run(),
                systemd.run(status, agent.records),
            )
            tasks = [group.create_task(job) for job in jobs]
            await stopping.wait()
            systemd.notify("STOPPING=1")
            driver.stop()
            for task in tasks:
                task.cancel()
        state.save()
        await history.stop()
        log.info("stopped")


def run(config: Config, keys: tuple[Key, ...], platform: Platform | None = None) -> None:
    asyncio.run(_run(config, keys, platform or Platform()))
