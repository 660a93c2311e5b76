"""Keeps packets in one port: about a millisecond of them, or as many as TCP can."""

import sys

from support import tcp_load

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


def fill_with_tcp(network, fleet, host, address, where, seconds, flows=32, rate="40mbit", packets=40):
    """`where`: "rx" or "tx" for the switch's queue, or "own" for the host's. It counts packets, not bytes."""
    owner, port = {"rx": ("switch", f"{host}-0"), "tx": ("switch", f"{host}-up"), "own": (host, "eth0")}[
        where
    ]
    network.run(owner, f"tc qdisc replace dev {port} root handle 1: tbf rate {rate} burst 3200 limit 4000000")
    network.run(owner, f"tc qdisc replace dev {port} parent 1:1 pfifo limit {packets}")
    far, far_address = f"{host}far", f"{address.rpartition('.')[0]}.{200 + int(host[1:])}"
    network.add(far)
    network.plug(far, f"{far_address}/24")
    sender, receiver, target = (far, host, address) if where == "rx" else (host, far, far_address)
    network.run(sender, "ip link set eth0 gso_max_segs 1")
    for end, arguments in ((receiver, ()), (sender, (target, str(flows)))):
        fleet.spawn([*network.prefix(end), sys.executable, tcp_load.__file__, str(seconds), *arguments])
