"""Sends as fast as TCP lets it. Usage: tcp_load.py SECONDS [ADDRESS FLOWS]; without those, it receives."""

import contextlib
import selectors
import socket
import sys
import time

PORT = 5201
_BLOCK = bytes(1 << 16)


def _run(seconds, target=None, flows=0):
    selector, end = selectors.DefaultSelector(), time.monotonic() + float(seconds)
    if not target:
        selector.register(server := socket.create_server(("", PORT), backlog=256), selectors.EVENT_READ)
    for _ in range(int(flows)):
        while (sock := socket.socket()).connect_ex((target, PORT)) and time.monotonic() < end:
            time.sleep(0.1)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
        sock.setblocking(False)
        selector.register(sock, selectors.EVENT_WRITE)
    while time.monotonic() < end:
        for key, _ in selector.select(0.2):
            if target:
                key.fileobj.send(_BLOCK)
            elif key.fileobj is server:
                selector.register(server.accept()[0], selectors.EVENT_READ)
            elif not key.fileobj.recv(1 << 20):
                return
        time.sleep(0.005)


if __name__ == "__main__":
    with contextlib.suppress(ConnectionError):
        _run(*sys.argv[1:])
