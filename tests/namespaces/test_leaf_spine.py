"""Real daemons on three racks and two spines of Linux routers, with their own limits on ICMP."""

import time

from support.daemons import eventually
from support.leaf_spine import LeafSpine
from support.watchers import Watcher

# A busy machine can stall a daemon for long enough to be missed.
_STALLS = "host_suspect", "agent_lost", "clock_unsynced"


def only_cause(watcher, since, seconds):
    def causes():
        events = (each for came, each in watcher.events if came > since and each.phase == "opened")
        return [each for each in events if not each.parent and each.kind not in _STALLS]

    eventually(causes, seconds)
    time.sleep(3)
    (cause,) = causes()
    return cause


def test_each_fault_is_one_incident_that_names_its_link(namespaces, fleet):
    fabric = LeafSpine(namespaces, per_rack=2)
    client = fabric.traced(fleet)
    routes = client.trace("h1", "h2", timeout=30)
    eventually(
        lambda: (
            [each.name for each in client.snapshot().hosts if each.rack == "router=198.18.1.1"]
            == ["h1", "h4"]
        )
    )
    assert {tuple(fabric.switches(each.hops)) for each in routes if all(each.hops)} == {
        ("leaf1", "spine1", "leaf2"),
        ("leaf1", "spine2", "leaf2"),
    }
    with Watcher(client) as watcher:
        for kind, hop in [
            ("fabric_down", ["spine1", "leaf3"]),
            ("fabric_degraded", ["leaf2", "spine2"]),
            ("fabric_congested", ["leaf1", "spine1"]),
        ]:
            since = time.monotonic()
            flood = fabric.queue(fleet, *hop) if kind == "fabric_congested" else None
            if not flood:
                fabric.drop(*hop, 100 if kind == "fabric_down" else 5)
            cause = only_cause(watcher, since, 60)
            assert (cause.kind, fabric.switches(cause.hop), cause.direction) == (kind, hop, "tx")
            assert fabric.switches(client.fabric()[0].hop) == hop
            flood.kill() if flood else fabric.repair()
            eventually(lambda: not client.snapshot().incidents, 60)
        since = time.monotonic()
        fabric.cut(1)
        cause = only_cause(watcher, since, 20)
        assert (cause.kind, cause.hosts, cause.group) == ("group_down", ["h1", "h4"], "router=198.18.1.1")


def test_ipv6_with_a_traffic_class(namespaces, fleet):
    fabric = LeafSpine(namespaces, per_rack=1, ipv6=True)
    client = fabric.traced(fleet, networks={"roce": {"subnet": "fd00::/16", "dscp": 26}})
    with Watcher(client) as watcher:
        fabric.drop("leaf1", "spine2", match="ip6 dscp 26 ip6 ecn ect0")
        cause = only_cause(watcher, 0, 20)
    assert (cause.kind, cause.network, fabric.switches(cause.hop)) == (
        "fabric_down",
        "roce",
        ["leaf1", "spine2"],
    )
