"""The controller's process: it serves workers, hosts torch's store, and carries out the planner's word."""

import asyncio
import contextlib
import secrets
import socket
import time
from collections.abc import Callable

from torch.distributed import TCPStore

from huygens import AsyncClient
from huygens.migration import _protocol
from huygens.migration._fleet import Fleet
from huygens.migration._planner import Planner
from huygens.migration._protocol import Beat, Dismissal, Hello, MigrationError, Plan, Report, line

_GREETING_S = 10.0
_REVIEW_EVERY_S, _MIN_GAP_S = 0.25, 0.002
_MAX_UNREAD_BYTES = 4 << 20  # toward a stalled worker, which gets the latest plan once it reads again
_FAREWELL_S = 2.0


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
    def __init__(
        self, client: AsyncClient, size: int, tell: Callable[[str], None], *, on_delay: bool
    ) -> None:
        self._changed = asyncio.Event()
        self._fleet = Fleet(client, self._changed.set)
        self._planner = Planner(time.monotonic(), secrets.token_hex(8), size, tell, on_delay=on_delay)
        self._writers: dict[str, asyncio.StreamWriter] = {}
        self._told: dict[asyncio.StreamWriter, Plan | None] = {}

    async def run(self, host: str, port: int) -> None:
        """Returns when the job has finished."""
        with _listener(host, port) as door, _listener(host, port + 1) as store_door:
            store = TCPStore(
                host, port + 1, is_master=True, wait_for_workers=False, master_listen_fd=store_door.detach()
            )
            server = await asyncio.start_server(
                self._serve, sock=door, limit=_protocol.MAX_LINE_BYTES, backlog=4096
            )
            async with asyncio.TaskGroup() as group:
                jobs = self._fleet.follow(), self._fleet.list_hosts(), self._fleet.probe_ring(self._hosts)
                tasks = [group.create_task(each) for each in jobs]
                await self._preside()
                for task in tasks:
                    task.cancel()
            deadline = time.monotonic() + _FAREWELL_S
            while self._writers and time.monotonic() < deadline:
                await asyncio.sleep(0.02)
            server.close()
            del store

    def _hosts(self) -> list[str]:
        return [each.host for each in self._planner.plan.ranks if each] if self._planner.plan else []

    async def _preside(self) -> None:
        planner = self._planner
        while not (planner.plan and planner.plan.is_over):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _REVIEW_EVERY_S)
            self._changed.clear()
            began = time.monotonic()
            planner.review(began, self._fleet.view())
            for worker, dismissal in planner.dismissals:
                if writer := self._writers.pop(worker, None):
                    writer.write(line(dismissal))
            planner.dismissals.clear()
            self._publish()
            await asyncio.sleep(max(time.monotonic() - began, _MIN_GAP_S))

    def _publish(self) -> None:
        plan, data = self._planner.plan, b""
        for writer in self._writers.values():
            has_room = (
                not writer.is_closing() and writer.transport.get_write_buffer_size() < _MAX_UNREAD_BYTES
            )
            if plan and self._told[writer] is not plan and has_room:
                self._told[writer], data = plan, data or line(plan)
                writer.write(data)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        worker, self._told[writer] = "", None
        try:
            hello = _protocol.from_worker(await asyncio.wait_for(reader.readline(), _GREETING_S))
            if not isinstance(hello, Hello) or self._planner.is_overtaken(hello):
                return
            if dismissal := self._planner.greet(time.monotonic(), hello):
                writer.write(line(dismissal))
                await asyncio.wait_for(reader.read(_protocol.MAX_LINE_BYTES), _GREETING_S)
                return
            worker = hello.worker.id
            self._writers[worker] = writer
            while (data := await reader.readline()).endswith(b"\n"):
                if isinstance(report := _protocol.from_worker(data), Report):
                    self._planner.hear(time.monotonic(), worker, report)
                    writer.write(line(Beat()))
                    self._changed.set()
        except ConnectionError:
            pass
        except (OSError, asyncio.CancelledError):  # a timeout is no proof of death
            if self._writers.get(worker) is writer:
                del self._writers[worker]
        except _protocol.UNREADABLE as error:
            writer.write(
                line(Dismissal(_protocol.text(f"the controller cannot read it: {error}"), is_refusal=True))
            )
        finally:
            if self._writers.get(worker) is writer:
                del self._writers[worker]
                self._planner.note_exit(time.monotonic(), worker)
                self._changed.set()
            del self._told[writer]
            writer.close()
