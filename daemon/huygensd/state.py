"""The state file, in which a coordinator keeps the roster across restarts. See docs/formats.md."""

import asyncio
import functools
import logging
from pathlib import Path
from typing import Literal

import msgspec

from huygens._files import replace
from huygens.core.messages import Member, Span
from huygensd.driver import Driver
from huygensd.threads import aside

log = logging.getLogger(__name__)

_MAX_BYTES = 64 << 20
_SAVE_EVERY_S = 5.0


class _State(msgspec.Struct):
    version: Literal[1]
    members: list[tuple[Member, Span]]  # each with how long it had been silent, in nanoseconds


class StateFile:
    """Time does not depend on it, so any trouble with it is a warning and a cold start."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / "state.json"

    def load(self) -> list[tuple[Member, int]]:
        try:
            with self._path.open("rb") as file:
                return msgspec.json.decode(file.read(_MAX_BYTES), type=_State).members
        except FileNotFoundError:
            pass
        except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
            log.warning("%s cannot be used, so this is a cold start: %s", self._path, error)
        return []

    @staticmethod
    def snapshot(driver: Driver) -> bytes:
        node, now_ns = driver.node, driver.now_ns()
        members = node.remembered
        if node.coordinator:
            members = [
                (each.member, max(now_ns - each.seen_ns, 0))
                for each in node.coordinator.roster.entries.values()
            ]
        return msgspec.json.encode(_State(1, members))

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
            digest = driver.node.coordinator.roster.digest if driver.node.coordinator else 0
            if digest != saved_digest:
                if trouble := await aside(functools.partial(self.save, self.snapshot(driver))):
                    driver.troubles["state"] = trouble
                else:
                    saved_digest = digest
                    driver.troubles.pop("state", None)
            await asyncio.sleep(_SAVE_EVERY_S)
