"""Takes admin commands, on a socket that only the daemon's own user and root can reach.

It lies in the state directory, since the run directory is mounted into containers, which may run as root.
"""

import asyncio
import contextlib
import re
import secrets
import socket
from pathlib import Path
from typing import Literal

import msgspec

from huygens._errors import UnknownHost
from huygens._incidents import DEFAULT_SOURCE, check_drain_arguments, sanitize_reason
from huygens._types import NAME_PATTERN
from huygens._units import SECOND
from huygens.core.protocol.messages import Command
from huygens.linux.run_dir import CONTROL, socket_path
from huygensd.api import http, routes
from huygensd.api.query_client import QueryClient
from huygensd.api.watch import Watch
from huygensd.notices import Notices
from huygensd.tuning import DAEMON

_VERBS: dict[str, Literal["drain", "undrain", "forget"]] = {
    "/v1/drain": "drain",
    "/v1/undrain": "undrain",
    "/v1/forget": "forget",
}


class _Arguments(msgspec.Struct, forbid_unknown_fields=True):
    host: str
    source: str = DEFAULT_SOURCE
    reason: str = ""
    ttl: float | None = None


def _listener(directory: Path) -> socket.socket:
    """Nobody can connect until it listens, and by then its mode is set."""
    directory.mkdir(parents=True, exist_ok=True, mode=0o700)
    (directory / CONTROL).unlink(missing_ok=True)
    with contextlib.ExitStack() as undo:
        sock = undo.enter_context(socket.socket(socket.AF_UNIX))
        with socket_path(str(directory / CONTROL)) as short:
            sock.bind(short)
        (directory / CONTROL).chmod(0o600)
        undo.pop_all()
    return sock


class Control:
    def __init__(self, state_dir: Path, queries: QueryClient, watch: Watch, notices: Notices) -> None:
        self._directory, self._notices, self._queries, self._watch = state_dir, notices, queries, watch

    async def run(self) -> None:
        while True:
            try:
                sock = _listener(self._directory)
            except OSError as error:
                self._notices.set(
                    "control",
                    f"hosts cannot be drained from here, since {self._directory / CONTROL} cannot be made: "
                    f"{error.strerror}. Check `state_dir`",
                )
                await asyncio.sleep(DAEMON.listen_retry_s)
            else:
                self._notices.set("control")
                await http.serve(sock, routes.handler(self._answer, _VERBS), (b"POST",))

    async def _answer(self, path: str, query: str) -> object:
        asked = routes.arguments(query, _Arguments)
        check_drain_arguments(asked.source, asked.ttl)
        if not re.search(NAME_PATTERN, asked.host):
            raise UnknownHost(f"the mesh has no host named {asked.host[:300]!r}")
        ttl_ns = None if asked.ttl is None else round(asked.ttl * SECOND)
        reason = sanitize_reason(asked.reason)
        command = Command(secrets.randbits(62), _VERBS[path], asked.host, asked.source, reason, ttl_ns)
        return {"cursor": await self._watch.cursor_after(await self._queries.command(command))}
