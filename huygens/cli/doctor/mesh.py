"""The doctor's checks that other hosts are reachable: names, ports, keys, networks and NAT."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from huygens._config import MAX_NETWORKS, Config, Endpoint
from huygens._keys import Key
from huygens._types import Peer
from huygens._units import some
from huygens.cli.doctor.finding import Finding, from_line
from huygens.core.links.own_addresses import subnet_name
from huygens.core.protocol.address import is_link_local
from huygens.core.status import NAT_NOTE, SUBNET_NOTE
from huygens.linux import addresses, interfaces
from huygens.linux.reachability import Reachability, check_reachability

_MAX_PEERS = 16
_UNHEARD = "silent", "stopped"


def probed_interfaces(config: Config) -> list[str]:
    """The interfaces that probes are sent from."""
    ips = [
        each.ip for each in addresses.addresses_in(config.subnets, addresses.usable(config.listen)).values()
    ]
    for endpoint in () if config.networks else config.coordinators:
        with contextlib.suppress(OSError):
            ips += [addresses.route_to(each, config.listen).local for each in addresses.resolve(endpoint)]
    return list(config.interfaces) or addresses.interfaces_of(ips)


def _heard(peers: list[Peer]) -> set[str]:
    return {each.name for each in peers if each.state not in _UNHEARD}


def networks(config: Config, peers: list[Peer], notes: list[str]) -> Iterator[Finding]:
    """What the running daemon watches, and what it does not."""
    watched = list(dict.fromkeys(each.network for each in peers))
    if working := {each.network for each in peers if each.state not in _UNHEARD}:
        yield Finding("networks", "ok", f"probes pass on {some(working, MAX_NETWORKS)}")
    heard = _heard(peers)
    for network in watched:
        if cut := [
            each.name
            for each in peers
            if (each.network, each.state) == (network, "silent") and each.name in heard
        ]:
            detail = f"{some(cut)} can be heard on another network, but not on {network}"
            yield Finding(
                "networks", "problem", detail, "check its NICs, cables and switch; see `huygens watch`"
            )
    yield from (Finding("nat", "ok", line) for line in notes if line.startswith(NAT_NOTE))
    unwatched = [line for line in notes if line.startswith(SUBNET_NOTE)]
    yield from (from_line("networks", "warning", line) for line in unwatched)
    ours = [
        each
        for each in interfaces.addresses()
        if interfaces.is_physical(each.interface) and not is_link_local(each.ip)
    ]
    named = {*watched, *" ".join(unwatched).split()}
    covered = {*probed_interfaces(config), *(each.interface for each in ours if subnet_name(each) in named)}
    if watched and (rest := {each.interface for each in ours} - covered) and "lo" not in covered:
        detail = f"no other host is found on the subnet of {some(rest)}, so a fault there would not be seen"
        yield Finding(
            "networks", "warning", detail, "if other hosts are routed there, list the range in [networks]"
        )


def _check_host(
    config: Config, keys: tuple[Key, ...], check: str, who: str, endpoint: Endpoint, unheard: bool
) -> Finding:
    """`unheard`: the running daemon gets no answer from there."""
    try:
        remotes = addresses.resolve(endpoint)
    except OSError as error:
        detail = f"{who} cannot be resolved: {error.strerror}"
        return Finding(check, "problem", detail, "check the name, or give an address")
    results = [check_reachability(each, keys) for each in remotes]
    port, result = endpoint.port, min(results, key=list(Reachability).index, default=Reachability.SILENT)
    if result == Reachability.OPEN and not unheard:
        return Finding(check, "ok", f"{who} answers, and shares a key")
    own = config.listen.port
    detail, fix = {
        Reachability.OPEN: (
            f"{who} answers on another port, but not on this host's port {own}",
            f"open UDP port {own} on this host, both ways",
        ),
        Reachability.TCP_BLOCKED: (
            f"{who} answers on UDP but not on TCP, so its loss would never be `host_down`",
            f"open TCP port {port} there",
        ),
        Reachability.OTHER_KEY: (
            f"{who} answers, but has none of this host's keys",
            f"copy the mesh's key to {config.key_file} on both",
        ),
        Reachability.CLOSED: (
            f"{who} refuses UDP port {port}",
            "start huygensd there; if it runs, a firewall rejects that port",
        ),
        Reachability.UDP_BLOCKED: (
            f"{who} is up, but nothing comes back from UDP port {port}",
            f"open UDP port {port} both ways; if it is open, huygensd there is frozen",
        ),
        Reachability.SILENT: (
            f"{who} answers neither UDP nor TCP on port {port}",
            f"check that the host is up, and open port {port} both ways",
        ),
    }[result]
    return Finding(check, "problem", detail, fix)


def reachability(
    config: Config, keys: tuple[Key, ...], peers: list[Peer], problems: list[str]
) -> list[Finding]:
    """Every coordinator, and the neighbours that have gone silent."""
    calls = []
    for endpoint in config.coordinators:
        unheard = any(line.startswith(f"coordinator {endpoint} does not") for line in problems)
        calls.append(("coordinator", str(endpoint), endpoint, unheard))
    heard = _heard(peers)
    silent = [each for each in peers if each.state == "silent" and each.name not in heard]
    for peer in [each for each in silent if not each.across_nat][:_MAX_PEERS]:
        host, _, port = peer.address.rpartition(":")
        calls.append(("peer", f"{peer.name} ({peer.address})", Endpoint(host.strip("[]"), int(port)), True))
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: _check_host(config, keys, *call), calls))
