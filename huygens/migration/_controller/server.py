"""The controller's process: admits the workers, passes on their rendezvous, and sends out the plans."""

import asyncio
import contextlib
import secrets
import socket
import time
from collections.abc import Callable

from huygens import AsyncClient
from huygens.migration import _protocol, _secret
from huygens.migration._controller.mesh_monitor import MeshMonitor
from huygens.migration._controller.metrics import JobCollector
from huygens.migration._controller.planner import Planner
from huygens.migration._errors import MigrationError
from huygens.migration._protocol import (
    VERSION,
    Challenge,
    Dismissal,
    Entry,
    Heartbeat,
    Hello,
    Plan,
    WorkerReport,
)

_HELLO_TIMEOUT_S = 10.0
_REVIEW_EVERY_S, _MIN_GAP_S = 0.25, 0.002
_MAX_UNREAD_BYTES = 4 << 20  # queued for a stalled worker, which gets the latest plan once it reads again
_SHUTDOWN_S = 2.0
_REFUSALS_EVERY_S = 10.0  # in the log, which a stranger must not be able to fill


def _listener(host: str, port: int) -> socket.socket:
    try:
        if not host and socket.has_dualstack_ipv6():
            return socket.create_server(
                ("::", port), family=socket.AF_INET6, backlog=4096, dualstack_ipv6=True
            )
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        raise MigrationError(f"cannot listen on port {port}: {error.strerror}") from None


class _Connection:
    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self.writer = writer
        self.plan: Plan | None = None  # the last that was sent
        self.entries = 0, 0  # the generation, and how many of its entries were sent


class Controller:
    def __init__(
        self, client: AsyncClient, size: int, log: Callable[[str], None], *, on_delay: bool, min_hang_s: float
    ) -> None:
        self._changed, self._log, self._secret = asyncio.Event(), log, _secret.read()
        self._mesh = MeshMonitor(client, self._changed.set)
        self._planner = Planner(
            time.monotonic(), secrets.token_hex(8), size, log, on_delay=on_delay, min_hang_s=min_hang_s
        )
        self.collector = JobCollector(self._planner.figures())
        self._connections: dict[str, _Connection] = {}
        self._entries_generation, self._entries = 0, list[bytes]()
        self._refusal_logged_at = -_REFUSALS_EVERY_S

    async def run(self, host: str, port: int, on_listening: Callable[[], None]) -> str:
        """Returns when the job is over, with its error if it had one."""
        with _listener(host, port) as listener:
            on_listening()
            server = await asyncio.start_server(
                self._serve, sock=listener, limit=_protocol.MAX_LINE_BYTES, backlog=4096
            )
            async with asyncio.TaskGroup() as group:
                mesh = self._mesh
                coroutines = mesh.watch_incidents(), mesh.list_hosts(), mesh.probe_ring(self._hosts)
                tasks = [group.create_task(each) for each in coroutines]
                error = await self._plan_until_over()
                for task in tasks:
                    task.cancel()
            deadline = time.monotonic() + _SHUTDOWN_S
            while self._connections and time.monotonic() < deadline:
                self._publish()
                await asyncio.sleep(0.02)
            server.close()
            return error

    def _hosts(self) -> list[str]:
        return [each.host for each in self._planner.plan.ranks if each] if self._planner.plan else []

    async def _plan_until_over(self) -> str:
        planner = self._planner
        while not (planner.plan and planner.plan.is_over):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_REVIEW_EVERY_S):
                    await self._changed.wait()
            self._changed.clear()
            began = time.monotonic()
            planner.review(began, self._mesh.view())
            for worker, dismissal in planner.dismissals:
                if connection := self._connections.pop(worker, None):
                    connection.writer.write(_protocol.encode(dismissal))
            planner.dismissals.clear()
            self._publish()
            self.collector.figures = planner.figures()
            await asyncio.sleep(max(time.monotonic() - began, _MIN_GAP_S))
        return planner.plan.error

    def _publish(self) -> None:
        if not (plan := self._planner.plan):
            return
        data, ranks = b"", {each.id for each in (*plan.ranks, *plan.leaving.values()) if each}
        for worker, connection in self._connections.items():
            writer = connection.writer
            if writer.is_closing() or writer.transport.get_write_buffer_size() >= _MAX_UNREAD_BYTES:
                continue
            if connection.plan is not plan:
                connection.plan, data = plan, data or _protocol.encode(plan)
                writer.write(data)
            sent = connection.entries[1] if connection.entries[0] == self._entries_generation else 0
            if worker in ranks and sent < len(self._entries):
                connection.entries = self._entries_generation, len(self._entries)
                writer.write(b"".join(self._entries[sent:]))

    def _keep(self, entry: Entry) -> None:
        if entry.generation > self._entries_generation:
            self._entries_generation, self._entries = entry.generation, []
        if entry.generation == self._entries_generation:
            self._entries.append(_protocol.encode(entry))

    async def _admit(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Hello | Dismissal:
        """Nothing of the job is told to a process, or taken from it, until it has shown the secret."""
        line, why = await reader.readline(), "it does not know the job's secret"
        if (version := _protocol.greeting(line).version) != VERSION:
            why = f"it uses protocol version {version}, and the controller {VERSION}: upgrade the older"
        elif isinstance(first := _protocol.from_worker(line), Challenge):
            nonces = first.nonce + (own := _secret.nonce())
            writer.write(
                _protocol.encode(Challenge(VERSION, own, _secret.proof(self._secret, "controller", nonces)))
            )
            hello = _protocol.from_worker(line) if (line := await reader.readline()) else None
            if isinstance(hello, Hello) and _secret.is_proof(hello.proof, self._secret, "worker", nonces):
                return hello
        if time.monotonic() - self._refusal_logged_at >= _REFUSALS_EVERY_S:
            self._refusal_logged_at = time.monotonic()
            self._log(f"a process at {writer.get_extra_info('peername', '?')[0]} is refused: {why}")
        return Dismissal(why, is_refusal=True)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        worker, connection = "", _Connection(writer)
        try:
            writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            hello = await asyncio.wait_for(self._admit(reader, writer), _HELLO_TIMEOUT_S)
            if isinstance(hello, Hello) and self._planner.workers.is_stale_hello(hello):
                return
            if (
                dismissal := hello
                if isinstance(hello, Dismissal)
                else self._planner.on_hello(time.monotonic(), hello)
            ):
                writer.write(_protocol.encode(dismissal))
                await asyncio.wait_for(reader.read(_protocol.MAX_LINE_BYTES), _HELLO_TIMEOUT_S)
                return
            assert isinstance(hello, Hello)
            self._connections[worker := hello.worker.id] = connection
            while (data := await reader.readline()).endswith(b"\n"):
                match _protocol.from_worker(data):
                    case WorkerReport() as report:
                        self._planner.on_report(time.monotonic(), worker, report)
                        writer.write(_protocol.encode(Heartbeat()))
                    case Entry() as entry:
                        self._keep(entry)
                self._changed.set()
        except ConnectionError:
            pass
        except (OSError, asyncio.CancelledError):  # a timeout does not prove that the worker died
            if self._connections.get(worker) is connection:
                del self._connections[worker]
        except _protocol.DECODE_ERRORS as error:
            why = _protocol.printable(f"the controller cannot read it: {error}")
            writer.write(_protocol.encode(Dismissal(why, is_refusal=True)))
        finally:
            if self._connections.get(worker) is connection:
                del self._connections[worker]
                self._planner.workers.on_exit(time.monotonic(), worker)
                self._changed.set()
            writer.close()
