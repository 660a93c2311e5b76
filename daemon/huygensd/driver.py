"""Feeds the core from the sockets and the clock, and carries out what it asks for."""

import asyncio
import contextlib
import gc
import os
import sys
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from huygens._units import SECOND
from huygens.core.background import Compute, Usage
from huygens.core.clock.mesh_clock import Publish
from huygens.core.clock.system_clock import Knot
from huygens.core.detector.link_monitor import Expect, TcpProbe
from huygens.core.node import Node
from huygens.core.probing.sender import EndStream, QueueTrains
from huygens.core.protocol.address import InterfaceAddress, LocalAddress
from huygens.core.protocol.messages import Answer, Command, Query
from huygens.core.protocol.transport import Send
from huygens.linux.sockets import Port
from huygens.linux.tcp_probe import TcpProber
from huygensd.clock.publisher import Publisher
from huygensd.clock.reference_error import ReferenceClockError
from huygensd.incident_changes import IncidentChanges
from huygensd.threads import in_thread
from huygensd.tuning import DAEMON


class Driver:
    def __init__(
        self,
        node: Node,
        now_ns: Callable[[], int],
        port: Port,
        publisher: Publisher,
        reference_error: ReferenceClockError,
    ) -> None:
        self.changes = IncidentChanges(node.agent.replica)
        self.on_answer: Callable[[Answer], None] = lambda _: None
        self._node, self._now_ns, self._port, self._tcp_prober = node, now_ns, port, TcpProber()
        self._publisher, self._reference_error = publisher, reference_error
        self._due_ns = 0
        self._woken: asyncio.Future[None] | None = None
        self._poll: asyncio.TimerHandle | None = None
        self._computed: deque[tuple[Compute[Any], asyncio.Future[Any]]] = deque()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        sys.setswitchinterval(DAEMON.thread_turn_s)
        loop.add_reader(self._port, self._read)
        loop.add_reader(self._port.alarm, self._take_alarm)
        try:
            while True:
                self._tick()
                self._due_ns, self._woken = self._node.next_tick_ns, loop.create_future()
                sleep_s = min((self._due_ns - self._now_ns()) / SECOND, DAEMON.longest_sleep_s)
                timer = loop.call_later(sleep_s, self._wake)
                await self._woken
                timer.cancel()
        finally:
            self._stop_reading()
            loop.remove_reader(self._port.alarm)
            self._tcp_prober.close()

    def stop(self) -> None:
        self._stop_reading()
        self._node.agent.stop(self._now_ns())
        self.flush()

    def ask(self, query: Query | Command) -> bool:
        """False if there is nobody to ask. Any answer goes to `on_answer`."""
        is_sent = self._node.ask(self._now_ns(), query)
        self.flush()
        return is_sent

    def set_addresses(
        self, primary: tuple[LocalAddress, ...], interfaces: tuple[InterfaceAddress, ...]
    ) -> None:
        self._node.agent.set_addresses(self._now_ns(), primary, interfaces)
        self.flush()

    def flush(self) -> None:
        """Call after any call into the core, to carry out its actions."""
        self._execute()
        self.changes.notify()

    def _tick(self) -> None:
        while self._computed:
            compute, result = self._computed.popleft()
            compute.finish(self._now_ns(), result.result())
        batch, answers, role = self._port.drain(), self._tcp_prober.take_answers(), self._node.agent.role
        if role.is_reference(self._now_ns()):
            role.note(self._now_ns(), self._reference_error.now_ns(), self._reference_error.leap)
        if (coordinator := self._node.coordinator) and coordinator.is_large:
            coordinator.load.usage = Usage(time.process_time_ns(), self._port.messages_dropped)
            # A solve's short-lived objects must not set off searches of the whole heap.
            gc.set_threshold(DAEMON.gc_objects_per_host * len(coordinator.membership.entries))
        self._node.tick(self._now_ns(), batch, answers)
        self.flush()

    def _wake(self) -> None:
        if self._woken and not self._woken.done():
            self._woken.set_result(None)

    def _take_alarm(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.eventfd_read(self._port.alarm)
        self._node.alarm(self._now_ns())
        self._wake()

    def _stop_reading(self) -> None:
        asyncio.get_running_loop().remove_reader(self._port)
        if self._poll:
            self._poll.cancel()

    def _read(self) -> None:
        node, received = self._node, self._port.receive(DAEMON.datagrams_per_turn)
        for route, datagram in received:
            node.receive(self._now_ns(), route, datagram)
        self.flush()
        if node.next_tick_ns < self._due_ns:
            self._wake()
        self._pace_reads(len(received))

    def _pace_reads(self, count: int) -> None:
        """Waking for each report of a large mesh would cost more than the report does."""
        loop, coordinator = asyncio.get_running_loop(), self._node.coordinator
        if count and coordinator and coordinator.is_large:
            if not self._poll:
                loop.remove_reader(self._port)
            self._poll = loop.call_later(DAEMON.gather_s * (count < DAEMON.datagrams_per_turn), self._read)
        elif self._poll:
            self._poll = None
            loop.add_reader(self._port, self._read)

    def _execute(self) -> None:
        while actions := self._node.take_actions():
            for action in actions:
                match action:
                    case Send():
                        self._port.send(action)
                    case QueueTrains():
                        self._port.queue_trains(action)
                    case EndStream():
                        self._port.end(action.stream)
                    case Expect():
                        self._port.expect(action.sessions)
                    case TcpProbe():
                        self._tcp_prober.probe(action)
                    case Publish() if not self._publisher.add_segment(action.segment):
                        self._node.agent.mesh_clock.republish(self._now_ns())
                    case Knot():
                        self._publisher.add_knot(action, self._node.agent.mesh_clock.reference)
                    case Answer():
                        self.on_answer(action)
                    case Compute():
                        in_thread(action.work).add_done_callback(partial(self._take_result, action))

    def _take_result(self, compute: Compute[Any], result: asyncio.Future[Any]) -> None:
        self._computed.append((compute, result))
        self._wake()
