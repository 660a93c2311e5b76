"""The state file: the neighbours and a coordinator's roster, kept across restarts. See docs/formats.md."""

import asyncio
import functools
import logging
from pathlib import Path
from typing import Literal

import msgspec

from huygens._files import replace
from huygens.core.messages import Member, Neighbours, Span
from huygens.core.node import Memory
from huygensd.driver import Driver
from huygensd.threads import aside

log = logging.getLogger(__name__)

_MAX_BYTES = 64 << 20
_SAVE_EVERY_S = 5.0


class _State(msgspec.Struct):
    version: Literal[1]
    members: tuple[tuple[Member, Span], ...]
    neighbours: Neighbours = ()


class StateFile:
    """Time does not depend on it, so any trouble with it is a warning and a cold start."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / "state.json"

    def load(self) -> Memory:
        try:
            with self._path.open("rb") as file:
                state = msgspec.json.decode(file.read(_MAX_BYTES), type=_State)
            return Memory(state.members, state.neighbours)
        except FileNotFoundError:
            pass
        except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
            log.warning("%s cannot be used, so this is a cold start: %s", self._path, error)
        return Memory()

    @staticmethod
    def snapshot(driver: Driver) -> bytes:
        return msgspec.json.encode(_State(1, *driver.node.memory(driver.now_ns())))

    def save(self, data: bytes) -> str | None:
        """Returns what went wrong, if anything did."""
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            replace(self._path, data)
        except OSError as error:
            return (
                f"{self._path} cannot be written: {error.strerror}. Check `state_dir`; time is not affected"
            )
        return None

    async def keep(self, driver: Driver) -> None:
        saved_digest = None
        while True:
            node = driver.node
            digest = node.coordinator.roster.digest if node.coordinator else 0, node.links.neighbours
            if digest != saved_digest:
                if trouble := await aside(functools.partial(self.save, self.snapshot(driver))):
                    driver.troubles["state"] = trouble
                else:
                    saved_digest = digest
                    driver.troubles.pop("state", None)
            await asyncio.sleep(_SAVE_EVERY_S)
