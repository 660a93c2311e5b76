"""Makes a port on loopback as silent as a dead host's, without root."""

import contextlib
import socket
from collections.abc import Iterator

LOOPBACK = "127.0.0.1"


@contextlib.contextmanager
def blackout(port: int) -> Iterator[None]:
    """Enter it as soon as the daemon is dead. A kernel ignores connections to a port whose queue is full."""
    with socket.socket() as door, socket.socket() as caller:
        door.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        door.bind((LOOPBACK, port))
        door.listen(0)
        caller.setblocking(False)
        caller.connect_ex((LOOPBACK, port))
        yield
