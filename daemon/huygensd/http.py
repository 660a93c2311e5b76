"""A small HTTP server for read-only requests. No client, however slow or many, can hold up the daemon."""

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import NamedTuple

import h11

MAX_CONNECTIONS = 256  # on each listener; the oldest makes way for a new one
MAX_REQUEST_BYTES = 8192
_READ_TIMEOUT_S = 5.0
_WRITE_TIMEOUT_S = 10.0
_BACKLOG = 1024


class Response(NamedTuple):
    status: int
    content_type: str
    body: bytes


Handler = Callable[[str], Awaitable[Response]]
"""Takes the target of a GET."""


def plain(status: int, words: str) -> Response:
    return Response(status, "text/plain; charset=utf-8", words.encode() + b"\n")


async def _read_request(connection: h11.Connection, reader: asyncio.StreamReader) -> h11.Request | None:
    while (event := connection.next_event()) is h11.NEED_DATA:
        connection.receive_data(await reader.read(MAX_REQUEST_BYTES))
    return event if isinstance(event, h11.Request) else None


async def _converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, handler: Handler) -> None:
    connection, method = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_REQUEST_BYTES), b""
    try:
        request = await asyncio.wait_for(_read_request(connection, reader), _READ_TIMEOUT_S)
    except h11.RemoteProtocolError as error:
        response = plain(error.error_status_hint, "That is not an HTTP request of at most 8 kB.")
    else:
        if not request:
            return
        method = request.method
        allowed = method in (b"GET", b"HEAD")
        response = (
            await handler(request.target.decode("latin-1")) if allowed else plain(405, "Only GET is allowed.")
        )
    headers = [
        ("Content-Type", response.content_type),
        ("Content-Length", str(len(response.body))),
        ("Allow", "GET, HEAD"),
        ("X-Content-Type-Options", "nosniff"),
        ("Connection", "close"),
    ]
    head = h11.Response(
        status_code=response.status, headers=headers, reason=HTTPStatus(response.status).phrase
    )
    writer.write(connection.send(head) + (b"" if method == b"HEAD" else response.body))
    writer.close()
    await asyncio.wait_for(writer.wait_closed(), _WRITE_TIMEOUT_S)


async def serve(sock: socket.socket, handler: Handler) -> None:
    open_now: dict[asyncio.Task[None], None] = {}

    async def attend(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError):  # time-outs too
            await _converse(reader, writer, handler)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def finish(task: asyncio.Task[None]) -> None:
            open_now.pop(task, None)
            if task.cancelled() or not writer.is_closing() or writer.transport.get_write_buffer_size():
                writer.transport.abort()

        if len(open_now) >= MAX_CONNECTIONS:
            del open_now[oldest := next(iter(open_now))]
            oldest.cancel()
        task = asyncio.create_task(attend(reader, writer))
        open_now[task] = None
        task.add_done_callback(finish)

    # asyncio accepts a backlog's worth at a time, so it gets a short one, and the kernel a long one.
    server = await asyncio.start_server(accept, sock=sock, backlog=32)
    sock.listen(_BACKLOG)
    try:
        await asyncio.Future()
    finally:
        server.close()
        for task in list(open_now):
            task.cancel()
