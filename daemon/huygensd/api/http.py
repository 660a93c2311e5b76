"""A small HTTP server for bodiless requests. No client, however slow or many, can hold up the daemon."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncGenerator, Awaitable, Callable
from http import HTTPStatus
from typing import NamedTuple

import h11

from huygensd.api.fairness import Caller, request_to_close, stream_to_close
from huygensd.api.tuning import API

_READING = b"GET", b"HEAD"
_DISPLACED = (
    b'{"error":"StreamStale","message":"huygensd serves at most %d streams, and ended this one to make room '
    b'for another: watch again from the last cursor"}\n' % API.max_streams
)


class Response(NamedTuple):
    status: int
    content_type: str
    body: bytes | AsyncGenerator[bytes, None]


Handler = Callable[[str], Awaitable[Response]]
"""Takes the target of a request."""


def plain(status: int, words: str) -> Response:
    return Response(status, "text/plain; charset=utf-8", words.encode() + b"\n")


async def _read_request(connection: h11.Connection, reader: asyncio.StreamReader) -> h11.Request | None:
    while (event := connection.next_event()) is h11.NEED_DATA:
        connection.receive_data(await reader.read(API.max_request_bytes))
    return event if isinstance(event, h11.Request) else None


class _Server:
    def __init__(self, handler: Handler, methods: tuple[bytes, ...] = _READING) -> None:
        self._handler, self._methods, self._allowed = handler, methods, b", ".join(methods).decode()
        self.open: dict[asyncio.StreamWriter, tuple[asyncio.Task[None], Caller]] = {}
        self._streams: dict[asyncio.StreamWriter, h11.Connection] = {}

    async def serve_request(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection, method = h11.Connection(h11.SERVER, max_incomplete_event_size=API.max_request_bytes), b""
        try:
            request = await asyncio.wait_for(_read_request(connection, reader), API.read_timeout_s)
        except h11.RemoteProtocolError as error:
            response = plain(error.error_status_hint, "That is not an HTTP request of at most 8 kB.")
        else:
            if not request:
                return
            if (method := request.method) in self._methods:
                response = await self._handler(request.target.decode("latin-1"))
            else:
                response = plain(405, f"Only {self._methods[0].decode()} is allowed.")
        writer.write(connection.send(self._head(response)))
        if method != b"HEAD" and isinstance(response.body, bytes):
            writer.write(response.body)
        elif method != b"HEAD" and not isinstance(response.body, bytes):
            await self._stream(connection, writer, response.body)
        writer.close()
        await asyncio.wait_for(writer.wait_closed(), API.write_timeout_s)

    def _head(self, response: Response) -> h11.Response:
        headers = [
            ("Content-Type", response.content_type),
            ("Allow", self._allowed),
            ("X-Content-Type-Options", "nosniff"),
            ("Connection", "close"),
        ]
        if isinstance(response.body, bytes):
            headers.append(("Content-Length", str(len(response.body))))
        return h11.Response(
            status_code=response.status, headers=headers, reason=HTTPStatus(response.status).phrase
        )

    async def _stream(
        self, connection: h11.Connection, writer: asyncio.StreamWriter, body: AsyncGenerator[bytes, None]
    ) -> None:
        """A reader may take as long as it likes while there is room. Only this task waits for it."""
        if writer not in self.open:  # before Python 3.12, `wait_for` can lose a cancellation
            return
        if len(self._streams) >= API.max_streams:
            self._close_a_stream()
        self._streams[writer] = connection
        try:
            async with contextlib.aclosing(body):
                async for data in body:
                    writer.write(connection.send(h11.Data(data)) or b"")
                    await writer.drain()
            writer.write(connection.send(h11.EndOfMessage()) or b"")
        finally:
            self._streams.pop(writer, None)

    def _close_a_stream(self) -> None:
        """Its reader is told why. If the socket is too full for that, it sees the stream cut short."""
        writer = list(self._streams)[stream_to_close([self.open[each][1] for each in self._streams])]
        (task, caller), connection = self.open.pop(writer), self._streams.pop(writer)
        if not caller.has_gone():
            for event in (h11.Data(_DISPLACED), h11.EndOfMessage()):
                writer.write(connection.send(event) or b"")
        task.cancel()

    def _close_a_request(self) -> None:
        writers = [each for each in self.open if each not in self._streams]
        task, _ = self.open.pop(writers[request_to_close([self.open[each][1] for each in writers])])
        task.cancel()

    async def _serve_quietly(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError):  # time-outs too
            await self.serve_request(reader, writer)

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def finish(task: asyncio.Task[None]) -> None:
            self.open.pop(writer, None)
            if task.cancelled() or not writer.is_closing() or writer.transport.get_write_buffer_size():
                writer.transport.abort()

        if len(self.open) >= API.max_connections:
            self._close_a_request()
        task = asyncio.create_task(self._serve_quietly(reader, writer))
        self.open[writer] = task, Caller.of(writer.get_extra_info("socket"))
        task.add_done_callback(finish)


async def serve(sock: socket.socket, handler: Handler, methods: tuple[bytes, ...] = _READING) -> None:
    connections = _Server(handler, methods)
    # asyncio accepts a backlog's worth at a time, so it gets a short one, and the kernel a long one.
    server = await asyncio.start_server(connections.accept, sock=sock, backlog=32)
    sock.listen(API.backlog)
    try:
        await asyncio.Future()
    finally:
        server.close()
        for task, _ in list(connections.open.values()):
            task.cancel()
