"""Test hosts in network namespaces, on bridges of their own, with no route out."""

import os
import secrets
import shutil
import subprocess


def missing():
    """Why namespaces cannot be used here, or None."""
    if absent := [program for program in ("ip", "tc", "nft", "ethtool") if not shutil.which(program)]:
        return f"needs {', '.join(absent)} (Debian: iproute2, nftables, ethtool)"
    if os.geteuid() != 0:
        return "needs root, for network namespaces"
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        return "needs the right to create network namespaces"
    return None


class Namespaces:
    def __init__(self):
        self._prefix, self._made, self._bridges = f"huygens-{secrets.token_hex(3)}", [], set()

    def __enter__(self):
        self.add("switch")
        return self

    def __exit__(self, *_):
        for name in self._made:
            subprocess.run(["ip", "netns", "delete", name], check=False)

    def prefix(self, host):
        """What to put before a command to run it on a host."""
        return ["ip", "netns", "exec", f"{self._prefix}-{host}"]

    def run(self, host, command):
        return subprocess.run(
            [*self.prefix(host), *command.split()], check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    def add(self, host):
        subprocess.run(["ip", "netns", "add", f"{self._prefix}-{host}"], check=True)
        self._made.append(f"{self._prefix}-{host}")
        self.run(host, "ip link set lo up")

    def plug(self, host, *addresses, bridge=0):
        """Gives the host eth<bridge>. The switch's end is named <host>-<bridge>."""
        if bridge not in self._bridges:
            self._bridges.add(bridge)
            self.run("switch", f"ip link add br{bridge} up type bridge mcast_snooping 0")
        port = f"{host}-{bridge}"
        self.run("switch", f"ip link add {port} type veth peer name eth{bridge} netns {self._prefix}-{host}")
        self.run("switch", f"ip link set {port} master br{bridge} up")
        self.run(host, f"ip link set eth{bridge} addrgenmode none")
        for address in addresses:
            self.run(host, f"ip address add {address} dev eth{bridge}" + " nodad" * (":" in address))
        self.run(host, f"ip link set eth{bridge} up")

    def throttle(self, host, rate="20mbit"):
        """Makes the switch's port toward a host a slow queue."""
        self.run("switch", f"tc qdisc replace dev {host}-0 root tbf rate {rate} burst 1600 limit 400000")

    def unplug(self, host, bridge=0):
        """The switch silently drops all that the host sends or is sent. Its link stays up."""
        subprocess.run(
            ["ip", "-n", f"{self._prefix}-switch", "link", "set", f"{host}-{bridge}", "nomaster"], check=True
        )

    def replug(self, host, bridge=0):
        self.run("switch", f"ip link set {host}-{bridge} master br{bridge}")

    def add_client(self, host):
        """Adds a hop, <host>-up, to what the host sends. A queue in the host would come before its stamps."""
        for command in (
            f"add {host}-side up type bridge mcast_snooping 0",
            f"add {host}-up type veth peer name {host}-down",
            f"set {host}-up master {host}-side up",
            f"set {host}-down master br0 up",
            f"set {host}-0 master {host}-side",
        ):
            self.run("switch", f"ip link {command}")

    def drop(self, host, match="", verdict="drop"):
        """Silently drops what arrives at a host."""
        self.run(host, "nft add table inet faults")
        self.run(host, "nft add chain inet faults input { type filter hook input priority 0 ; }")
        self.run(host, f"nft add rule inet faults input iifname != lo {match} {verdict}")

    def address(self, host, verb, address, bridge=0):
        """`verb` is "add" or "del". Deleting a subnet's first address leaves its others."""
        self.run(host, f"sysctl -q net.ipv4.conf.eth{bridge}.promote_secondaries=1")
        self.run(host, f"ip address {verb} {address} dev eth{bridge}" + " nodad" * (":" in address))

    def add_nat(self, router, outer, inner, bridge):
        """A router that hides the hosts of a bridge behind its one address on the first."""
        self.add(router)
        self.plug(router, outer)
        self.plug(router, inner, bridge=bridge)
        self.run(router, "sysctl -q net.ipv4.ip_forward=1")
        self.run(router, "nft add table ip nat")
        self.run(router, "nft add chain ip nat out { type nat hook postrouting priority 100 ; }")
        self.run(router, "nft add rule ip nat out oifname eth0 masquerade")

    def fix(self, host):
        self.run(host, "nft flush ruleset")
