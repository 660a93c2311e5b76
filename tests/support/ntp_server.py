"""An NTP server for tests, on the machine's clock: ADDRESS PORT AHEAD_NS DISPERSION_NS."""

import socket
import struct
import sys
import time

_UNIX_EPOCH_S = 2_208_988_800


def command(address, port, ahead_ns, dispersion_ns):
    """It is `ahead_ns` wrong, and admits to `dispersion_ns`."""
    return [sys.executable, __file__, address, str(port), str(ahead_ns), str(dispersion_ns)]


def _serve(address, port, ahead_ns, dispersion_ns):
    def stamp():
        return ((time.time_ns() + ahead_ns + _UNIX_EPOCH_S * 10**9) << 32) // 10**9 % (1 << 64)

    sock = socket.socket(type=socket.SOCK_DGRAM)
    sock.bind((address, port))
    head = struct.pack("!BBbbII4s", 4 << 3 | 4, 1, 6, -20, 0, (dispersion_ns << 16) // 10**9 + 1, b"GPS\0")
    while True:
        request, client = sock.recvfrom(1024)
        arrived = stamp()
        sock.sendto(head + struct.pack("!Q8sQQ", arrived, request[40:48], arrived, stamp()), client)


if __name__ == "__main__":
    _serve(sys.argv[1], *map(int, sys.argv[2:]))
