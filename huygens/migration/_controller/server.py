"""The controller's process: serves the workers, hosts torch's store, and sends out the plans."""

import asyncio
import contextlib
import secrets
import socket
import time
from collections.abc import Callable

from torch.distributed import TCPStore

from huygens import AsyncClient
from huygens.migration import _protocol
from huygens.migration._controller.mesh_monitor import MeshMonitor
from huygens.migration._controller.planner import Planner
from huygens.migration._protocol import Dismissal, Heartbeat, Hello, MigrationError, Plan, WorkerReport

_HELLO_TIMEOUT_S = 10.0
_REVIEW_EVERY_S, _MIN_GAP_S = 0.25, 0.002
_MAX_UNREAD_BYTES = 4 << 20  # queued for a stalled worker, which gets the latest plan once it reads again
_SHUTDOWN_S = 2.0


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


class Controller:
    def __init__(self, client: AsyncClient, size: int, log: Callable[[str], None], *, on_delay: bool) -> None:
        self._changed = asyncio.Event()
        self._mesh = MeshMonitor(client, self._changed.set)
        self._planner = Planner(time.monotonic(), secrets.token_hex(8), size, log, on_delay=on_delay)
        self._writers: dict[str, asyncio.StreamWriter] = {}
        self._sent_plans: dict[asyncio.StreamWriter, Plan | None] = {}

    async def run(self, host: str, port: int) -> None:
        """Returns when the job has finished."""
        with _listener(host, port) as listener, _listener(host, port + 1) as store_listener:
            fd = store_listener.detach()
            store = TCPStore(host, port + 1, is_master=True, wait_for_workers=False, master_listen_fd=fd)
            server = await asyncio.start_server(
                self._serve, sock=listener, limit=_protocol.MAX_LINE_BYTES, backlog=4096
            )
            async with asyncio.TaskGroup() as group:
                mesh = self._mesh
                coroutines = mesh.watch_incidents(), mesh.list_hosts(), mesh.probe_ring(self._hosts)
                tasks = [group.create_task(each) for each in coroutines]
                await self._plan_until_done()
                for task in tasks:
                    task.cancel()
            deadline = time.monotonic() + _SHUTDOWN_S
            while self._writers and time.monotonic() < deadline:
                await asyncio.sleep(0.02)
            server.close()
            del store

    def _hosts(self) -> list[str]:
        return [each.host for each in self._planner.plan.ranks if each] if self._planner.plan else []

    async def _plan_until_done(self) -> None:
        planner = self._planner
        while not (planner.plan and planner.plan.is_over):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _REVIEW_EVERY_S)
            self._changed.clear()
            began = time.monotonic()
            planner.review(began, self._mesh.view())
            for worker, dismissal in planner.dismissals:
                if writer := self._writers.pop(worker, None):
                    writer.write(_protocol.encode(dismissal))
            planner.dismissals.clear()
            self._publish()
            await asyncio.sleep(max(time.monotonic() - began, _MIN_GAP_S))

    def _publish(self) -> None:
        plan, data = self._planner.plan, b""
        for writer in self._writers.values():
            has_room = (
                not writer.is_closing() and writer.transport.get_write_buffer_size() < _MAX_UNREAD_BYTES
            )
            if plan and self._sent_plans[writer] is not plan and has_room:
                self._sent_plans[writer], data = plan, data or _protocol.encode(plan)
                writer.write(data)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        worker, self._sent_plans[writer] = "", None
        try:
            hello = _protocol.from_worker(await asyncio.wait_for(reader.readline(), _HELLO_TIMEOUT_S))
            if not isinstance(hello, Hello) or self._planner.is_stale_hello(hello):
                return
            if dismissal := self._planner.on_hello(time.monotonic(), hello):
                writer.write(_protocol.encode(dismissal))
                await asyncio.wait_for(reader.read(_protocol.MAX_LINE_BYTES), _HELLO_TIMEOUT_S)
                return
            worker = hello.worker.id
            self._writers[worker] = writer
            while (data := await reader.readline()).endswith(b"\n"):
                if isinstance(report := _protocol.from_worker(data), WorkerReport):
                    self._planner.on_report(time.monotonic(), worker, report)
                    writer.write(_protocol.encode(Heartbeat()))
                    self._changed.set()
        except ConnectionError:
            pass
        except (OSError, asyncio.CancelledError):  # a timeout does not prove that the worker died
            if self._writers.get(worker) is writer:
                del self._writers[worker]
        except _protocol.DECODE_ERRORS as error:
            why = _protocol.printable(f"the controller cannot read it: {error}")
            writer.write(_protocol.encode(Dismissal(why, is_refusal=True)))
        finally:
            if self._writers.get(worker) is writer:
                del self._writers[worker]
                self._planner.on_exit(time.monotonic(), worker)
                self._changed.set()
            del self._sent_plans[writer]
            writer.close()
