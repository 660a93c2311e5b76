"""Carries mesh time to the system clock in the configured way, unless this host may be a reference."""

import asyncio
from typing import Protocol

from huygens._config import Config
from huygens._units import SECOND, some
from huygens.core.clock.segment import Segment
from huygens.core.clock.servo import PERIOD_NS
from huygensd.clock.chrony_refclock import ChronyRefclock
from huygensd.clock.steer import KernelSteering
from huygensd.driver import Driver


class _Mode(Protocol):
    is_working: bool

    def update(self, segment: Segment | None) -> str | None:
        """Returns what is wrong, if anything is."""

    def release(self, segment: Segment | None) -> None: ...


class Discipline:
    def __init__(self, config: Config, driver: Driver) -> None:
        self._mode, self._driver = config.mode, driver
        self._steering = (
            KernelSteering(config, driver.node.agent.system_clock) if config.mode == "steer" else None
        )
        self._method: _Mode | None = (
            ChronyRefclock(config, driver.node.agent.mesh_clock)
            if config.mode == "chrony"
            else self._steering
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

    async def run(self) -> None:
        if not self._method:
            return
        try:
            while True:
                await asyncio.sleep(PERIOD_NS / SECOND)
                self._update(self._method)
        finally:
            self._method.release(self._driver.segment())

    def _update(self, method: _Mode) -> None:
        driver = self._driver
        driver.problems.pop("discipline", None)
        driver.notes.pop("discipline", None)
        # Mesh time follows a reference's clock, so that clock must not follow mesh time.
        role, now_ns = driver.node.agent.role, driver.now_ns()
        driver.mode = "observe" if role.is_reference(now_ns) else self._mode
        if role.is_ruled_out(now_ns):
            if problem := method.update(driver.segment()):
                driver.problems["discipline"] = problem
            return
        method.release(driver.segment())
        if role.is_reference(now_ns):
            driver.notes["discipline"] = (
                f'this host is a reference, so it observes despite mode "{self._mode}"'
            )
        elif unsure := role.unsure_of(now_ns):
            driver.problems["discipline"] = (
                f"the system clock is left alone, since coordinator {some(unsure)} has not answered and may "
                "be this host, which would make it a reference. Mend that coordinator, or set `references`"
            )
