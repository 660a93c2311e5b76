"""Makes a port on loopback as silent as a dead host's, without root."""

import contextlib
import socket
from collections.abc import Iterator

LOOPBACK = "127.0.0.1"


@contextlib.contextmanager
def blackhole(port: int) -> Iterator[None]:
    """Enter it as soon as the daemon is dead. A kernel ignores connections to a port whose queue is full."""
    with socket.socket() as listener, socket.socket() as client:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((LOOPBACK, port))
        listener.listen(0)
        client.setblocking(False)
        client.connect_ex((LOOPBACK, port))
        yield
