"""The blocking client."""

import dataclasses
import socket
import struct
import time
from collections.abc import Generator
from typing import Self

from huygens._fabric import FabricLink, FabricRoute
from huygens._incidents import DEFAULT_SOURCE, Event, IncidentHistory, Snapshot
from huygens._status import Status
from huygens._types import Delay, HostClock, Peer, Time
from huygens.client import _requests
from huygens.client._base import BaseClient
from huygens.client._http import HttpConnection
from huygens.client._requests import Request, T
from huygens.client._stream import Stream
from huygens.linux.run_dir import socket_path


class Client(BaseClient):
    """Reads mesh time and asks the local daemon. One instance serves any threads, and survives fork."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait_sync(self, timeout: float | None = None) -> Time:
        """Waits until this host is synced, even if the daemon has yet to start. Raises Timeout."""
        for pause_s in self._pauses_until_synced(timeout):
            time.sleep(pause_s)
        return self.now()

    def commit_wait(self, instant: int | Time, timeout: float | None = None) -> None:
        """Waits until mesh time has surely passed the instant, which for a Time is its `latest_ns`.

        From then on every host's `latest_ns` is later. Raises NotSynced or Timeout.
        """
        for pause_s in self._pauses_until_past(instant, timeout):
            time.sleep(pause_s)

    def delay(
        self, src: str, dst: str, network: str | None = None, window: float = 10, timeout: float = 3
    ) -> Delay:
        """The one-way delay from any host to any other, over the last `window` seconds."""
        return self._fetch(_requests.delay(src, dst, network, window, timeout))

    def delays(self) -> list[Delay]:
        """Every path that is being probed in the mesh, over the last ten seconds."""
        return self._fetch(_requests.delays())

    def fabric(self) -> list[FabricLink]:
        """Each direction of each known link between switches, the worst first."""
        return self._fetch(_requests.fabric())

    def trace(self, src: str, dst: str, network: str | None = None, timeout: float = 20) -> list[FabricRoute]:
        """The equal-cost routes from any host to any other. After `timeout`, with the hops so far."""
        return self._fetch(_requests.trace(src, dst, network, timeout))

    def status(self) -> Status:
        """What this host's daemon knows of itself and of the mesh."""
        return self._fetch(_requests.status())

    def snapshot(self) -> Snapshot:
        """Every host and every open incident, at one instant, with the cursor to watch from."""
        return self._fetch(_requests.snapshot())

    def incident_history(self, seconds: float) -> IncidentHistory:
        """The incidents that were open in the last `seconds`, resolved ones too, and a cursor."""
        return self._fetch(_requests.incident_history(seconds))

    def watch(self, after: str | None = None, timeout: float | None = None) -> Generator[Event, None, None]:
        """The changes after a cursor, in order; without one, the open incidents and then the changes.

        It ends after `timeout` seconds. It raises StreamStale or CursorExpired rather than miss anything.
        """
        return self._follow(Stream(after, timeout))

    def drain(
        self, host: str, reason: str = "", source: str = DEFAULT_SOURCE, ttl: float | None = None
    ) -> None:
        """Asks controllers to move work off a host, until `undrain` or for `ttl` seconds. For root."""
        self._command(_requests.command("drain", host, source, reason, ttl))

    def undrain(self, host: str, source: str = DEFAULT_SOURCE) -> None:
        """Ends one source's drain, if there is one. Those of other sources stay. For root."""
        self._command(_requests.command("undrain", host, source))

    def forget(self, host: str) -> None:
        """Removes a host that is gone for good, and resolves its incidents. For root."""
        self._command(_requests.command("forget", host, DEFAULT_SOURCE))

    def _command(self, request: Request[None]) -> None:
        self._fetch(dataclasses.replace(request, control_socket=self._fetch(_requests.control_socket())))

    def _peers(self) -> list[Peer]:
        return self._fetch(_requests.peers())

    def _clocks(self) -> list[HostClock]:
        return self._fetch(_requests.clocks())

    def _send(self, sock: socket.socket, request: Request[T], http: HttpConnection) -> None:
        # Only a blocking connect waits for room in a busy daemon's backlog.
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("@ll", 2, 0))
        with socket_path(request.socket(self._run_dir)) as path:
            sock.connect(path)
        sock.settimeout(request.timeout_s)
        sock.sendall(http.request, socket.MSG_NOSIGNAL)

    def _fetch(self, request: Request[T]) -> T:
        """A connection for each call: there is then nothing for threads or a forked child to share."""
        http = request.connection()
        try:
            with socket.socket(socket.AF_UNIX) as sock:
                self._send(sock, request, http)
                response = b"".join(iter(lambda: sock.recv(1 << 16), b""))
        except OSError as error:
            raise request.failure(error, self._run_dir) from None
        return request.result(http, response)

    def _follow(self, stream: Stream) -> Generator[Event, None, None]:
        with socket.socket(socket.AF_UNIX) as sock:
            try:
                self._send(sock, stream.request, stream.http)
            except OSError as error:
                raise stream.request.failure(error, self._run_dir) from None
            while (wait_s := stream.wait_s()) is not None:
                try:
                    sock.settimeout(wait_s)
                    data = sock.recv(1 << 16)
                except TimeoutError:
                    stream.time_out()
                    return
                except OSError:
                    data = b""
                yield from stream.take(data)
