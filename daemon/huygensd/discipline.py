"""Carries mesh time to the system clock in the configured way, unless this host may be a reference."""

import asyncio
from typing import Protocol

from huygens._config import Config
from huygens._units import SECOND, some
from huygens.core.piece import Piece
from huygens.core.servo import PERIOD_NS
from huygensd.chrony_feed import ChronyFeed
from huygensd.driver import Driver
from huygensd.helm import Helm


class _Way(Protocol):
    is_working: bool

    def turn(self, piece: Piece | None) -> str | None:
        """Returns what is wrong, if anything is."""

    def release(self, piece: Piece | None) -> None: ...


class Discipline:
    def __init__(self, config: Config, driver: Driver) -> None:
        self._mode, self._driver = config.mode, driver
        self._helm = Helm(config, driver.node.system_clock) if config.mode == "steer" else None
        self._way: _Way | None = (
            ChronyFeed(config, driver.node.timekeeper) if config.mode == "chrony" else self._helm
        )

    @property
    def is_working(self) -> bool:
        return bool(self._way and self._way.is_working)

    @property
    def steps(self) -> int:
        return self._helm.steps if self._helm else 0

    def resume(self) -> None:
        if self._helm:
            self._helm.resume()

    async def run(self) -> None:
        if not self._way:
            return
        try:
            while True:
                await asyncio.sleep(PERIOD_NS / SECOND)
                self._turn(self._way)
        finally:
            self._way.release(self._driver.piece())

    def _turn(self, way: _Way) -> None:
        driver = self._driver
        driver.troubles.pop("discipline", None)
        driver.notes.pop("discipline", None)
        # Mesh time follows a reference's clock, so that clock must not follow mesh time.
        role, now_ns = driver.node.role, driver.now_ns()
        driver.mode = "observe" if role.is_reference(now_ns) else self._mode
        if role.is_ruled_out(now_ns):
            if trouble := way.turn(driver.piece()):
                driver.troubles["discipline"] = trouble
            return
        way.release(driver.piece())
        if role.is_reference(now_ns):
            driver.notes["discipline"] = (
                f'this host is a reference, so it observes despite mode "{self._mode}"'
            )
        elif unsure := role.unsure_of(now_ns):
            driver.troubles["discipline"] = (
                f"the system clock is left alone, since coordinator {some(unsure)} has not answered and may "
                "be this host, which would make it a reference. Mend that coordinator, or set `references`"
            )
