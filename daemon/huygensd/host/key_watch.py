"""Picks up changes to the key file, so that keys rotate without a restart."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Callable
from pathlib import Path

from huygens._errors import ConfigError
from huygens._keys import Key, exposure_warning, read_keys
from huygensd.host.tuning import HOST
from huygensd.notices import Notices

log = logging.getLogger(__name__)


class KeyWatch:
    def __init__(
        self, path: Path, keys: tuple[Key, ...], use: Callable[[tuple[Key, ...]], None], notices: Notices
    ) -> None:
        self._path, self._keys, self._use, self._notices = path, keys, use, notices

    async def run(self) -> None:
        with contextlib.suppress(OSError):
            if warning := exposure_warning(self._path):
                log.warning(warning)
        while True:
            await asyncio.sleep(HOST.key_check_s)
            self.reload(self._path)

    def reload(self, path: Path) -> None:
        self._path = path
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe can be read only once
            return
        try:
            keys = read_keys(self._path)
        except ConfigError as error:
            self._notices.set("keys", f"{error} The keys read earlier stay in use")
            return
        self._notices.set("keys")
        if keys != self._keys:
            self._keys = keys
            self._use(keys)
            log.info("now using keys %s", ", ".join(key.id.hex() for key in keys))
