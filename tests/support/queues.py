"""Keeps about a millisecond of packets in one switch port, and loses none."""

import sys

# A blocking socket stops when this much of what it sent is still queued, and goes on at half.
_FILL = """
import contextlib, socket, sys, time
sock, end = socket.socket(type=socket.SOCK_DGRAM), time.monotonic() + float(sys.argv[2])
sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4600)
while time.monotonic() < end:
    with contextlib.suppress(OSError):
        sock.sendto(bytes(1200), (sys.argv[1], 9))
"""
NOISE = "198.18.0.200"


def prepare(network, host):
    """Call before the daemons start."""
    network.add("noise")
    network.plug("noise", f"{NOISE}/24")
    network.add_uplink(host)
    for name in ("noise", host):
        network.drop(name, "udp dport 9")


def fill(network, fleet, host, address, direction, seconds):
    port, sender, target = (
        (f"{host}-0", "noise", address) if direction == "rx" else (f"{host}-up", host, NOISE)
    )
    network.run("switch", f"tc qdisc replace dev {port} root tbf rate 25mbit burst 1600 limit 400000")
    return fleet.spawn([*network.prefix(sender), sys.executable, "-c", _FILL, target, str(seconds)])
