"""Feeds the core from the sockets and the clock, and carries out what it asks for."""

import asyncio
import contextlib
import gc
import os
from collections.abc import Callable

from huygens._config import Config
from huygens._keys import Key
from huygens._types import Status
from huygens._units import SECOND
from huygens.core import status as views
from huygens.core.agent import SavedState
from huygens.core.clock.history_recorder import HistoryRecorder
from huygens.core.clock.mesh_clock import Publish
from huygens.core.clock.segment import Segment
from huygens.core.clock.system_clock import Knot
from huygens.core.detector.link_monitor import Expect, TcpProbe
from huygens.core.node import Node
from huygens.core.probing.sender import EndStream, QueueTrains
from huygens.core.protocol.messages import Answer
from huygens.core.protocol.transport import Send
from huygens.core.settings import Settings
from huygens.linux import clocks
from huygens.linux.page_writer import PageWriter
from huygens.linux.run_dir import boot_id
from huygens.linux.sockets import Port
from huygens.linux.tcp_probe import TcpListener, TcpProber
from huygensd.clock.publisher import log_jump
from huygensd.clock.reference_error import ReferenceClockError
from huygensd.simulated_clock import Rehearsal

_DATAGRAMS_PER_TURN = 256  # then timers and the API get theirs
_LONGEST_SLEEP_S = 0.5
_TCP_LISTENER_S = 2.0
_MIN_GARBAGE, _OBJECTS_PER_HOST = 700, 10
_OVERFLOW_SHOWN_NS = 10 * SECOND
_OVERFLOW = (
    "messages come faster than they are read, and some are dropped: set net.core.rmem_max to 8388608 and "
    "restart huygensd, or give it more CPU"
)


class Driver:
    def __init__(
        self,
        config: Config,
        keys: tuple[Key, ...],
        port: Port,
        tcp_listener: TcpListener,
        page: PageWriter,
        memory: SavedState,
        rehearsal: Rehearsal,
    ) -> None:
        self._port, self._page, self._rehearsal = port, page, rehearsal
        self._tcp_listener, self._tcp_prober = tcp_listener, TcpProber()
        self.mode = config.mode  # the one in force
        self.notes: dict[str, str] = {}
        self.problems: dict[str, str] = {}  # the daemon's own, by subject; the core knows the rest
        self.on_answer: Callable[[Answer], None] = lambda _: None
        self._dropped = self._overflowed_ns = 0
        settings = Settings(
            name=config.name,
            boot_id=boot_id().strip("\0 "),
            port=config.listen.port,
            coordinators=tuple(map(str, config.coordinators)),
            references=config.references,
            max_drift=config.max_drift_ppm / 1e6,
            max_bound_ns=config.max_bound_ns,
            forget_after_ns=config.forget_after_ns,
        )
        restored = rehearsal.segment_in(last) if (last := page.last_segment()) else None
        self.own_error = ReferenceClockError(config, last, is_simulated=rehearsal.is_on)
        self.recorder = HistoryRecorder(last) if config.retention_ns else None
        self.node = Node(self.now_ns(), settings, keys, os.urandom, restored, memory)
        self._due_ns, self._told = 0, self.mark
        self._roused: asyncio.Future[None] | None = None
        self._news: asyncio.Future[None] | None = None

    @property
    def mark(self) -> tuple[str, int, int]:
        """Changes with the incidents."""
        replica = self.node.agent.replica
        return replica.events.cursor, replica.log.position.term, replica.log.position.serial

    async def news(self, timeout_s: float) -> None:
        """Waits until the incidents change, or for this long."""
        self._news = self._news or asyncio.get_running_loop().create_future()
        await asyncio.wait([self._news], timeout=timeout_s)

    def now_ns(self) -> int:
        return self._rehearsal.raw_in(clocks.raw_ns())

    def all_problems(self) -> list[str]:
        now_ns = self.now_ns()
        if (dropped := self._port.messages_dropped) != self._dropped:
            self._dropped, self._overflowed_ns = dropped, now_ns
        overflow = [_OVERFLOW] if self._dropped and now_ns - self._overflowed_ns <= _OVERFLOW_SHOWN_NS else []
        utc = self._who_vouches(is_problem=True)
        return [*self.problems.values(), *overflow, *utc, *views.problems(self.node.agent, now_ns)]

    def all_notes(self) -> list[str]:
        utc = self._who_vouches(is_problem=False)
        return [*self.notes.values(), *views.notes(self.node.agent, self.now_ns()), *utc]

    def status(self, hosts: list[str]) -> Status:
        return views.status(
            self.node.agent, self.now_ns(), hosts, self.mode, self.all_problems(), self.all_notes()
        )

    def segment(self) -> Segment | None:
        """The newest, on the oscillator that readers see."""
        segment = self.node.agent.mesh_clock.segment
        return self._rehearsal.segment_out(segment) if segment else None

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_reader(self._port, self._read)
        loop.add_reader(self._port.alarm, self._take_alarm)
        try:
            while True:
                self._tick()
                self._due_ns, self._roused = self.node.next_tick_ns, loop.create_future()
                timer = loop.call_later(
                    min((self._due_ns - self.now_ns()) / SECOND, _LONGEST_SLEEP_S), self._rouse
                )
                await self._roused
                timer.cancel()
        finally:
            loop.remove_reader(self._port)
            loop.remove_reader(self._port.alarm)
            self._tcp_prober.close()

    async def keep_tcp_listener(self) -> None:
        while True:
            self._tcp_listener.close_connections()
            await asyncio.sleep(_TCP_LISTENER_S)

    def _tick(self) -> None:
        batch, answers = self._rehearsal.batch_in(self._port.drain()), self._tcp_prober.take_answers()
        if self.node.agent.role.is_reference(self.now_ns()):
            self.node.agent.role.note(self.now_ns(), self.own_error.now_ns(), self.own_error.leap)
        self.node.tick(self.now_ns(), batch, answers)
        if self.node.coordinator:
            # A solve's short-lived objects must not set off searches of the whole heap.
            gc.set_threshold(_MIN_GARBAGE + _OBJECTS_PER_HOST * len(self.node.coordinator.membership.entries))
        self.act()

    def _who_vouches(self, *, is_problem: bool) -> list[str]:
        assessment = self.own_error.assessment if self.node.agent.role.is_reference(self.now_ns()) else None
        return [assessment.text] if assessment and assessment.is_problem == is_problem else []

    def _rouse(self) -> None:
        if self._roused and not self._roused.done():
            self._roused.set_result(None)

    def _take_alarm(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.eventfd_read(self._port.alarm)
        self.node.alarm(self.now_ns())
        self._rouse()

    def stop(self) -> None:
        asyncio.get_running_loop().remove_reader(self._port)
        self.node.agent.stop(self.now_ns())
        self.act()

    def _read(self) -> None:
        for _ in range(_DATAGRAMS_PER_TURN):
            if not (received := self._port.receive()):
                break
            self.node.receive(self.now_ns(), *received)
            self._execute()
        self.act()
        if self.node.next_tick_ns < self._due_ns:
            self._rouse()

    def act(self) -> None:
        self._execute()
        if self._told != (mark := self.mark):
            self._told, news, self._news = mark, self._news, None
            if news:
                news.set_result(None)

    def _execute(self) -> None:
        while actions := self.node.take_actions():
            for action in actions:
                match action:
                    case Send():
                        self._port.send(action)
                    case QueueTrains():
                        self._port.feed(action, self._rehearsal.probe_route(action.route))
                    case EndStream():
                        self._port.end(action.stream)
                    case Expect():
                        self._port.expect(action.sessions)
                    case TcpProbe():
                        self._tcp_prober.probe(action)
                    case Publish():
                        self._publish(self._rehearsal.segment_out(action.segment))
                    case Knot():
                        self._trace(self._rehearsal.knot_out(action))
                    case Answer():
                        self.on_answer(action)

    def _publish(self, segment: Segment) -> None:
        self.own_error.take_segment(segment)
        before = self._page.last_segment()
        if not self._page.add_segment(segment):
            self.node.agent.mesh_clock.republish(self.now_ns())
            return
        log_jump(before, segment)
        if self.recorder:
            self.recorder.add_segment(segment)

    def _trace(self, knot: Knot) -> None:
        self._page.add_knot(knot)
        if self.recorder:
            self.recorder.reference, self.recorder.mode = self.node.agent.mesh_clock.reference, self.mode
            self.recorder.add_knot(knot)
