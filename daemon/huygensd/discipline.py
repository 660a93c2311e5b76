"""Carries mesh time to the system clock in the configured way, unless this host is a reference."""

import asyncio
from typing import Protocol

from huygens._config import Config
from huygens._units import SECOND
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
        self._way: _Way | None = ChronyFeed(config) if config.mode == "chrony" else self._helm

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
        if driver.node.is_reference(driver.now_ns()):
            way.release(driver.piece())
            driver.mode = "observe"
            driver.notes["discipline"] = (
                f'this host is a reference, so it observes despite mode "{self._mode}"'
            )
        else:
            driver.mode = self._mode
            if trouble := way.turn(driver.piece()):
                driver.troubles["discipline"] = trouble
