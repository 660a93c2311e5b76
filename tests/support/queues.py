"""Keeps about a millisecond of packets in one switch port, and loses none."""

import sys

# So many packets circle between two hosts, large one way and small the other. Each takes 0.4 ms of the port.
_CIRCLE = """
import socket, sys, time
(target, size, count, seconds), sock = sys.argv[1:], socket.socket(type=socket.SOCK_DGRAM)
sock.bind(("0.0.0.0", 9))
sock.settimeout(0.2)
end = time.monotonic() + float(seconds)
while time.monotonic() < end:
    try:
        sock.recv(1)
        copies = 1
    except TimeoutError:
        copies = int(count)
    for _ in range(copies):
        sock.sendto(bytes(int(size)), (target, 9))
"""
NOISE = "198.18.0.200"


def prepare(network, host):
    network.add("noise")
    network.plug("noise", f"{NOISE}/24")
    network.add_client(host)


def fill(network, fleet, host, address, direction, seconds):
    port = f"{host}-0" if direction == "rx" else f"{host}-up"
    network.run("switch", f"tc qdisc replace dev {port} root tbf rate 25mbit burst 1600 limit 400000")
    for end, target, sends in ((host, NOISE, direction == "tx"), ("noise", address, direction == "rx")):
        load = ("1200", "3") if sends else ("1", "0")
        fleet.spawn([*network.prefix(end), sys.executable, "-c", _CIRCLE, target, *load, str(seconds)])
