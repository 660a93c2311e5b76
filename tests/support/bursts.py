"""Cross traffic for a test network: bursts.py SECONDS BITS_PER_SECOND ADDRESS..."""

import contextlib
import socket
import sys
import time

import numpy as np

PAYLOAD = bytes(1200)
WIRE_BITS = (len(PAYLOAD) + 42) * 8
DISCARD_PORT = 9

if __name__ == "__main__":
    seconds, bits_per_s, targets = float(sys.argv[1]), float(sys.argv[2]), sys.argv[3:]
    rng, started = np.random.default_rng(0), time.monotonic()
    count = int(seconds * bits_per_s * len(targets) / WIRE_BITS / 32)
    schedule = zip(
        np.sort(rng.uniform(0, seconds, count)),
        rng.choice(targets, count),
        rng.integers(4, 61, count),
        strict=True,
    )
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
        for at_s, target, packets in schedule:
            time.sleep(max(started + at_s - time.monotonic(), 0))
            with contextlib.suppress(OSError):
                for _ in range(packets):
                    sock.sendto(PAYLOAD, (str(target), DISCARD_PORT))
