"""A ping-pong that logs by the system clock.

Usage: chatter.py ADDRESS, or with the peers to ping after it.
"""

import socket
import sys
import threading
import time
from datetime import UTC, datetime

PORT, ROUNDS, BULK = 7100, 400, bytes(200_000)


def log(words):
    print(datetime.now(UTC).isoformat(timespec="microseconds"), words, flush=True)


def answer(sock):
    while ping := sock.recv(8, socket.MSG_WAITALL):
        log(f"got ping {int(ping)}")
        if int(ping) % 10 == 0:
            sock.recv(len(BULK), socket.MSG_WAITALL)
        time.sleep(0.001)
        log(f"sends pong {int(ping)}")
        sock.sendall(ping)


def ping(peers):
    socks = [socket.create_connection((each, PORT), 10) for each in peers]
    for turn in range(ROUNDS):
        for sock in socks:
            log(f"sends ping {turn}")
            sock.sendall(b"%8d" % turn + BULK * (turn % 10 == 0))
            sock.recv(8)
            log(f"got pong {turn}")
        time.sleep(0.05)


if __name__ == "__main__":
    if sys.argv[2:]:
        ping(sys.argv[2:])
    else:
        with socket.create_server((sys.argv[1], PORT)) as door:
            while True:
                threading.Thread(target=answer, args=door.accept()[:1], daemon=True).start()
