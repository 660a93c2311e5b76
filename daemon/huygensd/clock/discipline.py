"""Carries mesh time to the system clock in the configured way, unless this host may be a reference."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from huygens._config import Config
from huygens._units import SECOND, some
from huygens.core.clock.mesh_clock import MeshClock
from huygens.core.clock.segment import Segment
from huygens.core.clock.system_clock import SystemClock
from huygens.core.clock.tuning import CLOCK
from huygens.core.cluster.reference_role import ReferenceRole
from huygensd.clock.chrony_refclock import ChronyRefclock
from huygensd.clock.steer import KernelSteering
from huygensd.notices import Notices


class _Method(Protocol):
    is_working: bool

    def update(self, segment: Segment | None) -> str | None:
        """Returns what is wrong, if anything is."""

    def release(self, segment: Segment | None) -> None: ...


class Discipline:
    def __init__(
        self,
        config: Config,
        mesh_clock: MeshClock,
        system_clock: SystemClock,
        published: Callable[[], Segment | None],
        notices: Notices,
    ) -> None:
        self._mode, self._published, self._notices = config.mode, published, notices
        self._steering = KernelSteering(config, system_clock) if config.mode == "steer" else None
        self._method: _Method | None = (
            ChronyRefclock(config, mesh_clock) if config.mode == "chrony" else self._steering
        )

    @property
    def is_working(self) -> bool:
        return bool(self._method and self._method.is_working)

    @property
    def steps(self) -> int:
        return self._steering.steps if self._steering else 0

    def resume(self) -> None:
        if self._steering:
            self._steering.resume()

    async def run(self, role: ReferenceRole, now_ns: Callable[[], int]) -> None:
        if not self._method:
            return
        try:
            while True:
                await asyncio.sleep(CLOCK.servo_period_ns / SECOND)
                self._update(self._method, role, now_ns())
        finally:
            self._method.release(self._published())

    def _update(self, method: _Method, role: ReferenceRole, now_ns: int) -> None:
        """Mesh time follows a reference's clock, so that clock must not follow mesh time."""
        self._notices.mode = "observe" if role.is_reference(now_ns) else self._mode
        problem = note = None
        if role.is_ruled_out(now_ns):
            problem = method.update(self._published())
        else:
            method.release(self._published())
            if role.is_reference(now_ns):
                note = f'this host is a reference, so it observes despite mode "{self._mode}"'
            elif unsure := role.unsure_of(now_ns):
                problem = (
                    f"the system clock is left alone, since coordinator {some(unsure)} has not answered and "
                    "may be this host, which would make it a reference. Fix that coordinator, or set "
                    "`references`"
                )
        self._notices.set("discipline", problem, note)
