"""Times your own messages in each direction, with stamp() and since().

    python examples/one_way_ping.py serve 0.0.0.0    on one host of the mesh
    python examples/one_way_ping.py ping gpu-001     on another

These delays run from program to program, so they include both hosts' system calls and wake-ups.
"""

import argparse
import socket
import struct
import sys
import time

import huygens

# The server's measurement of the request: whether it is valid, the delay and its bound.
RESULT = struct.Struct("!?qq")


def serve(client: huygens.Client, host: str, port: int) -> None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        sock.bind((host, port))
        print(f"listening on UDP port {port}", flush=True)
        while True:
            request, sender = sock.recvfrom(2048)
            there = client.since(request[: huygens.STAMP_SIZE])
            result = RESULT.pack(True, there.ns, there.bound_ns) if there else RESULT.pack(False, 0, 0)
            sock.sendto(client.stamp() + result, sender)


def ping(client: huygens.Client, host: str, port: int, count: int) -> None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        sock.settimeout(2)
        sock.connect((host, port))
        for _ in range(count):
            sock.send(client.stamp() + b"your payload goes here".ljust(RESULT.size))
            reply = sock.recv(2048)
            back = client.since(reply[: huygens.STAMP_SIZE])
            known, there_ns, bound_ns = RESULT.unpack(reply[huygens.STAMP_SIZE :])
            if known and back:
                bound_us = max(bound_ns, back.bound_ns) / 1e3
                print(
                    f"there {there_ns / 1e3:8.1f} us   back {back.ns / 1e3:8.1f} us   (+/- {bound_us:.0f} us)"
                )
            else:
                print("the two hosts are not synced to one timescale")
            time.sleep(0.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("role", choices=["serve", "ping"])
    parser.add_argument("host", nargs="?", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=4891)
    parser.add_argument("--count", type=int, default=10)
    options = parser.parse_args()
    try:
        with huygens.Client() as client:
            client.wait_sync(timeout=30)
            if options.role == "serve":
                serve(client, options.host, options.port)
            else:
                ping(client, options.host, options.port, options.count)
    except (huygens.HuygensError, OSError) as error:
        sys.exit(f"one_way_ping: {error}")
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
