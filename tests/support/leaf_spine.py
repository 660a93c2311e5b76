"""Racks of hosts on a routed leaf and spine fabric with ECMP, all in network namespaces."""

import itertools
import sys

from huygens.core.protocol.wire import FLOWS
from support.daemons import eventually, synced

_FLOOD = """
import socket, sys, time
sock, end = socket.socket(type=socket.SOCK_DGRAM), time.time() + 90
while time.time() < end:
    for _ in range(6):
        sock.sendto(bytes(1400), (sys.argv[1], 9))
    time.sleep(0.01)
"""


class LeafSpine:
    """Hosts h1, h2 and so on are dealt to the racks in turn. The switches are leaf1... and spine1..."""

    def __init__(
        self, namespaces, racks=3, spines=2, per_rack=3, *, ipv6=False, answers_inbound=False, same_hash=False
    ):
        self.namespaces, self._ipv6, self.switch_at = namespaces, ipv6, {}
        self._racks, self._spines = range(1, racks + 1), range(1, spines + 1)
        self.racks = {f"h{number + 1}": number % racks + 1 for number in range(racks * per_rack)}
        switches = [f"leaf{each}" for each in self._racks] + [f"spine{each}" for each in self._spines]
        for name in (*switches, *self.racks):
            namespaces.add(name)
        for seed, name in enumerate(switches, 1):
            settings = ["ipv4.ip_forward=1", "ipv6.conf.all.forwarding=1", "ipv4.conf.all.rp_filter=0"]
            settings += [f"ipv{each}.fib_multipath_hash_policy=1" for each in (4, 6)]
            settings += [
                f"ipv4.icmp_errors_use_inbound_ifaddr={answers_inbound:d}",
                f"ipv4.fib_multipath_hash_seed={seed * (not same_hash)}",
            ]
            namespaces.run(name, "sysctl -qe " + " ".join(f"net.{each}" for each in settings))
        for rack in self._racks:
            self._build_rack(rack)
        for rack, spine in itertools.product(self._racks, self._spines):
            self._join(f"leaf{rack}", f"spine{spine}")
            self._address(f"leaf{rack}", f"spine{spine}", self._ip(100 + rack, 4 * spine + 1), 2)
            self._address(f"spine{spine}", f"leaf{rack}", self._ip(100 + rack, 4 * spine + 2), 2)
            subnet = f"{self._ip(rack, 0)}/{self._bits - 8}"
            namespaces.run(
                f"spine{spine}", f"ip route add {subnet} via {self._ip(100 + rack, 4 * spine + 1)}"
            )
        for rack in self._racks:
            self.route(rack, self._spines)

    @property
    def _bits(self):
        return 128 if self._ipv6 else 32

    def _ip(self, subnet, number):
        return f"fd00:{subnet}::{number:x}" if self._ipv6 else f"198.18.{subnet}.{number}"

    def ip(self, host):
        return self._ip(self.racks[host], 10 + int(host[1:]))

    def _join(self, one, other):
        """Each end is named for the other."""
        self.namespaces.run(
            one, f"ip link add {other} up type veth peer name {one} netns {self.namespaces.prefix(other)[-1]}"
        )
        self.namespaces.run(other, f"ip link set {one} up")

    def _address(self, name, device, ip, host_bits):
        self.switch_at[ip] = name
        self.namespaces.run(
            name, f"ip address add {ip}/{self._bits - host_bits} dev {device}" + " nodad" * self._ipv6
        )

    def _build_rack(self, rack):
        leaf = f"leaf{rack}"
        self.namespaces.run(leaf, "ip link add br0 up type bridge mcast_snooping 0")
        self._address(leaf, "br0", self._ip(rack, 1), 8)
        for host in self.hosts_in(rack):
            self._join(leaf, host)
            self.namespaces.run(leaf, f"ip link set {host} master br0")
            self._address(host, leaf, self.ip(host), 8)
            self.namespaces.run(host, f"ip route add default via {self._ip(rack, 1)}")

    def hosts_in(self, rack):
        return [host for host, each in self.racks.items() if each == rack]

    def route(self, rack, spines):
        """Sends what leaves a rack over these spines."""
        hops = " ".join(f"nexthop via {self._ip(100 + rack, 4 * each + 2)}" for each in spines)
        self.namespaces.run(f"leaf{rack}", f"ip {'-6' * self._ipv6} route replace default {hops}")

    def traced(self, fleet, **settings):
        """Starts the daemons, and waits until most of their flows are traced. Returns a client on h3."""
        coordinators = [self.ip("h1"), self.ip("h2")]
        for host in self.racks:
            fleet.add(coordinators, self.namespaces.prefix(host), **settings)
        client = synced(fleet.daemons)[2].client
        crossings = 2 * FLOWS * len(self.racks) * (len(self.racks) - len(self.hosts_in(1)))
        eventually(lambda: sum(each.flows for each in client.fabric()) > 0.8 * crossings, 120)
        return client

    def drop(self, tail, head, percent=100, match=""):
        """Silently, on the link from one switch to another."""
        self.namespaces.run(head, "nft add table inet faults")
        self.namespaces.run(head, "nft add chain inet faults in { type filter hook prerouting priority 0 ; }")
        chance = f"numgen random mod 1000 < {round(percent * 10)}" * (percent < 100)
        self.namespaces.run(
            head, f"nft add rule inet faults in iifname {tail} meta l4proto != icmpv6 {match} {chance} drop"
        )

    def cut(self, rack):
        for spine in self._spines:
            self.drop(f"leaf{rack}", f"spine{spine}")
            self.drop(f"spine{spine}", f"leaf{rack}")

    def queue(self, fleet, tail, head):
        """Keeps a slow queue full, with packets that go no further than the link. Returns their sender."""
        self.namespaces.run(tail, f"tc qdisc replace dev {head} root tbf rate 5mbit burst 3000 limit 30000")
        rack, spine = sorted((tail, head))
        target = self._ip(100 + int(rack[4:]), 4 * int(spine[5:]) + (2 if head == spine else 1))
        return fleet.spawn([*self.namespaces.prefix(tail), sys.executable, "-c", _FLOOD, target])

    def repair(self):
        for name in set(self.switch_at.values()) - self.racks.keys():
            self.namespaces.fix(name)

    def switches(self, hop):
        return [self.switch_at[each] for each in hop]
