"""Puts together what the core and the daemon have to tell the operator."""

from collections.abc import Callable

from huygens._status import Status
from huygens._types import Peer
from huygens.core import status
from huygens.core.agent import Agent
from huygens.linux.sockets import Port
from huygensd.clock.reference_error import ReferenceClockError
from huygensd.notices import Notices
from huygensd.tuning import DAEMON

_OVERFLOW = (
    "messages come faster than they are read, and some are dropped: set net.core.rmem_max to 8388608 and "
    "restart huygensd, or give it more CPU"
)


class StatusSource:
    def __init__(
        self,
        agent: Agent,
        now_ns: Callable[[], int],
        notices: Notices,
        port: Port,
        reference_error: ReferenceClockError,
    ) -> None:
        self._agent, self._now_ns, self._notices = agent, now_ns, notices
        self._port, self._reference_error = port, reference_error
        self._dropped = self._overflowed_ns = 0

    def _about_utc(self, *, is_problem: bool) -> list[str]:
        assessment = (
            self._reference_error.assessment if self._agent.role.is_reference(self._now_ns()) else None
        )
        return [assessment.text] if assessment and assessment.is_problem == is_problem else []

    def problems(self) -> list[str]:
        now_ns = self._now_ns()
        if (dropped := self._port.messages_dropped) != self._dropped:
            self._dropped, self._overflowed_ns = dropped, now_ns
        overflow = (
            [_OVERFLOW] if self._dropped and now_ns - self._overflowed_ns <= DAEMON.overflow_shown_ns else []
        )
        own = [*self._notices.problems.values(), *overflow, *self._about_utc(is_problem=True)]
        return own + status.problems(self._agent, now_ns)

    def notes(self) -> list[str]:
        core = status.notes(self._agent, self._now_ns())
        return [*self._notices.notes.values(), *core, *self._about_utc(is_problem=False)]

    def status(self, hosts: list[str]) -> Status:
        return status.status(
            self._agent, self._now_ns(), hosts, self._notices.mode, self.problems(), self.notes()
        )

    def peers(self) -> list[Peer]:
        return status.peers(self._agent, self._now_ns())
