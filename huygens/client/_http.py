"""One HTTP request and its response, without I/O. h11 is imported late, to keep `import huygens` fast."""

from collections.abc import Iterator


class HttpConnection:
    def __init__(self, method: str, target: str) -> None:
        import h11

        self._h11 = h11.Connection(h11.CLIENT)
        self.request = self._h11.send(
            h11.Request(method=method, target=target, headers=[("Host", "localhost")])
        )
        self.status: int | None = None

    def receive(self, data: bytes) -> Iterator[bytes]:
        """The parts of the body in `data`, which is empty at the end of the connection. Raises ValueError."""
        import h11

        self._h11.receive_data(data)
        try:
            while isinstance(event := self._h11.next_event(), h11.Response | h11.Data):
                if isinstance(event, h11.Data):
                    yield event.data
                else:
                    self.status = event.status_code
        except h11.RemoteProtocolError as error:
            raise ValueError(error) from None
